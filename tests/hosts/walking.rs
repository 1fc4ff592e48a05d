//! What is particular to the walk model: finding the way, and sharing a process.

use std::cell::RefCell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use corosensei::Coroutine;
use cranelift_reader::parse_functions;
use cranelift_sjlj::codegen::Context;
use cranelift_sjlj::codegen::isa::OwnedTargetIsa;
use cranelift_sjlj::codegen::settings::{self, Configurable};
use cranelift_sjlj::jit::{JITBuilder, JITModule};
use cranelift_sjlj::module::{Linkage, Module, ModuleReloc, default_libcall_names};
use cranelift_sjlj::runtime::{Chain, Limit, with_chain};
use cranelift_sjlj::{CallTable, Compiled, Compiler, Config, Model, RelocationTarget, SjljModule};

use crate::careless::ascending_stacks;
use crate::cases::{Case, JUMPING_MODELS};
use crate::frames::{Frames, ONE, TWO, catch, throw};
use crate::jit::module;

macro_rules! walking {
    ($run:ident) => {
        cases!(@ $run in &[Model::Walk])
    };
}

pub const CASES: &[Case] = &[
    walking!(frames_of_every_model_mix_in_every_order),
    walking!(code_that_nothing_describes_is_refused),
    walking!(a_throw_ends_the_limit_that_it_leaves),
    walking!(a_try_comes_before_that_of_another_chain),
    walking!(a_loaders_code_catches),
    walking!(code_comes_and_goes_while_threads_throw),
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    walking!(a_profilers_handler_unwinds_and_catches),
];

pub const STOPPING: &[(Case, &str)] = &[
    (
        walking!(a_frame_without_tables_is_under_a_catch),
        "has no unwind tables",
    ),
    (
        walking!(a_frame_without_tables_is_under_a_try),
        "has no unwind tables",
    ),
    (
        walking!(a_loader_forgets_its_table),
        "has made no `CallTable`",
    ),
    (
        walking!(a_walk_passes_the_try_of_another_chain),
        "a try that is on another chain",
    ),
    (
        walking!(a_dead_context_hides_a_live_one),
        "a fiber without a chain of its own",
    ),
    (
        walking!(a_fiber_catches_nothing),
        "uncaught exception with tag 1",
    ),
];

type Closure<'a> = &'a dyn Fn();
type Callback = extern "C" fn(&Closure);

extern "C" fn call(closure: &Closure) {
    closure();
}

fn frames_of_every_model_mix_in_every_order(_: Model) {
    let all = Vec::from_iter(JUMPING_MODELS.iter().copied().map(Frames::new));
    for number in 0..3_usize.pow(5) {
        let [a, b, c, d, e] = [0, 1, 2, 3, 4].map(|digit| all[number / 3_usize.pow(digit) % 3]);
        for (exception, from_host) in [(ONE, false), (TWO, false), (TWO, true)] {
            let log = RefCell::new(String::new());
            let note = |step| log.borrow_mut().push(step);
            let fail = || {
                if from_host {
                    throw(exception)
                } else {
                    e.throw(exception)
                }
            };
            let inner = || {
                note(
                    if c.catch_one(|| d.with_cleanup(fail, || note('d'))).is_err() {
                        'c'
                    } else {
                        '!'
                    },
                )
            };
            let caught = catch(|| a.catch_all(|| b.with_cleanup(inner, || note('b'))));
            let expected = if exception == ONE {
                (Ok(()), "dcb")
            } else {
                (Err(TWO), "db")
            };
            assert_eq!(
                (caught.unwrap(), &**log.borrow()),
                expected,
                "order {number}"
            );
        }
    }
}

fn host_isa(unwind_info: bool) -> OwnedTargetIsa {
    let mut flags = settings::builder();
    flags.set("unwind_info", &unwind_info.to_string()).unwrap();
    let isa = cranelift_native::builder().unwrap();
    isa.finish(settings::Flags::new(flags)).unwrap()
}

fn code_that_nothing_describes_is_refused(model: Model) {
    let bare = |config| {
        SjljModule::jit(
            JITBuilder::with_isa(host_isa(false), default_libcall_names()),
            config,
        )
    };
    let configs = [Config::default(), Config::default().model(model)];
    for [first, second] in [[0, 1], [1, 0]] {
        let _held = bare(configs[first].clone()).unwrap();
        let refusal = bare(configs[second].clone()).unwrap_err().to_string();
        assert!(
            refusal.contains("neither unwind tables nor backtraces"),
            "{refusal}"
        );
        bare(Config::default().backtraces(true)).unwrap();
    }
}

