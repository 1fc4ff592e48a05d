//! Real output of the lowering, with the means to find things in it and to damage it.

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::entity::{EntityRef, EntitySet};
use cranelift_codegen::ir::{
    Block, ExceptionTag, Function, Inst, InstBuilder, InstructionData, Opcode, StackSlot, Value,
};
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_codegen::{Context, verify_function};

use crate::analysis::changes_chain;
use crate::assemble::ProtectedCalls;
use crate::check::frame::Frame;
use crate::check::term::{Cell, number_of};
use crate::check::{Input, prove, structure};
use crate::facts::LayeredMap;
use crate::inspect::{insts, text_of};
use crate::ir::Additions;
use crate::report::Report;
use crate::target::Arch;
use crate::{Compiler, Config, Model, PartKind, RelocationTarget, TagKind};

pub(super) const MODELS: [Model; 2] = [Model::Direct, Model::Personality];

/// How to lower. In every specimen `tag9` is a cleanup, `tag8` a filter that allows `tag1` and
/// `tag2`, `tag7` has type info, and `tag60` takes native exceptions.
#[derive(Clone, Default)]
pub(super) struct Options {
    pub(super) config: Config,
    pub(super) has_pinned_register: bool,
    pub(super) personality: Option<&'static str>,
}

impl Options {
    pub(super) fn of(model: Model) -> Self {
        Self {
            config: Config::default().model(model),
            ..Self::default()
        }
    }

    pub(super) fn with_matcher(mut self) -> Self {
        self.config = self.config.matcher("matcher").spare_matcher(false);
        self
    }

    pub(super) fn with_spared_matcher(mut self) -> Self {
        self.config = self.config.matcher("matcher");
        self
    }

    pub(super) fn with_pinned_register(mut self) -> Self {
        self.has_pinned_register = true;
        self
    }
}

#[derive(Clone)]
pub(super) struct Specimen {
    original: Function,
    pub(super) func: Function,
    pub(super) tables: Vec<u8>,
    pub(super) type_infos: Vec<(u32, String)>,
    pub(super) protected_calls: Option<ProtectedCalls>,
    pub(super) frame: Frame,
    options: Options,
    isa: OwnedTargetIsa,
    tags: LayeredMap<ExceptionTag, TagKind>,
}

impl Specimen {
    /// The function must use no intrinsic, so that optimising it gives the lowering's input.
    pub(super) fn new(text: &str, options: Options) -> Self {
        let mut flags = settings::builder();
        // The tests run the checks themselves.
        flags.set("enable_verifier", "false").unwrap();
        if options.has_pinned_register {
            flags.enable("enable_pinned_reg").unwrap();
        }
        let isa = cranelift_native::builder().unwrap();
        let isa = isa.finish(settings::Flags::new(flags)).unwrap();
        let func = cranelift_reader::parse_functions(text).unwrap().remove(0);

        let tag = ExceptionTag::from_u32;
        let tags = [
            (tag(9), TagKind::Cleanup),
            (tag(8), TagKind::Filter(vec![tag(1), tag(2)])),
            (tag(60), TagKind::Native),
            (tag(7), TagKind::TypeInfo("seven".into())),
        ];
        let mut compiler = Compiler::new(&*isa, options.config.clone()).unwrap();
        (tags.into_iter()).for_each(|(tag, kind)| compiler.describe_tag(tag, kind));
        if let Some(routine) = options.personality {
            compiler.set_personality("f", routine);
        }

        let [mut original, mut lowered, mut compiled] =
            [(); 3].map(|()| Context::for_function(func.clone()));
        (original.optimize(&*isa, &mut ControlPlane::default())).unwrap();
        // Only as far as the proof, which comes before blocks are joined.
        (lowered.optimize(&*isa, &mut ControlPlane::default())).unwrap();
        let (env, mut additions) = (compiler.env().about(&func), Additions::default());
        additions.changes_chain = changes_chain(&func, env);
        let model = crate::model::select(options.config.model);
        let (routine, report) = (options.personality, &mut Report::new("f", false));
        crate::lower::run(&mut lowered, env, model, &mut additions, routine, report).unwrap();
        let two_phase = options.config.model == Model::Personality;
        let (mut tables, mut type_infos) = (Vec::new(), Vec::new());
        if two_phase {
            let compiled = compiler.compile(&mut compiled).unwrap();
            let mut parts = compiled.parts.into_iter();
            let part = parts.find(|part| part.kind == PartKind::Tables).unwrap();
            tables = part.bytes;
            for relocation in part.relocations {
                if let RelocationTarget::Import(index) = relocation.target {
                    type_infos.push((relocation.offset, compiled.imports[index].name.clone()));
                }
            }
        }
        Self {
            original: original.func,
            frame: Frame {
                slot: crate::ir::Frame::find(&lowered.func).unwrap(),
                model: options.config.model,
            },
            func: lowered.func,
            tables,
            type_infos,
            protected_calls: additions.protected_calls,
            options,
            isa,
            tags: compiler.facts.tags,
        }
    }

