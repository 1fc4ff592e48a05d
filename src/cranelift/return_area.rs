//! Whether results go to an implicit return area, which only the back end knows.

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{AbiParam, Function, InstBuilder, TrapCode};
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::{CodegenError, Context};

use super::flags::with_flags;
use super::panics::in_cranelift;
use crate::error::Fault;

/// Asks, by compiling an empty function with these results and no return area allowed.
pub(crate) fn has_return_area(func: &Function, isa: &dyn TargetIsa) -> Result<bool, Fault> {
    // Even one result may not fit: riscv64 returns every vector in memory.
    let surely_fits = match func.signature.returns[..] {
        [] => true,
        [AbiParam { value_type, .. }] => {
            (value_type.is_int() || value_type.is_float()) && value_type.bits() <= 64
        }
        _ => false,
    };
    if surely_fits || !isa.flags().enable_multi_ret_implicit_sret() {
        return Ok(false);
    }
    let strict = with_flags(isa, &[("enable_multi_ret_implicit_sret", "false")])
        .map_err(|error| Fault::new(error.to_string()))?;

    let mut probe = Context::new();
    probe.func.signature = func.signature.clone();
    probe.func.signature.params.clear();
    probe.func.dfg.dynamic_types = func.dfg.dynamic_types.clone();
    let block = probe.func.dfg.make_block();
    let mut cursor = FuncCursor::new(&mut probe.func);
    cursor.insert_block(block);
    cursor.ins().trap(TrapCode::STACK_OVERFLOW);

    in_cranelift(|| {
        let compiled = probe.compile(&*strict, &mut ControlPlane::default());
        match compiled.map_err(|error| error.inner) {
            Ok(_) => Ok(false),
            Err(CodegenError::Unsupported(reason))
                if reason.starts_with("Too many return values") =>
            {
                Ok(true)
            }
            Err(other) => Err(other),
        }
    })
}
