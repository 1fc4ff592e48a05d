//! Choosing the description for a target.

use cranelift_codegen::CompiledCode;
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::isa::unwind::{UnwindInfo, UnwindInfoKind};
use target_lexicon::OperatingSystem;

use super::guard::Guarding;
use super::prologue::Prologue;
use super::{aarch64, riscv64, windows, x86_64};
use crate::target::Arch;
use crate::unwinding::{Dwarf, Rules, Unwinding};

/// The part of a DWARF description that all functions share.
#[cfg(any(feature = "jit", feature = "object"))]
pub(crate) fn common_entry(isa: &dyn TargetIsa) -> Option<gimli::write::CommonInformationEntry> {
    match crate::target::Target::of(isa.triple()).arch {
        Some(arch) => Some(arch.common_entry()),
        None => isa.create_systemv_cie(),
    }
}

/// `code` is the function's bytes after the patches.
pub(in crate::cranelift) fn describe(
    isa: &dyn TargetIsa,
    arch: Option<Arch>,
    (compiled, code): (&CompiledCode, &[u8]),
    guarding: Option<&Guarding>,
) -> Option<Unwinding> {
    let system = isa.triple().operating_system;
    let is_windows = system == OperatingSystem::Windows;
    let info = compiled.create_unwind_info_of_kind(isa, UnwindInfoKind::SystemV);
    let Ok(Some(UnwindInfo::SystemV(info))) = info else {
        return None;
    };
    let Some(arch) = arch else {
        let rules = Rules::Cranelifts(info);
        return (!is_windows).then_some(Unwinding::Dwarf(Dwarf { rules, guard: None }));
    };
    let prologue = Prologue::read(&info, arch)?;
    let frame_size = (compiled.buffer.frame_layout()).map_or(0, |frame| frame.frame_to_fp_offset);
    let guard = guarding.and_then(|guarding| guarding.place(compiled));
    let rows = match arch {
        Arch::X86_64 => {
            let frame = x86_64::Frame::read(prologue, code, frame_size)?;
            if is_windows {
                return Some(Unwinding::Windows(windows::tables(&frame, guard)));
            }
            frame.rows()
        }
        Arch::Aarch64 => aarch64::rows(&prologue, code, system.is_like_darwin()),
        Arch::Riscv64 => riscv64::rows(&prologue, code, frame_size),
    };
    debug_assert!(rows.is_sorted_by_key(|&(offset, _)| offset));
    let (rows, length) = (rows.into(), code.len() as u32);
    Some(Unwinding::Dwarf(Dwarf {
        rules: Rules::Exact { rows, length },
        guard: guard.map(|guard| guard.words(0)),
    }))
}