    /// The proof's steps, or its complaint.
    pub(super) fn prove(&self) -> Result<u64, String> {
        let type_infos = self.type_infos.iter().map(|(at, name)| (*at, &**name));
        let input = Input {
            original: &self.original,
            lowered: &self.func,
            tables: (self.frame.is_two_phase())
                .then(|| (self.tables.clone(), type_infos.collect())),
            protected_calls: self.protected_calls.as_ref(),
            isa: &*self.isa,
            config: &self.options.config,
            tags: &self.tags,
            nothrow: &EntitySet::new(),
            personality: self.options.personality,
            thread_head_offset: None,
            arch: Some(match self.isa.name() {
                "x64" => Arch::X86_64,
                "aarch64" => Arch::Aarch64,
                _ => Arch::Riscv64,
            }),
        };
        prove(&input).map_err(|fault| fault.reason)
    }

    /// The complaint of the structural check or of Cranelift's verifier.
    pub(super) fn check_without_proof(&self) -> Result<(), String> {
        structure(&self.func).map_err(|fault| fault.reason)?;
        let isa = crate::cranelift::with_flags(&*self.isa, &[("preserve_frame_pointers", "true")]);
        verify_function(&self.func, &*isa.unwrap()).map_err(|errors| errors.to_string())
    }

    /// The instructions that satisfy `wanted`, in the order of the layout.
    pub(super) fn find(&self, wanted: impl Fn(Inst) -> bool) -> Vec<Inst> {
        insts(&self.func).filter(|&inst| wanted(inst)).collect()
    }

    pub(super) fn opcode(&self, inst: Inst) -> Opcode {
        self.func.dfg.insts[inst].opcode()
    }

    pub(super) fn added(&self, opcode: Opcode) -> Vec<Inst> {
        let first_added = self.original.dfg.num_insts();
        self.find(|inst| inst.index() >= first_added && self.opcode(inst) == opcode)
    }

    /// The calls of functions whose names start like this.
    pub(super) fn calls(&self, name: &str) -> Vec<Inst> {
        self.find(|inst| match self.func.dfg.insts[inst] {
            InstructionData::Call { func_ref, .. } => {
                text_of(&self.func.dfg.ext_funcs[func_ref].name)
                    .is_some_and(|n| n.starts_with(name))
            }
            _ => false,
        })
    }

    /// The slot that a load or a store reaches, and the offset in it.
    fn place(&self, access: Inst) -> Option<(StackSlot, u32)> {
        let dfg = &self.func.dfg;
        let address = dfg.value_def(*dfg.inst_args(access).last()?).inst()?;
        let offset = dfg.insts[access].load_store_offset()?;
        Some((dfg.insts[address].stack_slot()?, offset as u32))
    }

    /// The added loads or stores of a field of the context.
    pub(super) fn accesses(&self, opcode: Opcode, cell: Cell) -> Vec<Inst> {
        let mut found = self.added(opcode);
        found.retain(|&inst| self.place(inst) == Some((cell.slot, cell.offset)));
        found
    }

    /// The loads or stores of spill slots.
    pub(super) fn spills(&self, opcode: Opcode) -> Vec<Inst> {
        let mut found = self.added(opcode);
        found.retain(|&inst| (self.place(inst)).is_some_and(|(slot, _)| slot != self.frame.slot));
        found
    }

    /// The one added store of this value.
    pub(super) fn store_of(&self, value: u32) -> Inst {
        let mut found = self.added(Opcode::Store);
        found.retain(|&inst| self.func.dfg.inst_args(inst)[0] == Value::from_u32(value));
        assert_eq!(found.len(), 1, "stores of v{value}");
        found[0]
    }

    pub(super) fn offset(&self, access: Inst) -> u32 {
        self.place(access).unwrap().1
    }

    pub(super) fn set_offset(&mut self, access: Inst, to: u32) {
        match &mut self.func.dfg.insts[access] {
            InstructionData::Load { offset, .. } | InstructionData::Store { offset, .. } => {
                *offset = (to as i32).into()
            }
            _ => panic!("{access} has no offset"),
        }
    }

    /// The instruction that defines an operand.
    pub(super) fn source(&self, inst: Inst, operand: usize) -> Inst {
        let dfg = &self.func.dfg;
        dfg.value_def(dfg.inst_args(inst)[operand]).unwrap_inst()
    }

    pub(super) fn number(&self, inst: Inst, operand: usize) -> u64 {
        number_of(&self.func, self.source(inst, operand)).unwrap()
    }

    /// Changes an operand that is a constant of this instruction's own.
    pub(super) fn set_number(&mut self, inst: Inst, operand: usize, number: u64) {
        let constant = self.source(inst, operand);
        let ty = self.func.dfg.ctrl_typevar(constant);
        let bits = number & (u64::MAX >> (64 - ty.bits()));
        self.func.replace(constant).iconst(ty, bits.cast_signed());
    }

    pub(super) fn remove(&mut self, inst: Inst) {
        self.func.layout.remove_inst(inst);
    }

    pub(super) fn move_before(&mut self, insts: &[Inst], before: Inst) {
        for &inst in insts {
            self.remove(inst);
            self.func.layout.insert_inst(inst, before);
        }
    }

    pub(super) fn body(&self, block: u32) -> Vec<Inst> {
        let insts = self.func.layout.block_insts(Block::from_u32(block));
        insts.collect()
    }
}
