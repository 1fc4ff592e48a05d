//! The landing that follows the code of a direct-model function, and spares its context a jump buffer.
//!
//! The context lies at a fixed place in the frame, so its address gives both of the frame's pointers. The
//! distances are known only once the function is compiled. So IR links the address of the never-run call's
//! handler, and each instruction that takes that address is then pointed at this:
//!
//! ```text
//! record:  how far the stack pointer is below the context
//! entry:   frame pointer = context + above;  stack pointer = context - below
//!          store the tag, move the payload to its registers, and jump to the handler
//! ```

use cranelift_codegen::CompiledCode;
use cranelift_codegen::ir::{Function, Opcode, StackSlot};

use super::{Arch, aarch64, x86_64};
use crate::cranelift::code::default_handler;
use crate::error::Fault;
use crate::inspect::insts;
use crate::unwind::Landing;

/// Appends one to the `code` of `func`, unless that has no inline setjmp.
pub(crate) fn append_landing(
    arch: Arch,
    (func, compiled): (&Function, &CompiledCode),
    context: StackSlot,
    code: &mut Vec<u8>,
) -> Result<Option<Landing>, Fault> {
    let mut handlers = (compiled.buffer.call_sites()).flat_map(|site| site.exception_handlers);
    let Some(handler) = handlers.next() else {
        return Ok(None);
    };
    let links = insts(func)
        .filter(|&inst| func.dfg.insts[inst].opcode() == Opcode::GetExceptionHandlerAddress);
    let append = || {
        let frame = compiled.buffer.frame_layout()?;
        let below = frame.stackslots[context].offset;
        let landing = Landing {
            record: code.len() as u32,
            handler: default_handler(handler)?,
            above: frame.frame_to_fp_offset - below,
            below,
        };
        let (redirected, entry) = match arch {
            Arch::X86_64 => (x86_64::redirect(code, landing), x86_64::landing(landing)),
            Arch::Aarch64 => (aarch64::redirect(code, landing)?, aarch64::landing(landing)),
            Arch::Riscv64 => return None,
        };
        code.extend(below.to_le_bytes());
        code.extend(entry);
        // Otherwise one has another form, or a constant looks like one.
        (redirected == links.count()).then_some(landing)
    };
    (append().map(Some)).ok_or_else(|| super::patches::unexpected("a landing's address"))
}
