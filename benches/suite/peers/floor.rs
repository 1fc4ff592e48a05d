//! The hand-written try of `floor.s`, for the JIT.

use std::path::Path;

use anyhow::{Context, Result, bail};
use cranelift_codegen::binemit::Reloc;
use cranelift_module::{Module, ModuleReloc};
use cranelift_sjlj::runtime::{abi::symbol, jit::thread_head_offset};
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget};

use crate::generate::{GUARDED, LEAF, Offset, function_id};

/// Whether the assembly keeps a frame pointer, as every function that Cranelift compiles does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Floor {
    Bare,
    Framed,
}

/// Defines [`GUARDED`] as the code of the assembled `object`, next to the generated functions.
pub fn define(module: &mut dyn Module, object: &Path) -> Result<()> {
    let file = std::fs::read(object)?;
    let file = object::File::parse(&*file)?;
    let text = file
        .section_by_name(".text")
        .context("the floor has no code")?;
    let mut code = text.data()?.to_vec();
    let mut calls = Vec::new();
    for (offset, relocation) in text.relocations() {
        let RelocationTarget::Symbol(target) = relocation.target() else {
            bail!("the floor has a relocation with no symbol");
        };
        match file.symbol_by_index(target)?.name()? {
            LEAF => calls.push(ModuleReloc {
                offset: offset.try_into()?,
                kind: Reloc::X86CallPCRel4,
                name: function_id(module, LEAF)?.into(),
                addend: relocation.addend(),
            }),
            symbol::THREAD_HEAD => {
                let head = thread_head_offset().context("the chain has no fixed place")?;
                code[offset as usize..][..4].copy_from_slice(&i32::try_from(head)?.to_le_bytes());
            }
            other => bail!("the floor refers to `{other}`"),
        }
    }
    let guarded = function_id(module, GUARDED)?;
    Ok(module.define_function_bytes(guarded, Offset::STEP, &code, &calls)?)
}
