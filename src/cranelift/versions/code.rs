//! Reading compiled code, whose types changed in 0.137 and 0.139.

use cranelift_codegen::binemit::CodeOffset;
use cranelift_codegen::ir::ExternalName;
use cranelift_codegen::{CompiledCode, MachDebugTagPos};

/// Where the debug tags of a call stand.
pub(crate) const AFTER_CALL: MachDebugTagPos = cfg_select! {
    cranelift_since = "0.139" => { MachDebugTagPos::PostCall }
    _ => { MachDebugTagPos::Post }
};

/// What a relocation refers to.
pub(crate) enum Referent<'a> {
    Name(&'a ExternalName),
    /// A place in the same function.
    Offset(CodeOffset),
}

#[cfg(not(cranelift_since = "0.137"))]
mod spelling {
    use cranelift_codegen::FinalizedRelocTarget;
    use cranelift_codegen::ir::SourceLoc;

    use super::{CompiledCode, Referent};

    pub(crate) fn alignment(code: &CompiledCode) -> u32 {
        code.buffer.alignment
    }

    pub(crate) fn absolute(loc: SourceLoc) -> SourceLoc {
        loc
    }

    pub(crate) fn referent(target: &FinalizedRelocTarget) -> Referent<'_> {
        match target {
            FinalizedRelocTarget::ExternalName(name) => Referent::Name(name),
            FinalizedRelocTarget::Func(offset) => Referent::Offset(*offset),
        }
    }

    pub(crate) fn default_handler(
        handler: &cranelift_codegen::FinalizedMachExceptionHandler,
    ) -> Option<super::CodeOffset> {
        match handler {
            cranelift_codegen::FinalizedMachExceptionHandler::Default(offset) => Some(*offset),
            _ => None,
        }
    }
}

#[cfg(cranelift_since = "0.137")]
mod spelling {
    use cranelift_codegen::RelocTarget;
    use cranelift_codegen::ir::{MaybeRelSourceLoc, SourceLoc};

    use super::{CompiledCode, Referent};

    pub(crate) fn alignment(code: &CompiledCode) -> u32 {
        code.buffer.min_alignment
    }

    /// `Context::compile` has made each one so.
    pub(crate) fn absolute(loc: MaybeRelSourceLoc) -> SourceLoc {
        loc.as_abs()
    }

    pub(crate) fn referent(target: &RelocTarget) -> Referent<'_> {
        match target {
            RelocTarget::ExternalName(name) => Referent::Name(name),
            RelocTarget::Label(label) => Referent::Offset(label.as_offset()),
        }
    }

    pub(crate) fn default_handler(
        handler: &cranelift_codegen::MachExceptionHandler,
    ) -> Option<super::CodeOffset> {
        match handler {
            cranelift_codegen::MachExceptionHandler::Default(label) => Some(label.as_offset()),
            _ => None,
        }
    }
}

pub(crate) use spelling::*;
