//! The system's unwinder in JIT code: backtraces, and panics that pass a try.

use std::backtrace::Backtrace;
use std::env;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use cranelift_reader::{ParseOptions, parse_test};
use cranelift_sjlj::codegen::Context;
use cranelift_sjlj::jit::JITModule;
use cranelift_sjlj::module::{FuncId, Module};
use cranelift_sjlj::runtime::Chain;
use cranelift_sjlj::{ChainLocation, Config, Model, SjljModule};

use crate::frames::{Frames, ONE, catch, chain_head, throw};
use crate::jit::{ISA_FLAGS, Program, module};

cases!(
    a_backtrace_sees_through_generated_frames,
    a_panic_passes_every_shape_of_frame;
    direct_only: a_panic_passes_a_try_on_a_vmctx_chain,
    a_panic_passes_modules_that_come_and_go,
);

const SHAPES: &str = include_str!("../foreign/clif/shapes.clif");

pub type Closure<'a> = &'a dyn Fn();
type Callback = extern "C-unwind" fn(&Closure);
pub type Shape = extern "C-unwind" fn(Callback, &Closure) -> u64;

extern "C-unwind" fn call(closure: &Closure) {
    closure();
}

/// Whether a panic gets from inside `frame` to here, and leaves the chain as it was.
fn passes(frame: impl FnOnce(Callback, &Closure)) -> bool {
    let head = chain_head();
    let panics: Closure = &|| resume_unwind(Box::new(7));
    let ended = catch_unwind(AssertUnwindSafe(|| frame(call, &panics)));
    ended.is_err_and(|panic| panic.downcast_ref() == Some(&7)) && chain_head() == head
}

/// One line of a REPL: a function with a try.
pub fn define_line(module: &mut SjljModule<JITModule>) -> Shape {
    define_lines(module, [0])[0]
}

/// Each has this many more instructions before its call.
fn define_lines(
    module: &mut SjljModule<JITModule>,
    paddings: impl IntoIterator<Item = usize>,
) -> Vec<Shape> {
    let ids = Vec::from_iter(
        paddings
            .into_iter()
            .map(|padding| define_padded(module, padding)),
    );
    module.finalize_definitions().unwrap();
    // SAFETY: that is their signature.
    Vec::from_iter(ids.into_iter().map(|id| unsafe {
        std::mem::transmute::<*const u8, Shape>(module.get_finalized_function(id))
    }))
}

fn define_padded(module: &mut SjljModule<JITModule>, padding: usize) -> FuncId {
    let padding = "fence\n".repeat(padding);
    let line = format!(
        "function %line(i64, i64) -> i64 {{
            sig0 = (i64)
        block0(v0: i64, v1: i64):
            {padding}
            try_call_indirect v0(v1), sig0, block1, [ default: block1 ]
        block1:
            return v0
        }}"
    );
    let options = ParseOptions {
        default_calling_convention: module.isa().default_call_conv(),
        ..ParseOptions::default()
    };
    let (function, _) = parse_test(&line, options).unwrap().functions.remove(0);
    let id = (module.declare_anonymous_function(&function.signature)).unwrap();
    (module.define_function(id, &mut Context::for_function(function))).unwrap();
    id
}

pub fn a_panic_passes(line: Shape) -> bool {
    passes(|callback, closure| _ = line(callback, closure))
}

fn a_backtrace_sees_through_generated_frames(model: Model) {
    /// The addresses of the running frames, which a build without symbols has too.
    fn addresses() -> Vec<String> {
        let trace = format!("{:#}", Backtrace::force_capture());
        let words = trace.split_whitespace();
        Vec::from_iter(
            words
                .filter(|word| word.starts_with("0x"))
                .map(String::from),
        )
    }
    let (frames, outside) = (Frames::new(model), addresses());
    let outermost = &outside[outside.len() - 5..];
    let inside = || {
        let inside = addresses();
        assert!(
            inside.len() > outside.len() && inside.ends_with(outermost),
            "{inside:?}"
        );
    };
    frames.pass(|| frames.with_cleanup(inside, || {}));
}

fn a_panic_passes_every_shape_of_frame(model: Model) {
    let program = Program::new(module(Config::default().model(model), &[], &[]), &[SHAPES]);
    // Under BTI, Cranelift's own `return_call_indirect` faults.
    let has_bti = env::var(ISA_FLAGS).is_ok_and(|flags| flags.contains("use_bti"));
    let names = ["by_stub", "crowded", "roomy", "never_resumes"];
    for name in names
        .into_iter()
        .chain((!has_bti).then_some("by_tail_calls"))
    {
        // SAFETY: they all have this signature.
        let shape: Shape = unsafe { program.function(name) };
        let caught = catch(|| {
            assert!(a_panic_passes(shape), "{name}");
            throw(ONE);
        });
        assert_eq!(caught, Err(ONE));
    }
}

fn a_panic_passes_a_try_on_a_vmctx_chain(_: Model) {
    const GUARD: &str = "function %guard(i64 vmctx, i64, i64) {
        sig0 = (i64)
    block0(v0: i64, v1: i64, v2: i64):
        try_call_indirect v1(v2), sig0, block1, [ default: block1 ]
    block1:
        return
    }";
    let config = Config::default().chain(ChainLocation::VmContext { offset: 8 });
    let program = Program::new(module(config, &[], &[]), &[GUARD]);
    // SAFETY: that is its signature.
    let guard: extern "C-unwind" fn(&[Chain; 2], Callback, &Closure) =
        unsafe { program.function("guard") };
    let vmctx = [Chain::new(), Chain::new()];
    assert!(passes(|callback, closure| guard(&vmctx, callback, closure)));
    assert!(vmctx.iter().all(Chain::is_empty));
}

/// New functions lie across the places where freed ones began.
fn a_panic_passes_modules_that_come_and_go(_: Model) {
    let (mut random, mut live) = (fastrand::Rng::with_seed(1), Vec::new());
    for _ in 0..100 {
        let mut module = module(Config::default(), &[], &[]);
        let paddings = Vec::from_iter((0..random.usize(1..20)).map(|_| random.usize(..100)));
        let lines = define_lines(&mut module, paddings);
        live.push((module, lines));
        if live.len() > 8 {
            let (module, _) = live.swap_remove(random.usize(..live.len()));
            // SAFETY: its lines go with it.
            unsafe { module.free_memory() };
        }
        assert!(
            live.iter()
                .flat_map(|(_, lines)| lines)
                .all(|&line| a_panic_passes(line))
        );
    }
}
