//! Getting every calling convention past Cranelift's verifier.

use cranelift_codegen::Context;
use cranelift_codegen::ir::types;
use cranelift_codegen::isa::CallConv;

use crate::inspect::{call_signature, direct_callee, terminators};

/// Runs `work` while each `try_call` has a convention that Cranelift's verifier accepts there.
///
/// The verifier refuses `fast` and `windows_fastcall` callees, and `exn0` under `winch`. This crate
/// does not, so use this if you call `Context::verify` or `Context::optimize` yourself. Those
/// signatures say `system_v` for the while; do not compile inside `work`.
///
/// ```
/// use cranelift_sjlj::codegen::{Context, settings};
///
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let isa = cranelift_native::builder()?.finish(settings::Flags::new(settings::builder()))?;
/// let func = cranelift_reader::parse_functions(
///     "function %f(i64) {
///          sig0 = () fast
///      block0(v0: i64):
///          try_call_indirect v0(), sig0, block1, [default: block1]
///      block1:
///          return
///      }",
/// )?;
/// let mut ctx = Context::for_function(func[0].clone());
/// assert!(ctx.verify(&*isa).is_err());
/// cranelift_sjlj::with_verifiable_calls(&mut ctx, |ctx| ctx.verify(&*isa))?;
/// # Ok(())
/// # }
/// ```
pub fn with_verifiable_calls<T>(ctx: &mut Context, work: impl FnOnce(&mut Context) -> T) -> T {
    let func = &ctx.func;
    let try_calls =
        terminators(func).filter(|&inst| func.dfg.insts[inst].exception_table().is_some());
    let signatures: Vec<_> = try_calls
        .flat_map(|inst| {
            let callee =
                direct_callee(func, inst).and_then(|callee| func.dfg.ext_funcs.get(callee));
            [
                call_signature(func, inst),
                callee.map(|callee| callee.signature),
            ]
        })
        .flatten()
        .collect();

    let mut originals = Vec::new();
    for name in signatures {
        if let Some(signature) = ctx.func.dfg.signatures.get_mut(name)
            && signature
                .call_conv
                .exception_payload_types(types::I64)
                .is_empty()
        {
            originals.push((
                name,
                std::mem::replace(&mut signature.call_conv, CallConv::SystemV),
            ));
        }
    }
    let result = work(ctx);
    for (name, call_conv) in originals {
        if let Some(signature) = ctx.func.dfg.signatures.get_mut(name) {
            signature.call_conv = call_conv;
        }
    }
    result
}
