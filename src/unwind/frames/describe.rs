//! Choosing the description for a target.

use cranelift_codegen::CompiledCode;
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::isa::unwind::{UnwindInfo, UnwindInfoKind};
use target_lexicon::{Architecture, OperatingSystem};

use super::prologue::Prologue;
use super::{aarch64, riscv64, windows, x86_64};
use crate::unwind::dwarf::{Dwarf, Rules};
use crate::unwind::unlink::Placed;
use crate::unwind::unwinding::{Landing, Unwinding};

/// `code` is the function's bytes after the patches, with its `landing` at the end.
pub(crate) fn describe(
    isa: &dyn TargetIsa,
    (compiled, code): (&CompiledCode, &[u8]),
    landing: Option<Landing>,
    placed: Option<Placed>,
) -> Option<Unwinding> {
    let system = isa.triple().operating_system;
    let cranelifts = compiled.create_unwind_info_of_kind(isa, UnwindInfoKind::SystemV);
    let UnwindInfo::SystemV(cranelifts) = cranelifts.ok()?? else {
        return None;
    };
    let prologue = Prologue::read(&cranelifts)?;
    let frame_size = (compiled.buffer.frame_layout()).map_or(0, |frame| frame.frame_to_fp_offset);
    let exact = |rows: Vec<_>| {
        debug_assert!(rows.is_sorted_by_key(|&(offset, _)| offset));
        let (rows, length) = (rows.into(), code.len() as u32);
        Rules::Exact { rows, length }
    };
    let rules = match isa.triple().architecture {
        Architecture::X86_64 => {
            let frame = x86_64::Frame::read(prologue, code, frame_size, landing)?;
            if system == OperatingSystem::Windows {
                return Some(Unwinding::Windows(windows::tables(&frame, placed)));
            }
            exact(frame.rows())
        }
        _ if system == OperatingSystem::Windows => return None,
        Architecture::Aarch64(_) => exact(aarch64::rows(
            &prologue,
            code,
            landing,
            system.is_like_darwin(),
        )),
        Architecture::Riscv64(_) => exact(riscv64::rows(&prologue, code, frame_size)),
        _ => Rules::Cranelifts(cranelifts),
    };
    let unlink_info = placed.map(|placed| placed.words(0));
    Some(Unwinding::Dwarf(Dwarf { rules, unlink_info }))
}
