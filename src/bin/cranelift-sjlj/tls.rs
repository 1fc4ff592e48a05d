//! Why a file's thread-local data does not compile. Cranelift's own account names neither the
//! setting nor the cure.

use anyhow::anyhow;
use cranelift_sjlj::codegen::ir::Opcode;
use target_lexicon::{Architecture, BinaryFormat};

use cranelift_sjlj::object_flags;

use crate::program::Program;

/// Replaces `error` if the file has a `tls_value` that its settings rule out. Nothing is refused
/// beforehand, since an instruction that the optimiser removes does no harm.
pub fn explain(program: &Program, error: anyhow::Error) -> anyhow::Error {
    let line = program.functions.iter().find_map(|definition| {
        let func = &definition.func;
        let blocks = func.layout.blocks();
        let mut insts = blocks.flat_map(|block| func.layout.block_insts(block));
        let inst = insts.find(|&inst| func.dfg.insts[inst].opcode() == Opcode::TlsValue)?;
        Some(definition.line_of(inst))
    });
    let Some(line) = line else { return error };

    let (path, triple) = (&program.path, program.isa.triple());
    let (found, [(_, wanted), _]) = (
        program.isa.flags().tls_model().to_string(),
        object_flags(triple),
    );
    if triple.binary_format == BinaryFormat::Coff && triple.architecture != Architecture::X86_64 {
        anyhow!("{path}:{line}: Cranelift has no thread-local data on {triple}")
    } else if found != wanted {
        anyhow!(
            "{path}:{line}: `tls_value` on {triple} needs `tls_model={wanted}`, \
             but the file sets `tls_model={found}`"
        )
    } else {
        error
    }
}
