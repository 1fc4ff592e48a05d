//! A helper that panics. None of Toss's does, so these tests build it in and replace one.

#![expect(
    dead_code,
    unused_imports,
    reason = "the tests do not need all of the example"
)]

#[path = "../../../examples/toss/compiler/mod.rs"]
mod compiler;
#[path = "../../../examples/toss/runtime/mod.rs"]
mod runtime;

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use anyhow::Result;
use cranelift_sjlj::codegen::isa::CallConv;
use cranelift_sjlj::jit::JITBuilder;
use cranelift_sjlj::module::default_libcall_names;
use cranelift_sjlj::runtime::{Exception, Limit, helpers};
use cranelift_sjlj::{Config, Model, SjljModule};

use compiler::Options;
use runtime::Program;

thread_local!(static DROPPED: Cell<u32> = const { Cell::new(0) });

struct Payload;

impl Drop for Payload {
    fn drop(&mut self) {
        DROPPED.set(DROPPED.get() + 1);
    }
}

helpers! {
    fn print_number(_: i64) -> Result<(), Exception> {
        resume_unwind(Box::new(Payload))
    }
}

fn load(model: Model, source: &str) -> Result<&'static Program> {
    let mut builder = JITBuilder::new(default_libcall_names())?;
    builder.symbols(runtime::helpers::symbols());
    builder.symbol("toss_print_number", print_number as *const u8);
    let config = (Config::default().model(model)).matcher(runtime::helpers::MATCHER);
    let mut module = SjljModule::jit(builder, config.spare_matcher(true))?;
    let options = Options {
        call_conv: CallConv::Fast,
        polls: true,
        pass: |_| {},
    };
    let program = compiler::compile(&mut module, options, "panics.toss", source)?;
    module.finalize_definitions()?;
    // SAFETY: the compiler laid the data out as a `Program`, and the module's memory is never freed.
    Ok(unsafe { &*module.get_finalized_data(program).0.cast() })
}

pub fn pass_each_catch_and_leak_nothing(model: Model) -> Result<()> {
    let limit = Limit::new(0..0);
    let panics = "fn panics() {
        let own = array(1);
        try { print 1; } catch Overflow { return 1; } catch Error { return 2; }
    }";
    let passes = load(model, &format!("{panics} fn main() {{ panics(); }}"))?;
    let displaces = "fn main() { try { panics(); } finally { return 3; } }";
    let displaces = load(model, &format!("{panics} {displaces}"))?;

    DROPPED.set(0);
    let passed = catch_unwind(AssertUnwindSafe(|| passes.run(&limit)));
    assert!(passed.is_err_and(|payload| payload.is::<Payload>()));
    // This run would also report an array that the first had left.
    assert_eq!(displaces.run(&limit), Ok(3));
    assert_eq!(DROPPED.get(), 2);
    Ok(())
}
