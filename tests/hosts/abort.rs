//! No throw may jump while abort-model code can run, and every throw must at other times.

use std::sync::atomic::{AtomicU32, Ordering};

use cranelift_sjlj::codegen::Context;
use cranelift_sjlj::codegen::ir::Function;
use cranelift_sjlj::codegen::settings;
use cranelift_sjlj::jit::{JITBuilder, JITModule};
use cranelift_sjlj::module::{Linkage, Module, default_libcall_names};
use cranelift_sjlj::runtime::{Exception, set_jump_hook};
use cranelift_sjlj::{ChainLocation, Compiler, Config, Error, Model, SjljModule};

use crate::cases::Case;
use crate::frames::{Frames, ONE, TWO, catch, throw};

cases![
    freeing_lifts_the_guard,
    module_that_never_ran_leaves_no_guard,
    models_take_turns,
    loaders_take_turns,
];

/// These must abort on [`TWO`], having caught [`ONE`].
pub const ABORTING: &[Case] = &[
    cases!(@ guard_holds_while_loaded in &[Model::Abort]),
    cases!(@ guard_outlives_a_module_that_is_only_dropped in &[Model::Abort]),
    cases!(@ guard_holds_for_a_loader_of_ones_own in &[Model::Abort]),
];

/// It refers to nothing of the runtime's in the abort model.
fn guarded_call() -> Function {
    let text = "function %guarded(i64) {
        sig0 = () system_v
    block0(v0: i64):
        try_call_indirect v0(), sig0, block1, [default: block1]
    block1:
        return
    }";
    cranelift_reader::parse_functions(text).unwrap().remove(0)
}

fn module(model: Model) -> Result<SjljModule<JITModule>, Error> {
    let builder = JITBuilder::new(default_libcall_names()).unwrap();
    SjljModule::jit(builder, Config::default().model(model))
}

pub fn loaded(model: Model) -> SjljModule<JITModule> {
    let (mut module, func) = (module(model).unwrap(), guarded_call());
    let id = module
        .declare_function("guarded", Linkage::Local, &func.signature)
        .unwrap();
    module
        .define_function(id, &mut Context::for_function(func))
        .unwrap();
    module.finalize_definitions().unwrap();
    module
}

pub fn free(module: SjljModule<JITModule>) {
    // SAFETY: these tests run none of their code.
    unsafe { module.free_memory() }
}

fn compiler(model: Model) -> Compiler {
    let isa = cranelift_native::builder().unwrap();
    let isa = isa
        .finish(settings::Flags::new(settings::builder()))
        .unwrap();
    let config = Config::default()
        .model(model)
        .chain(ChainLocation::ThreadLocalByCall);
    Compiler::new(&*isa, config).unwrap()
}

/// Whether every import resolves.
fn load_with(compiler: &Compiler) -> bool {
    let compiled = compiler
        .compile(&mut Context::for_function(guarded_call()))
        .unwrap();
    let runtimes = compiled
        .imports
        .iter()
        .filter(|import| import.name.contains("sjlj"));
    runtimes
        .map(|import| import.runtime_address().is_some())
        .min()
        .unwrap()
}

fn jump(exception: Exception) {
    assert_eq!(catch(|| throw(exception)), Err(exception));
    println!("caught {}", exception.tag);
}

fn freeing_lifts_the_guard(_: Model) {
    static JUMPS: AtomicU32 = AtomicU32::new(0);
    extern "C" fn count(_: &Exception, _: *const u8) {
        JUMPS.fetch_add(1, Ordering::Relaxed);
    }
    let module = loaded(Model::Abort);
    // SAFETY: the hook accepts any exception.
    unsafe {
        assert!(set_jump_hook(Some(count)).is_none());
        assert!(set_jump_hook(Some(count)).is_some());
    }
    free(module);
    jump(ONE);
    free(loaded(Model::Abort));
    jump(ONE);
    assert_eq!(JUMPS.load(Ordering::Relaxed), 2);
}

fn module_that_never_ran_leaves_no_guard(model: Model) {
    let unused = module(Model::Abort).unwrap();
    jump(ONE);
    assert!(module(model).is_err());
    drop(unused);
    assert_eq!(Frames::new(model).catch_one(|| throw(ONE)), Err(ONE));
}

fn models_take_turns(model: Model) {
    for (first, second) in [(model, Model::Abort), (Model::Abort, model)] {
        let [one, other] = [first; 2].map(loaded);
        free(one);
        assert!(matches!(module(second), Err(Error::Config(_))));
        assert!(!load_with(&compiler(second)));
        free(other);
        free(loaded(second));
    }
    jump(ONE);
}

fn loaders_take_turns(model: Model) {
    for (first, second) in [(model, Model::Abort), (Model::Abort, model)] {
        let mut compiler = compiler(first);
        assert!(load_with(&compiler));
        assert!(module(second).is_err());
        compiler.code_is_unloaded();
        free(loaded(second));
    }
    jump(ONE);
}

fn guard_holds_while_loaded(model: Model) {
    jump(ONE);
    let [one, _other] = [model; 2].map(loaded);
    free(one);
    // SAFETY: this sets no hook.
    unsafe { set_jump_hook(None) };
    jump(TWO);
}

fn guard_outlives_a_module_that_is_only_dropped(model: Model) {
    jump(ONE);
    drop(loaded(model));
    jump(TWO);
}

fn guard_holds_for_a_loader_of_ones_own(model: Model) {
    let compiler = compiler(model);
    jump(ONE);
    assert!(load_with(&compiler));
    drop(compiler);
    jump(TWO);
}
