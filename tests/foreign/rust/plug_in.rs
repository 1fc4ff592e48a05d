//! A library with a JIT, as a Python or Node extension is, and more thread-locals than a loader keeps
//! room for. `c/plug_in_host.c` opens it.

use std::cell::Cell;

use cranelift_sjlj::codegen::Context;
use cranelift_sjlj::jit::JITBuilder;
use cranelift_sjlj::module::{Linkage, Module, default_libcall_names};
use cranelift_sjlj::runtime::{Exception, catch, jit, throwing};
use cranelift_sjlj::{Config, Model, SjljModule};

thread_local!(static BALLAST: Cell<[u8; 4096]> = const { Cell::new([0; 4096]) });

const GUARD: &str = "function %guard(i64) -> i64 {
    sig0 = (i64) -> i64
    fn0 = %fail sig0
block0(v0: i64):
    try_call fn0(v0), sig0, block1(ret0), [tag1: block1(exn0)]
block1(v1: i64):
    return v1
}";

extern "C" fn fail(tag: usize) -> usize {
    BALLAST.with(|ballast| _ = std::hint::black_box(ballast));
    // SAFETY: this frame owns nothing.
    unsafe { throwing(|| Err(Exception::new(tag as u32, [tag + 40, 0]))) }
}

/// A function that throws its argument as a tag, and catches 1.
#[unsafe(no_mangle)]
extern "C" fn compile(has_personality: bool) -> *const u8 {
    let mut builder = JITBuilder::new(default_libcall_names()).unwrap();
    builder.symbol("fail", fail as *const u8);
    let model = [Model::Direct, Model::Personality][usize::from(has_personality)];
    let mut module = SjljModule::jit(builder, Config::default().model(model)).unwrap();
    let mut func = cranelift_reader::parse_functions(GUARD).unwrap().remove(0);
    let convention = module.isa().default_call_conv();
    func.signature.call_conv = convention;
    (func.dfg.signatures.values_mut()).for_each(|signature| signature.call_conv = convention);
    let id = (module.declare_function("guard", Linkage::Export, &func.signature)).unwrap();
    (module.define_function(id, &mut Context::for_function(func))).unwrap();
    module.finalize_definitions().unwrap();
    module.get_finalized_function(id)
}

#[unsafe(no_mangle)]
extern "C" fn tag_that_escapes(guard: extern "C" fn(usize) -> usize, tag: usize) -> u32 {
    // SAFETY: the closure owns nothing.
    unsafe { catch(|| guard(tag)) }.map_or_else(|exception| exception.tag, |_| 0)
}

#[unsafe(no_mangle)]
extern "C" fn jit_needs_a_call() -> bool {
    jit::thread_head_offset().is_none()
}
