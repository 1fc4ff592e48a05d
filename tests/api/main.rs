//! The public API, used as a front end would use it.

#[path = "../../src/cranelift/versions/refusal_tests.rs"]
mod later_refusals;
#[path = "../../src/cranelift/versions/for_tests.rs"]
mod versions;

mod errors;
mod inference;
mod jit_methods;
mod metadata;
mod nothrow;
mod polls;
mod seams;
mod shared_tables;
mod snapshots;
mod surface;
mod without_module;

use cranelift_sjlj::codegen::Context;
use cranelift_sjlj::codegen::ir::Function;
use cranelift_sjlj::codegen::isa::{self, OwnedTargetIsa};
use cranelift_sjlj::codegen::settings::{self, Configurable};
use cranelift_sjlj::jit::{JITBuilder, JITModule};
use cranelift_sjlj::module::{FuncId, Linkage, Module, ModuleResult, default_libcall_names};
use cranelift_sjlj::object::{ObjectBuilder, ObjectModule};
use cranelift_sjlj::runtime::{Exception, catch};
use cranelift_sjlj::{Config, SjljModule};

const X86_64: &str = "x86_64-unknown-linux-gnu";
const AARCH64: &str = "aarch64-unknown-linux-gnu";

/// Throws tag 7 with its argument, unless that is 0.
const RISKY: &str = "
function %risky(i64) -> i64 {
    fn0 = %sjlj_throw(i32, i64, i64)
block0(v0: i64):
    brif v0, block1, block2
block1:
    v1 = iconst.i32 7
    call fn0(v1, v0, v0)
    trap user1
block2:
    return v0
}";

/// Returns twice its argument if `risky` throws it.
const GUARD: &str = "
function %guard(i64) -> i64 {
    sig0 = (i64) -> i64
    fn0 = %risky sig0
block0(v0: i64):
    try_call fn0(v0), sig0, block1(ret0), [tag7: block2(exn0)]
block1(v1: i64):
    return v1
block2(v2: i64):
    v3 = iadd v0, v2
    return v3
}";

fn flags(settings: &[(&str, &str)]) -> settings::Flags {
    let mut flags = settings::builder();
    for (name, value) in [("opt_level", "speed")].iter().chain(settings) {
        flags.set(name, value).unwrap();
    }
    settings::Flags::new(flags)
}

fn isa(triple: &str, settings: &[(&str, &str)]) -> OwnedTargetIsa {
    isa::lookup_by_name(triple)
        .unwrap()
        .finish(flags(settings))
        .unwrap()
}

fn host(settings: &[(&str, &str)]) -> OwnedTargetIsa {
    cranelift_native::builder()
        .unwrap()
        .finish(flags(settings))
        .unwrap()
}

fn jit_with(settings: &[(&str, &str)], config: Config) -> SjljModule<JITModule> {
    SjljModule::jit(
        JITBuilder::with_isa(host(settings), default_libcall_names()),
        config,
    )
    .unwrap()
}

fn jit() -> SjljModule<JITModule> {
    jit_with(&[], Config::default())
}

fn object(isa: OwnedTargetIsa, config: Config) -> SjljModule<ObjectModule> {
    SjljModule::object(
        ObjectBuilder::new(isa, "test", default_libcall_names()).unwrap(),
        config,
    )
    .unwrap()
}

fn parse(text: &str) -> Function {
    let options = cranelift_reader::ParseOptions {
        default_calling_convention: host(&[]).default_call_conv(),
        ..Default::default()
    };
    cranelift_reader::parse_test(text, options)
        .unwrap()
        .functions
        .remove(0)
        .0
}

fn declare(module: &mut impl Module, func: &Function, linkage: Linkage) -> FuncId {
    module
        .declare_function(&func.name.to_string()[1..], linkage, &func.signature)
        .unwrap()
}

fn define(module: &mut impl Module, text: &str) -> ModuleResult<FuncId> {
    let func = parse(text);
    let id = declare(module, &func, Linkage::Export);
    module
        .define_function(id, &mut Context::for_function(func))
        .map(|()| id)
}

/// Calls a function of type `(i64) -> i64`.
fn call(code: *const u8, argument: i64) -> Result<i64, Exception> {
    // SAFETY: every caller passes such a function, and the closure owns nothing.
    unsafe {
        let function: extern "C" fn(i64) -> i64 = std::mem::transmute(code);
        catch(|| function(argument))
    }
}

fn run(module: &mut SjljModule<JITModule>, id: FuncId, argument: i64) -> Result<i64, Exception> {
    module.finalize_definitions().unwrap();
    call(module.get_finalized_function(id), argument)
}
