//! Backtraces in the JIT, from Rust.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use corosensei::Coroutine;
use cranelift_sjlj::builder::Clause;
use cranelift_sjlj::codegen::Context;
use cranelift_sjlj::codegen::ir::types::I32;
use cranelift_sjlj::codegen::ir::{AbiParam, SourceLoc, UserFuncName};
use cranelift_sjlj::codegen::isa::CallConv;
use cranelift_sjlj::jit::{JITBuilder, JITModule};
use cranelift_sjlj::module::{DataDescription, FuncId, Linkage, Module, default_libcall_names};
use cranelift_sjlj::runtime::{self, Backtrace, Exception, Frame};
use cranelift_sjlj::{CallTable, Compiler, Config, Model, SjljModule};

use crate::frames::{ONE, catch, throw};
use crate::guide::front_end::{Writer, Written, define, import, install, link, words, write};
use crate::jit::{self, Program};

cases![
    helpers_and_generated_code_capture,
    host_frames_are_crossed,
    a_hook_sees_each_kind_of_throw,
    each_copy_of_a_finally_has_its_locations,
    a_thunk_in_data_is_hidden,
    a_fiber_has_its_own_frames;
    direct_only:
    a_deep_stack_is_cut_short,
    a_return_address_of_zero_ends_the_stack,
    passing_on_has_no_location,
    freed_code_resolves_to_nothing,
    code_is_recorded_when_it_links,
    code_that_did_not_ask_is_crossed,
    code_of_ones_own_placing,
];

/// Those that compile too much for an emulator.
pub mod load {
    use super::{modules_come_and_go_during_captures, more_calls_than_the_cache_holds};

    cases![
        modules_come_and_go_during_captures,
        more_calls_than_the_cache_holds
    ];
}

type Closure<'a> = &'a dyn Fn();
type Callback = extern "C" fn(&Closure);
type Caller = extern "C" fn(Callback, &Closure);

extern "C" fn call(closure: &Closure) {
    closure();
}

fn module(model: Model) -> SjljModule<JITModule> {
    let config = Config::default().model(model).backtraces(true);
    jit::module(config, &["enable_multi_ret_implicit_sret"], &[])
}

/// The functions of `traced.clif`.
pub struct Traced(Program);

impl Traced {
    pub fn new(model: Model) -> Self {
        let source = include_str!("clif/traced.clif");
        Self(Program::new(module(model), &[source]))
    }

    pub fn descend(&self, depth: usize, body: impl Fn()) {
        // SAFETY: this is its signature.
        let descend: extern "C" fn(Callback, &Closure, usize) =
            unsafe { self.0.function("descend") };
        descend(call, &(&body as Closure), depth);
    }

    fn through(&self, name: &str, body: impl Fn()) {
        // SAFETY: the tests name only functions of this signature.
        let caller: Caller = unsafe { self.0.function(name) };
        caller(call, &(&body as Closure));
    }

    fn throw(&self, name: &str) {
        // SAFETY: the tests name only functions of this signature.
        let thrower: extern "C" fn(usize) = unsafe { self.0.function(name) };
        thrower(0);
    }
}

/// Such as "inner@11 outer". A freed frame is a question mark.
fn text(frames: &[Frame]) -> String {
    let word = |frame: &Frame| match frame.resolve() {
        Some(call) => call.to_string().replace(" at @00", "@"),
        None => "?".into(),
    };
    Vec::from_iter(frames.iter().map(word)).join(" ")
}

thread_local!(static SEEN: RefCell<Vec<Backtrace>> = RefCell::default());

fn look() {
    let backtrace = Backtrace::capture();
    SEEN.with_borrow_mut(|seen| seen.push(backtrace));
}

fn seen() -> Vec<String> {
    Vec::from_iter(SEEN.take().iter().map(|seen| text(seen.frames())))
}

fn look_at_throws() {
    extern "C" fn hook(_: &Exception) {
        look();
    }
    // SAFETY: it accepts any exception.
    unsafe { runtime::set_throw_hook(Some(hook)) };
}

fn stop_looking() {
    // SAFETY: no hook is no risk.
    unsafe {
        runtime::set_throw_hook(None);
        runtime::set_jump_hook(None);
    }
}