/// No try is on any chain when it is entered.
fn a_throw_ends_the_limit_that_it_leaves(model: Model) {
    let (frames, limits) = (
        Frames::new(model),
        [(); 2].map(|()| Limit::for_thread().unwrap()),
    );
    // SAFETY: neither closure owns anything.
    let within = |index: usize, body: Closure| unsafe { limits[index].enter(|_| Ok(()), body) };
    assert_eq!(
        frames.catch_one(|| within(0, &|| frames.throw(ONE))),
        Err(ONE)
    );
    // This would panic if it were still entered.
    within(1, &|| within(0, &|| {}));
}

/// Runs `between` in a `catch` on the thread's chain, in one on another, and gives it a throw on that other.
fn between_two_chains(between: impl Fn(Closure)) {
    let chain = Chain::new();
    // SAFETY: no closure owns anything, and only this stack uses the chain.
    let ended = unsafe { chain.catch(|| catch(|| between(&|| chain.throw(ONE)))) };
    assert_eq!(ended, Ok(Ok(())));
}

fn a_try_comes_before_that_of_another_chain(model: Model) {
    let frames = Frames::new(model);
    between_two_chains(|fail| assert_eq!(frames.catch_one(fail), Err(ONE)));
}

fn a_walk_passes_the_try_of_another_chain(model: Model) {
    Frames::new(model);
    between_two_chains(|fail| fail());
}

/// The generated try must not get what is the `catch`'s.
fn a_dead_context_hides_a_live_one(model: Model) {
    let frames = Frames::new(model);
    let [low, high] = ascending_stacks();
    let fiber = RefCell::new(Coroutine::<(), (), _>::with_stack(low, |yielder, ()| {
        catch(|| yielder.suspend(()))
    }));
    let fail = move || {
        fiber.borrow_mut().resume(());
        throw(ONE);
    };
    let thrower = move |_: &_, ()| frames.catch_one(|| _ = catch(&fail));
    Coroutine::<(), (), _>::with_stack(high, thrower).resume(());
}

const GUARD: &str = "function %guard(i64, i64) -> i64 {
    sig0 = (i64)
block0(v0: i64, v1: i64):
    try_call_indirect v0(v1), sig0, block1(v1), [tag1: block1(exn0)]
block1(v2: i64):
    return v2
}";

const PASS: &str = "function %pass(i64, i64) -> i64 {
    sig0 = (i64)
block0(v0: i64, v1: i64):
    call_indirect sig0, v0(v1)
    return v1
}";

type Entry = extern "C" fn(Callback, &Closure) -> usize;

fn context_for(text: &str) -> Context {
    let mut func = parse_functions(text).unwrap().remove(0);
    let convention = host_isa(true).default_call_conv();
    func.signature.call_conv = convention;
    (func.dfg.signatures.values_mut()).for_each(|signature| signature.call_conv = convention);
    Context::for_function(func)
}

/// Places a function of one part, as a loader that knows nothing of unwind tables does.
fn load(text: &str, model: Model) -> (Entry, Compiled) {
    let compiler = Compiler::new(&*host_isa(true), Config::default().model(model)).unwrap();
    let compiled = compiler.compile(&mut context_for(text)).unwrap();
    let mut builder = JITBuilder::with_isa(host_isa(true), default_libcall_names());
    builder.symbols(
        compiled
            .imports
            .iter()
            .map(|it| (&it.name, it.runtime_address().unwrap())),
    );
    let mut memory = JITModule::new(builder);
    let (part, any) = (&compiled.parts[0], memory.make_signature());
    let relocations = Vec::from_iter(part.relocations.iter().map(|relocation| {
        let RelocationTarget::Import(index) = relocation.target else {
            panic!("unexpected {relocation:?}")
        };
        let import = memory.declare_function(&compiled.imports[index].name, Linkage::Import, &any);
        ModuleReloc {
            offset: relocation.offset,
            kind: relocation.kind,
            name: import.unwrap().into(),
            addend: relocation.addend,
        }
    }));
    let id = memory.declare_anonymous_function(&any).unwrap();
    (memory.define_function_bytes(id, part.alignment, &part.bytes, &relocations)).unwrap();
    memory.finalize_definitions().unwrap();
    // SAFETY: that is the signature of both texts, and the memory is never freed.
    (
        unsafe { std::mem::transmute::<*const u8, Entry>(memory.get_finalized_function(id)) },
        compiled,
    )
}

fn a_loaders_code_catches(model: Model) {
    let (guard, compiled) = load(GUARD, model);
    // SAFETY: the part is there, for good.
    let _table = unsafe { CallTable::register([("guard", &compiled.parts[0], guard as _)]) };
    let results =
        [ONE, TWO].map(|exception| catch(|| guard(call, &(&(|| throw(exception)) as Closure))));
    assert_eq!(results, [Ok(ONE.payload[0]), Err(TWO)]);
}

