//! All that the proof is told. None of it is a result of the lowering's analyses.

use cranelift_codegen::entity::{EntityRef, EntitySet};
use cranelift_codegen::ir::{Block, ExceptionTag, FuncRef, Function, Inst};
use cranelift_codegen::isa::TargetIsa;

use crate::assemble::{EncodedTables, ProtectedCalls};
use crate::config::{Config, Model};
use crate::error::Fault;
use crate::facts::LayeredMap;
use crate::inspect::text_of;
use crate::tag::TagKind;
use crate::target::Arch;

pub(crate) struct Input<'a> {
    pub(crate) original: &'a Function,
    pub(crate) lowered: &'a Function,
    pub(crate) tables: Option<EncodedTables<'a>>,
    /// In the walk model, what the table of calls will say.
    pub(crate) protected_calls: Option<&'a ProtectedCalls>,
    pub(crate) isa: &'a dyn TargetIsa,
    pub(crate) config: &'a Config,
    pub(crate) tags: &'a LayeredMap<ExceptionTag, TagKind>,
    /// The original's callees that cannot throw.
    pub(crate) nothrow: &'a EntitySet<FuncRef>,
    /// The function's personality routine, if it is not the default.
    pub(crate) personality: Option<&'a str>,
    /// In a JIT, how far the thread's chain is from the thread pointer.
    pub(crate) thread_head_offset: Option<i32>,
    pub(crate) arch: Option<Arch>,
}

impl<'a> Input<'a> {
    pub(super) fn is_two_phase(&self) -> bool {
        match self.config.model {
            Model::Personality => true,
            Model::Direct | Model::Walk | Model::Abort => false,
        }
    }

    pub(super) fn walks(&self) -> bool {
        self.config.model == Model::Walk
    }

    pub(super) fn is_added_inst(&self, inst: Inst) -> bool {
        inst.index() >= self.original.dfg.num_insts()
    }

    pub(super) fn is_added_block(&self, block: Block) -> bool {
        block.index() >= self.original.dfg.num_blocks()
    }

    /// The name of a callee of the lowered function.
    pub(super) fn name_of(&self, callee: FuncRef) -> Option<&'a str> {
        text_of(&self.lowered.dfg.ext_funcs[callee].name)
    }

    /// A fault at an instruction of the lowered function.
    pub(super) fn fault<T>(&self, inst: Inst, reason: impl AsRef<str>) -> Result<T, Fault> {
        Err(Fault::at(self.lowered, inst, reason))
    }
}