fn helpers_and_generated_code_capture(model: Model) {
    let traced = Traced::new(model);
    look();
    traced.descend(2, look);
    for name in [
        "has_no_location",
        "wants_many_results",
        "through_a_tail_call",
    ] {
        traced.through(name, look);
    }
    let expected = [
        "",
        "descend@11 descend@10 descend@10",
        "has_no_location",
        "many_results@70 wants_many_results@71",
        "many_arguments@80 through_a_tail_call@82",
    ];
    assert_eq!(seen(), expected);

    // SAFETY: this is its signature.
    let captures: extern "C" fn(&mut [Frame; 4], usize) -> usize =
        unsafe { traced.0.function("captures") };
    traced.descend(0, || {
        let mut frames = [Frame::default(); 4];
        assert_eq!(captures(&mut frames, 4), 2);
        assert_eq!(text(&frames), "captures@20 descend@11 ? ?");
        assert_eq!(Backtrace::capture_into(&mut []), 0);
    });
}

fn host_frames_are_crossed(model: Model) {
    let (outer, inner) = (Traced::new(model), Traced::new(model));
    let innermost = || catch(|| outer.through("has_no_location", look)).unwrap();
    let sorts = || {
        [2, 1].sort_by(|a, b| {
            inner.descend(1, innermost);
            a.cmp(b)
        })
    };
    for _ in 0..2 {
        outer.through("wants_many_results", sorts);
        assert_eq!(
            seen(),
            ["has_no_location descend@11 descend@10 many_results@70 wants_many_results@71"]
        );
    }
}

fn a_hook_sees_each_kind_of_throw(model: Model) {
    let traced = Traced::new(model);
    look_at_throws();
    for name in ["throws", "catches_its_own", "throws_by_address"] {
        _ = catch(|| traced.descend(0, || traced.throw(name)));
    }
    _ = catch(|| traced.through("rethrows", || throw(ONE)));
    stop_looking();
    let expected = [
        "throws@30 descend@11",
        "catches_its_own@40 descend@11",
        "throws_by_address@60 descend@11",
        "rethrows@50",
        "rethrows@51",
    ];
    assert_eq!(seen(), expected);
}

/// One call passes on for all of a function's handlers, so no instruction's location is its own.
fn passing_on_has_no_location(model: Model) {
    extern "C" fn hook(_: &Exception, _: *const u8) {
        look();
    }
    extern "C" fn throw_the_second_time(argument: usize) {
        if argument != 0 {
            throw(ONE);
        }
    }
    // SAFETY: this is its signature, and the hook accepts any exception.
    let passes_on: extern "C" fn(extern "C" fn(usize), usize) = unsafe {
        runtime::set_jump_hook(Some(hook));
        Traced::new(model).0.function("passes_on")
    };
    assert_eq!(catch(|| passes_on(throw_the_second_time, 1)), Err(ONE));
    stop_looking();
    assert_eq!(seen(), ["passes_on@59", "passes_on"]);
}

/// Calls the function's first parameter with its second, from `location`.
fn call_back(f: &mut Writer, location: u32) -> Written {
    let signature = f.b.import_signature(words(f.module, 1, 0));
    f.b.set_srcloc(SourceLoc::new(location));
    let (callee, argument) = (f.params[0], f.params[1]);
    (f.scopes
        .call_indirect(&mut f.b, signature, callee, &[argument]))
    .map(drop)
}

fn calls_back(f: &mut Writer) -> Written {
    call_back(f, 1)?;
    f.return_(&[f.params[0]])
}

fn run(module: &mut SjljModule<JITModule>, id: FuncId, body: impl Fn()) {
    // SAFETY: the tests pass only functions of this signature, whose result may be ignored.
    let caller: Caller = unsafe { link(module, id) };
    caller(call, &(&body as Closure));
}

fn each_copy_of_a_finally_has_its_locations(model: Model) {
    let module = &mut module(model);
    let id = define(module, "f", 2, |f| {
        f.begin_try(&[Clause::Finally])?;
        call_back(f, 1)?;
        f.begin_finally()?;
        call_back(f, 2)?;
        f.b.set_srcloc(SourceLoc::new(3));
        f.end_try()?;
        f.return_(&[f.params[0]])
    });
    run(module, id, look);
    assert_eq!(seen(), ["f@01", "f@02"]);

    let has_thrown = Cell::new(false);
    let body = || match has_thrown.replace(true) {
        false => throw(ONE),
        true => look(),
    };
    look_at_throws();
    assert_eq!(catch(|| run(module, id, body)), Err(ONE));
    stop_looking();
    assert_eq!(seen(), ["f@01", "f@02", "f@03"]);
}

