//! Choosing the description for a target.

use cranelift_codegen::CompiledCode;
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::isa::unwind::{UnwindInfo, UnwindInfoKind};
use cranelift_sjlj_runtime::abi::symbol;
use target_lexicon::{Architecture, OperatingSystem};

use super::prologue::Prologue;
use super::{aarch64, riscv64, windows, x86_64};
use crate::error::Fault;
use crate::unwind::dwarf::{Dwarf, Personality, Rules};
use crate::unwind::passage::Placed;
use crate::unwind::unwinding::{Landing, Unwinding};

/// `code` is the function's bytes after the patches, with its `landing` at the end. `None` where no tables are written.
pub(crate) fn describe(
    isa: &dyn TargetIsa,
    (compiled, code): (&CompiledCode, &[u8]),
    landing: Option<Landing>,
    placed: Option<Placed>,
    has_steady_stack: impl FnOnce() -> bool,
) -> Result<Option<Unwinding>, Fault> {
    let system = isa.triple().operating_system;
    let cranelifts = compiled.create_unwind_info_of_kind(isa, UnwindInfoKind::SystemV);
    let Ok(Some(UnwindInfo::SystemV(cranelifts))) = cranelifts else {
        return Ok(None);
    };
    let unknown = || {
        Fault::new(
            "this Cranelift has given it a prologue that cranelift-sjlj cannot describe in an unwind table",
        )
    };
    let prologue = || Prologue::read(&cranelifts).ok_or_else(unknown);
    let frame_size = (compiled.buffer.frame_layout()).map_or(0, |frame| frame.frame_to_fp_offset);
    let exact = |rows: Vec<_>| {
        debug_assert!(rows.is_sorted_by_key(|&(offset, _)| offset));
        let (rows, length) = (rows.into(), code.len() as u32);
        Rules::Exact { rows, length }
    };
    let rules = match isa.triple().architecture {
        Architecture::X86_64 => {
            let frame = x86_64::Frame::read(prologue()?, code, frame_size, landing);
            let frame = frame.ok_or_else(unknown)?;
            if system == OperatingSystem::Windows {
                return Ok(Some(Unwinding::Windows(windows::tables(
                    &frame,
                    placed,
                    has_steady_stack,
                ))));
            }
            exact(frame.rows())
        }
        _ if system == OperatingSystem::Windows => return Ok(None),
        Architecture::Aarch64(_) => {
            let rows = aarch64::rows(&prologue()?, code, landing, system.is_like_darwin());
            exact(rows.ok_or_else(unknown)?)
        }
        Architecture::Riscv64(_) => {
            exact(riscv64::rows(&prologue()?, code, frame_size).ok_or_else(unknown)?)
        }
        _ => Rules::Cranelifts(cranelifts),
    };
    let personality = placed.map(|placed| Personality {
        // A Mach-O image has room for few routines, and always has an unwinder to ask.
        routine: match placed.lands() && !system.is_like_darwin() {
            true => symbol::FOREIGN_CLEANUP,
            false => symbol::FOREIGN_UNWIND,
        },
        data: placed.words(0),
    });
    Ok(Some(Unwinding::Dwarf(Dwarf { rules, personality })))
}