fn a_loader_forgets_its_table(model: Model) {
    let (guard, _) = load(GUARD, model);
    _ = catch(|| guard(call, &(&(|| throw(ONE)) as Closure)));
}

fn throw_through_a_frame_without_tables() {
    let (pass, _) = load(PASS, Model::Direct);
    pass(call, &(&(|| throw(ONE)) as Closure));
}

fn a_frame_without_tables_is_under_a_catch(model: Model) {
    Frames::new(model);
    _ = catch(throw_through_a_frame_without_tables);
}

/// The chain is empty.
fn a_frame_without_tables_is_under_a_try(model: Model) {
    _ = Frames::new(model).catch_one(throw_through_a_frame_without_tables);
}

/// The fiber's unwind tables lead on into the stack that has resumed it.
fn a_fiber_catches_nothing(model: Model) {
    let (frames, chain) = (Frames::new(model), Chain::new());
    let fiber = RefCell::new(Coroutine::<(), (), ()>::new(move |_, ()| frames.throw(ONE)));
    // SAFETY: the fiber's chain is current exactly while its stack runs.
    _ = frames.catch_one(|| unsafe { _ = with_chain(&chain, || fiber.borrow_mut().resume(())) });
}

/// Compiles a function that catches, or one with a call in the same place that does not. Runs it and frees it.
fn use_passing_code(round: usize) {
    let (model, catches) = (JUMPING_MODELS[round / 2 % 3], round.is_multiple_of(2));
    let mut module = module(Config::default().model(model), &[], &[]);
    let mut context = context_for(if catches { GUARD } else { PASS });
    let id = module
        .declare_anonymous_function(&context.func.signature)
        .unwrap();
    module.define_function(id, &mut context).unwrap();
    module.finalize_definitions().unwrap();
    // SAFETY: that is the signature of both texts, and the code is not used once it is freed.
    unsafe {
        let entry = std::mem::transmute::<*const u8, Entry>(module.get_finalized_function(id));
        for _ in 0..2 {
            let result = catch(|| entry(call, &(&(|| throw(ONE)) as Closure)));
            assert_eq!(
                result,
                if catches {
                    Ok(ONE.payload[0])
                } else {
                    Err(ONE)
                }
            );
        }
        module.free_memory();
    }
}

fn code_comes_and_goes_while_threads_throw(model: Model) {
    let (frames, is_done) = (Frames::new(model), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                assert_eq!(
                    frames.count_throws(100, || frames.with_cleanup(|| frames.throw(ONE), || {})),
                    100
                );
            }
        });
        let churners = [(); 2].map(|()| scope.spawn(|| (0..300).for_each(use_passing_code)));
        let results = churners.map(|churner| churner.join().is_ok());
        is_done.store(true, Relaxed);
        assert_eq!(results, [true; 2]);
    });
}

/// New code keeps the throws, and the handler's own, asking the unwinder for tables.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn a_profilers_handler_unwinds_and_catches(model: Model) {
    use std::ffi::{c_int, c_void};
    use std::sync::OnceLock;
    use std::sync::atomic::AtomicUsize;
    use std::time::Duration;

    use crate::unwind_tables::_Unwind_Backtrace;

    static FRAMES: OnceLock<Frames> = OnceLock::new();
    static SAMPLES: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn go_on(_frame: *mut c_void, _data: &mut bool) -> c_int {
        0
    }
    extern "C" fn sample(_signal: c_int) {
        let frames = FRAMES.get().unwrap();
        // SAFETY: the visitor does nothing.
        unsafe { _Unwind_Backtrace(go_on, &mut false) };
        assert_eq!(frames.catch_one(|| frames.throw(ONE)), Err(ONE));
        SAMPLES.fetch_add(1, Relaxed);
    }

    let frames = *FRAMES.get_or_init(|| Frames::new(model));
    // The first calls bind symbols.
    sample(0);
    // SAFETY: the handler has the signature that `signal` asks for.
    let profiled = unsafe {
        libc::signal(libc::SIGPROF, sample as *const () as usize);
        libc::pthread_self()
    };
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                let before = SAMPLES.load(Relaxed);
                // SAFETY: that thread outlives this one.
                unsafe { libc::pthread_kill(profiled, libc::SIGPROF) };
                while SAMPLES.load(Relaxed) == before && !is_done.load(Relaxed) {
                    thread::sleep(Duration::from_micros(50));
                }
            }
        });
        for round in (0..).take_while(|_| SAMPLES.load(Relaxed) < 5000) {
            use_passing_code(round);
            assert_eq!(
                frames.count_throws(200, || frames.with_cleanup(|| frames.throw(ONE), || {})),
                200
            );
        }
        is_done.store(true, Relaxed);
    });
}