fn a_thunk_in_data_is_hidden(model: Model) {
    let module = &mut module(model);
    let mut signature = words(module, 2, 0);
    signature.params.insert(0, AbiParam::new(I32));
    signature.call_conv = CallConv::Fast;
    let throw = (module.declare_function("sjlj_throw", Linkage::Import, &signature)).unwrap();
    let mut data = DataDescription::new();
    data.define(Box::new([0; 8]));
    data.set_align(8);
    let throw = module.declare_func_in_data(throw, &mut data);
    data.write_function_addr(0, throw);
    let word = module.declare_anonymous_data(false, false).unwrap();
    module.define_data(word, &data).unwrap();
    let text = "function %f(i64) {
            sig0 = (i32, i64, i64) fast
        block0(v0: i64):
            v1 = iconst.i32 1
            call_indirect sig0, v0(v1, v0, v0)
            return
        }";
    let mut func = cranelift_reader::parse_functions(text).unwrap().remove(0);
    func.signature = words(module, 1, 0);
    let id = (module.declare_function("f", Linkage::Local, &func.signature)).unwrap();
    install(module, (id, func));
    // SAFETY: this is its signature, and the data is one word.
    let (f, thunk): (extern "C" fn(usize), _) =
        unsafe { (link(module, id), *module.get_finalized_data(word).0.cast()) };
    look_at_throws();
    catch(|| f(thunk)).unwrap_err();
    stop_looking();
    assert_eq!(seen(), ["f"]);
}

fn a_fiber_has_its_own_frames(model: Model) {
    let (host, own) = (Traced::new(model), Traced::new(model));
    let fiber = RefCell::new(Coroutine::new(move |yielder, ()| {
        own.descend(1, || {
            look();
            yielder.suspend(());
            look();
        })
    }));
    for _ in 0..2 {
        host.through("has_no_location", || _ = fiber.borrow_mut().resume(()));
    }
    // On Windows the walk follows the link that `corosensei` leaves to the stack of the resumer.
    let resumer = if cfg!(windows) {
        " has_no_location"
    } else {
        ""
    };
    let expected = format!("descend@11 descend@10{resumer}");
    assert_eq!(seen(), [&*expected; 2]);
}

fn a_deep_stack_is_cut_short(model: Model) {
    let traced = Traced::new(model);
    for (depth, is_truncated) in [(127, false), (128, true), (100_000, true)] {
        traced.descend(depth, look);
        let backtrace = SEEN.take().remove(0);
        let frames = [
            "  in descend at @0011\n",
            &"  in descend at @0010\n".repeat(127),
        ]
        .concat();
        let end = if is_truncated { "  ...\n" } else { "" };
        assert_eq!(backtrace.to_string(), frames + end);
        assert_eq!(backtrace.is_truncated(), is_truncated);
    }
    traced.descend(100_000, || {
        let mut frames = vec![Frame::default(); 200_000];
        assert_eq!(Backtrace::capture_into(&mut frames), 100_001);
    });
}

fn freed_code_resolves_to_nothing(model: Model) {
    let (traced, mut earlier) = (Traced::new(model), Vec::<Backtrace>::new());
    let mut addresses = HashSet::new();
    for round in 0..20 {
        let (mut module, name) = (module(model), format!("round{round}"));
        let id = define(&mut module, &name, 2, calls_back);
        run(&mut module, id, || traced.descend(0, look));
        addresses.insert(module.get_finalized_function(id));
        let backtrace = SEEN.take().remove(0);
        assert_eq!(text(backtrace.frames()), format!("descend@11 {name}@01"));
        for freed in &earlier {
            let expected = "  in descend at @0011\n  in code that has been freed\n";
            assert_eq!(freed.to_string(), expected);
        }
        earlier.push(backtrace);
        // SAFETY: nothing of it is running.
        unsafe { module.free_memory() };
    }
    // An emulator gives out fresh addresses.
    assert!(addresses.len() < 20 || !cfg!(target_arch = "x86_64"));
}

fn code_is_recorded_when_it_links(model: Model) {
    let module = &mut module(model);
    let late = import(module, "late", 2, 1);
    let signature = words(module, 2, 1);
    let (early, mut func) = write(module, "early", signature, |f| {
        let results = f.call(late, &f.params.clone())?;
        f.return_(&results)
    });
    func.name = UserFuncName::user(0, early.as_u32());
    let compiled = module.compiler().compile(&mut Context::for_function(func));
    module.define_compiled(early, compiled.unwrap()).unwrap();
    module.finalize_definitions().unwrap_err();

    define(module, "late", 2, calls_back);
    run(module, early, look);
    assert_eq!(seen(), ["late@01 early"]);
}

