//! Meanings: what a value has to be, and which terms are that by themselves.

use std::fmt;

use cranelift_codegen::ir::{
    ArgumentPurpose, GlobalValueData, Inst, InstructionData, Opcode, Value,
};
use cranelift_sjlj_runtime::abi::symbol;

use super::input::Input;
use super::term::{Setjmp, Term, is_constant, number_of};
use crate::abi::names::local;
use crate::config::ChainLocation;
use crate::inspect::text_of;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Meaning {
    /// What this value holds in the original, at the same moment of the same run.
    Value(Value),
    /// What this constant instruction of the original gives.
    Constant(Inst),
    Number(u64),
    CallSite(u64),
    Tag,
    Payload(u32),
    Chain,
    /// The address that the chain's head is a fixed distance from.
    ChainBase,
    OlderLink,
    /// The pinned register as it is, or after a landing, as it was at the call.
    Pinned,
    Resume(Setjmp),
    OwnLanding(Setjmp),
    SharedLanding,
    /// What the stub put in the buffer for a stack pointer, or else the lowest stack slot.
    Border(Setjmp),
    FramePointer,
    StackPointer,
    Personality,
    Matcher,
    Tables,
}

impl Meaning {
    /// The meaning of a value of the original.
    pub(super) fn of(input: &Input<'_>, value: Value) -> Self {
        let dfg = &input.original.dfg;
        let value = dfg.resolve_aliases(value);
        match dfg.value_def(value).inst() {
            Some(inst) if is_constant(dfg.insts[inst].opcode()) => {
                number_of(input.original, inst).map_or(Self::Constant(inst), Self::Number)
            }
            _ => Self::Value(value),
        }
    }

    /// Whether `term` has this meaning, whatever path led to it.
    pub(super) fn is_met_by(self, input: &Input<'_>, term: Term) -> bool {
        match (self, term) {
            (Self::Value(wanted), Term::Original(value)) => wanted == value,
            (Self::Number(wanted) | Self::CallSite(wanted), Term::Number(number)) => {
                wanted == number
            }
            (Self::Tag, Term::Key(0)) => !input.is_two_phase(),
            (Self::Payload(wanted), Term::Payload(word)) => wanted == word,
            (Self::Resume(wanted) | Self::Border(wanted), Term::Resume(setjmp)) => wanted == setjmp,
            (Self::OwnLanding(wanted), Term::OwnLanding(setjmp)) => wanted == setjmp,
            (Self::Chain, Term::Chain)
            | (Self::SharedLanding, Term::SharedLanding)
            | (Self::OlderLink, Term::OlderLink)
            | (Self::Pinned, Term::Pinned) => true,
            (Self::Chain, _) => {
                chain_offset(input) == Some(0) && Self::ChainBase.is_met_by(input, term)
            }
            (Self::ChainBase, Term::Pinned | Term::PinnedAt(_)) => {
                matches!(input.config.chain, ChainLocation::PinnedRegister { .. })
            }
            (Self::ChainBase, Term::Original(value)) => {
                matches!(input.config.chain, ChainLocation::VmContext { .. })
                    && input.original.special_param(ArgumentPurpose::VMContext) == Some(value)
            }
            (_, Term::Made(inst)) => self.is_made_by(input, inst),
            _ => false,
        }
    }

    fn is_made_by(self, input: &Input<'_>, inst: Inst) -> bool {
        let (original, lowered) = (&input.original.dfg, &input.lowered.dfg);
        let data = lowered.insts[inst];
        let is_function = |name| match data {
            InstructionData::FuncAddr { func_ref, .. } => input.name_of(func_ref) == Some(name),
            _ => false,
        };
        let is_data =
            |name| data.opcode() == Opcode::SymbolValue && symbol_of(input, inst) == Some(name);
        match self {
            Self::Constant(wanted) => {
                original.insts[wanted] == data
                    && original.ctrl_typevar(wanted) == lowered.ctrl_typevar(inst)
            }
            Self::Border(_) => matches!(data, InstructionData::StackAddr { stack_slot, offset, .. }
                if stack_slot.as_u32() == 0 && offset == 0.into()),
            Self::FramePointer => data.opcode() == Opcode::GetFramePointer,
            Self::StackPointer => data.opcode() == Opcode::GetStackPointer,
            Self::Personality => is_function(input.personality.unwrap_or(symbol::PERSONALITY)),
            Self::Matcher => input.config.matcher.as_deref().is_some_and(is_function),
            Self::Tables => is_data(local::TABLES),
            Self::ChainBase => match input.config.chain {
                ChainLocation::Global => is_data(symbol::GLOBAL_HEAD),
                chain => chain.is_thread_local() && is_data(local::THREAD_POINTER),
            },
            _ => false,
        }
    }
}

/// How far the chain's head is from [`Meaning::ChainBase`].
pub(super) fn chain_offset(input: &Input<'_>) -> Option<i32> {
    match input.config.chain {
        ChainLocation::VmContext { offset } | ChainLocation::PinnedRegister { offset } => {
            Some(offset)
        }
        ChainLocation::Global => Some(0),
        ChainLocation::ThreadLocal | ChainLocation::ThreadLocalByCall => input.thread_head_offset,
    }
}

/// The symbol whose address a `symbol_value` or `tls_value` gives.
pub(super) fn symbol_of<'a>(input: &Input<'a>, inst: Inst) -> Option<&'a str> {
    let InstructionData::UnaryGlobalValue { global_value, .. } = input.lowered.dfg.insts[inst]
    else {
        return None;
    };
    match &input.lowered.global_values[global_value] {
        GlobalValueData::Symbol { name, offset, .. } if offset.bits() == 0 => text_of(name),
        _ => None,
    }
}

impl fmt::Display for Meaning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Value(value) => write!(f, "the original's {value}"),
            Self::Constant(inst) => write!(f, "the constant of the original's {inst}"),
            Self::Number(number) => write!(f, "the number {number}"),
            Self::CallSite(number) => write!(f, "the call-site number {number}"),
            Self::Payload(word) => write!(f, "exn{word}"),
            Self::Tag => f.write_str("the thrown tag"),
            Self::Chain | Self::ChainBase => f.write_str("the chain's address"),
            Self::OlderLink => f.write_str("the older link of the chain"),
            Self::Pinned => f.write_str("the pinned register of the call"),
            Self::Resume(_) | Self::Border(_) => f.write_str("what the setjmp saved"),
            Self::OwnLanding(_) | Self::SharedLanding => f.write_str("the word for its landing"),
            Self::FramePointer => f.write_str("the frame pointer"),
            Self::StackPointer => f.write_str("the stack pointer"),
            Self::Personality => f.write_str("the personality routine"),
            Self::Matcher => f.write_str("the matcher"),
            Self::Tables => f.write_str("the address of the tables"),
        }
    }
}
