//! The README's first screen.

use cranelift_sjlj::builder::Clause;
use cranelift_sjlj::codegen::ir::{ExceptionTag, InstBuilder};
use cranelift_sjlj::jit::{JITBuilder, JITModule};
use cranelift_sjlj::module::default_libcall_names;
use cranelift_sjlj::runtime::{Exception, helpers};
use cranelift_sjlj::{Config, Model, SjljModule};

use super::front_end::{define, import, link};
use crate::cases::Case;

/// The README has the default model.
pub const CASES: &[Case] = &[cases!(@ a_division_by_zero_is_caught in &[Model::Direct])];

const DIVISION_BY_ZERO: u32 = 1;

helpers! {
    fn divide(x: i64, y: i64) -> Result<i64, Exception> {
        x.checked_div(y).ok_or(Exception::new(DIVISION_BY_ZERO, [x as usize, 0]))
    }
}

fn new_module() -> anyhow::Result<SjljModule<JITModule>> {
    let mut builder = JITBuilder::new(default_libcall_names())?;
    builder.symbol("divide", divide as *const u8);
    // The guide begins.
    let module = SjljModule::jit(builder, Config::default())?; // Was `JITModule::new(builder)`.
    // The guide ends.
    Ok(module)
}

fn a_division_by_zero_is_caught(_: Model) {
    let module = &mut new_module().unwrap();
    let divide = import(module, "divide", 2, 1);
    let division_by_zero = ExceptionTag::from_u32(DIVISION_BY_ZERO);
    let id = define(module, "try_divide", 2, |f| {
        let (divide, x, y) = (f.callee(divide), f.params[0], f.params[1]);
        let (scopes, b) = (&mut f.scopes, &mut f.b);
        // The guide begins.
        // try { return divide(x, y); } catch DivisionByZero(dividend) { return -dividend; }
        scopes.begin_try(b, &[Clause::Catch(division_by_zero)])?;
        let quotient = scopes.call(b, divide, &[x, y])?;
        scopes.return_(b, &quotient)?;
        let [dividend, _] = scopes.begin_catch(b)?.payload;
        let negated = b.ins().ineg(dividend);
        scopes.return_(b, &[negated])?;
        scopes.end_try(b)?;
        // The guide ends.
        Ok(())
    });
    // SAFETY: this is its signature.
    let try_divide: extern "C" fn(i64, i64) -> i64 = unsafe { link(module, id) };
    assert_eq!([try_divide(84, 2), try_divide(84, 0)], [42, -84]);
}