fn code_that_did_not_ask_is_crossed(model: Model) {
    let traced = Traced::new(model);
    let plain = RefCell::new(jit::module(Config::default().model(model), &[], &[]));
    let id = define(&mut *plain.borrow_mut(), "plain", 2, calls_back);
    traced.through("has_no_location", || {
        run(&mut plain.borrow_mut(), id, || traced.descend(0, look));
    });
    assert_eq!(seen(), ["descend@11 has_no_location"]);
}

fn modules_come_and_go_during_captures(model: Model) {
    let (traced, is_done) = (&Traced::new(model), &AtomicBool::new(false));
    let come_and_go = move |thread| {
        for round in 0..50 {
            let (mut module, name) = (module(model), format!("f{thread}.{round}"));
            let id = define(&mut module, &name, 2, calls_back);
            run(&mut module, id, || traced.descend(0, look));
            assert_eq!(seen(), [format!("descend@11 {name}@01")]);
            // SAFETY: nothing of it is running.
            unsafe { module.free_memory() };
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                traced.descend(1, || traced.through("has_no_location", look));
                assert_eq!(seen(), ["has_no_location descend@11 descend@10"]);
            }
        });
        let results = [0, 1]
            .map(|thread| scope.spawn(move || come_and_go(thread)))
            .map(|thread| thread.join());
        is_done.store(true, Relaxed);
        assert!(results.iter().all(Result::is_ok));
    });
}

fn more_calls_than_the_cache_holds(model: Model) {
    const CALLS: u32 = 5000;
    let module = &mut module(model);
    let id = define(module, "f", 2, |f| {
        (0..CALLS).try_for_each(|location| call_back(f, location))?;
        f.return_(&[f.params[0]])
    });
    run(module, id, look);
    run(module, id, look);
    let location = |seen: Backtrace| seen.frames()[0].resolve()?.source_loc;
    let expected = (0..CALLS).chain(0..CALLS).map(Some);
    assert!(SEEN.take().into_iter().map(location).eq(expected));
}

fn code_of_ones_own_placing(model: Model) {
    let source = &mut module(model);
    let signature = words(source, 2, 1);
    let (_, func) = write(source, "unused", signature, calls_back);
    let compiler = Compiler::new(source.isa(), Config::default().backtraces(true)).unwrap();
    let compiled = compiler.compile(&mut Context::for_function(func)).unwrap();
    let [part] = &compiled.parts[..] else {
        panic!("{compiled:?}")
    };

    // A plain JIT stands in for a loader's memory.
    let mut memory = JITModule::new(JITBuilder::new(default_libcall_names()).unwrap());
    let id = (memory.declare_anonymous_function(&memory.make_signature())).unwrap();
    (memory.define_function_bytes(id, part.alignment, &part.bytes, &[])).unwrap();
    memory.finalize_definitions().unwrap();
    let address = memory.get_finalized_function(id);
    // SAFETY: the part is there for good, and has this signature.
    let (table, placed) = unsafe {
        let placed = std::mem::transmute::<*const u8, Caller>(address);
        (CallTable::register([("placed", part, address)]), placed)
    };
    placed(call, &(&look as Closure));
    assert_eq!(seen(), ["placed@01"]);
    drop(table);
    placed(call, &(&look as Closure));
    assert_eq!(seen(), [""]);
}

/// A fiber that starts in generated code has no host frame below it.
fn a_return_address_of_zero_ends_the_stack(model: Model) {
    #[unsafe(naked)]
    unsafe extern "C" fn start(_: Callback, _: &Closure, depth: usize, function: usize) {
        cfg_select! {
            all(target_arch = "x86_64", windows) => {
                std::arch::naked_asm!("sub rsp, 40", "push 0", "jmp r9")
            }
            target_arch = "x86_64" => { std::arch::naked_asm!("push 0", "push 0", "jmp rcx") }
            target_arch = "aarch64" => { std::arch::naked_asm!("mov x30, 0", "mov x16, x3", "br x16") }
            target_arch = "riscv64" => { std::arch::naked_asm!("li ra, 0", "jr a3") }
        }
    }
    let traced = Traced::new(model);
    let body = || {
        look();
        throw(ONE);
    };
    // SAFETY: the arguments are those of `descend`, which never returns, since `body` throws.
    let run = || unsafe { start(call, &(&body as Closure), 0, traced.0.function("descend")) };
    assert_eq!(catch(run), Err(ONE));
    assert_eq!(seen(), ["descend@11"]);
}
