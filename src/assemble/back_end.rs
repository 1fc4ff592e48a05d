//! Running Cranelift's back end.

use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::isa::TargetIsa;

use crate::cranelift::in_cranelift;
use crate::error::Fault;
use crate::target::make_room;

/// `Context::compile`, with room for the patches.
pub(crate) fn compile(
    ctx: &mut Context,
    isa: &dyn TargetIsa,
    control: &mut ControlPlane,
) -> Result<(), Fault> {
    make_room(&mut ctx.func, isa);
    // From 0.139 on the back end orders blocks by any loops that the context has, which the lowering has changed.
    ctx.loop_analysis.clear();
    in_cranelift(|| (ctx.compile(isa, control).map(drop)).map_err(|error| error.inner))
}
