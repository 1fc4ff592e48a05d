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
//!
//! A walk-model function has one too. A throw finds it in the table of calls, and gives it the frame pointer in place
//! of the context. It also stores the number of the pad.
//!
//! A function with cleanups, in any model, also has an *unwind entry*. Another unwinder restores the frame pointer, and
//! its personality routine writes the context. But a tail call may have left any stack pointer:
//!
//! ```text
//! entry:   stack pointer = frame pointer - size;  jump to where a landing goes on
//! ```

use cranelift_codegen::CompiledCode;
use cranelift_codegen::ir::{Function, Opcode, StackSlot};

use super::{Arch, aarch64, riscv64, x86_64};
use crate::cranelift::code::default_handler;
use crate::cranelift::{Returns, lowest_slot, slot_depth};
use crate::error::Fault;
use crate::inspect::insts;
use crate::unwind::{Entrance, Landing};

/// Appends one to the `code` of `func`, unless that has no inline setjmp.
pub(crate) fn append_landing(
    arch: Arch,
    (func, compiled): (&Function, &CompiledCode),
    context: StackSlot,
    code: &mut Vec<u8>,
) -> Result<Option<Landing>, Fault> {
    let Some(handler) = never_run_handler(compiled) else {
        return Ok(None);
    };
    let links = insts(func)
        .filter(|&inst| func.dfg.insts[inst].opcode() == Opcode::GetExceptionHandlerAddress);
    let append = || {
        let frame = compiled.buffer.frame_layout()?;
        let below = frame.stackslots[context].offset;
        let landing = Landing {
            record: code.len() as u32,
            handler,
            above: slot_depth(frame, context),
            below,
            walk_context: None,
        };
        let redirected = match arch {
            Arch::X86_64 => x86_64::redirect(code, landing),
            Arch::Aarch64 => aarch64::redirect(code, landing)?,
            Arch::Riscv64 => return None,
        };
        write(arch, landing, below, code)?;
        // Otherwise one has another form, or a constant looks like one.
        (redirected == links.count()).then_some(landing)
    };
    (append().map(Some)).ok_or_else(|| super::patches::unexpected("a landing's address"))
}

/// Appends one that goes to the offset `handler`, in the walk model.
pub(crate) fn append_walked_landing(
    arch: Arch,
    compiled: &CompiledCode,
    (context, handler): (StackSlot, u32),
    code: &mut Vec<u8>,
) -> Result<Landing, Fault> {
    let mut append = || {
        let frame = compiled.buffer.frame_layout()?;
        let landing = Landing {
            record: code.len() as u32,
            handler,
            above: 0,
            below: frame.frame_to_fp_offset,
            walk_context: Some(slot_depth(frame, context)),
        };
        // A tail call may have put a frame among the stack arguments below that slot.
        write(arch, landing, slot_depth(frame, lowest_slot()), code).map(|()| landing)
    };
    append().ok_or_else(|| super::patches::unexpected("a landing's frame"))
}

/// Appends an unwind entry, and returns its offset.
pub(crate) fn append_unwind_entry(
    arch: Arch,
    (compiled, returns): (&CompiledCode, &Returns),
    entrance: Entrance,
    code: &mut Vec<u8>,
) -> Result<u32, Fault> {
    let mut append = || {
        let size = compiled.buffer.frame_layout()?.frame_to_fp_offset;
        let target = match entrance.call() {
            Some(call) => returns.0.iter().find(|(_, other)| *other == call)?.0,
            None => never_run_handler(compiled)?,
        };
        if arch != Arch::X86_64 {
            code.resize(code.len().next_multiple_of(4), 0);
        }
        let entry = code.len() as u32;
        code.extend(match arch {
            Arch::X86_64 => x86_64::unwind_entry(size, entry - target),
            Arch::Aarch64 => aarch64::unwind_entry(size, entry - target)?,
            Arch::Riscv64 => riscv64::unwind_entry(size, entry - target),
        });
        Some(entry)
    };
    append().ok_or_else(|| super::patches::unexpected("the way to a cleanup"))
}

fn never_run_handler(compiled: &CompiledCode) -> Option<u32> {
    let mut handlers = (compiled.buffer.call_sites()).flat_map(|site| site.exception_handlers);
    handlers.next().and_then(default_handler)
}

fn write(arch: Arch, landing: Landing, depth: u32, code: &mut Vec<u8>) -> Option<()> {
    code.extend(depth.to_le_bytes());
    code.extend(match arch {
        Arch::X86_64 => x86_64::landing(landing),
        Arch::Aarch64 => aarch64::landing(landing)?,
        Arch::Riscv64 => return None,
    });
    Some(())
}
