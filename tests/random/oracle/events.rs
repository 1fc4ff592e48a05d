//! Notes on what happens in a run, which have no effect on it.

use cranelift_sjlj::codegen::ir::{ArgumentPurpose, Function, Inst, Value};

use super::{Frame, HEAP, OUTSIDE_HEAD, Oracle};
use crate::generate::{memory, name_of};

/// All that decides which chain is current, wherever the chain is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ChainState {
    pinned: u128,
    heads: [u128; 2],
}

/// A frame's `try_call`s are numbered from 1 as they end. These are the latest of each kind, or 0.
#[derive(Default)]
pub(super) struct TryCalls {
    pub any: u32,
    pub caught: u32,
    caught_after_a_move: u32,
    returned_after_a_move: u32,
}

impl TryCalls {
    pub fn count(&mut self, caught: bool, objects_moved: bool) {
        self.any += 1;
        if caught {
            self.caught = self.any;
        }
        match (objects_moved, caught) {
            (true, true) => self.caught_after_a_move = self.any,
            (true, false) => self.returned_after_a_move = self.any,
            (false, _) => {}
        }
    }
}

impl Oracle<'_> {
    pub(super) fn note(&mut self, event: &str) {
        if !self.events.contains(event) {
            self.events.insert(event.to_owned());
        }
    }

    fn note_each<const N: usize>(&mut self, events: [(&str, bool); N]) {
        for (event, _) in events.into_iter().filter(|&(_, happened)| happened) {
            self.note(event);
        }
    }

    pub(super) fn note_return_after_catch(&mut self, function: &Function) {
        let signature = &function.signature;
        self.note(&format!("catch in {}", signature.call_conv));
        self.note_each([
            (
                "catch with sret",
                signature.uses_special_param(ArgumentPurpose::StructReturn),
            ),
            ("catch with many results", signature.returns.len() > 8),
            ("catch with stack arguments", signature.params.len() > 16),
        ]);
    }

    pub(super) fn note_survivors(&mut self, frame: &Frame, used: &[Value]) {
        let dfg = &frame.function.dfg;
        for value in used.iter().map(|&value| dfg.resolve_aliases(value)) {
            if frame.ages[value] < frame.try_calls.caught {
                self.note(&format!("{} survives a catch", dfg.value_type(value)));
            }
        }
    }

    pub(super) fn note_load(&mut self, frame: &Frame, address: Value) {
        if frame.get(address) >= HEAP as u128 {
            let age = frame.ages[frame.function.dfg.resolve_aliases(address)];
            self.note_each([
                (
                    "a reference moves under a try_call that throws",
                    age < frame.try_calls.caught_after_a_move,
                ),
                (
                    "a reference moves under a try_call that returns",
                    age < frame.try_calls.returned_after_a_move,
                ),
            ]);
        }
    }

    pub(super) fn chain_state(&self) -> ChainState {
        ChainState {
            pinned: self.pinned,
            heads: [memory::CHAIN as usize, OUTSIDE_HEAD].map(|head| self.load(head, 8)),
        }
    }

    /// Notes whether `inst`, which has just run, changed the chain.
    pub(super) fn watch_chain(&mut self, frame: &mut Frame, inst: Inst) {
        let state = self.chain_state();
        if std::mem::replace(&mut frame.chain, state) == state {
            return;
        }
        let opcode = frame.function.dfg.insts[inst].opcode();
        self.note(&format!("chain changed by {opcode}"));
        let catches = frame.try_calls.caught;
        let catches_last_time = frame.chain_changes.insert(inst, catches);
        self.note_each([
            (
                "chain changed in a loop with a catch",
                catches_last_time.is_some_and(|earlier| earlier < catches),
            ),
            (
                "garbage in the pinned register after a catch",
                self.pinned > self.bytes.len() as u128 && catches > 0,
            ),
        ]);
    }

    pub(super) fn note_catch(&mut self, frame: &Frame, is_own_throw: bool) {
        let is_away = frame.chain != frame.callers_chain;
        self.note_each([
            ("second catch in one frame", frame.caught.is_some()),
            ("catch on another chain", is_away && !is_own_throw),
            ("own throw on another chain", is_away && is_own_throw),
            (
                "catch on a restored chain",
                !is_away && !frame.chain_changes.is_empty(),
            ),
        ]);
    }

    fn is_inlined(&self, frame: &Frame, call: Inst) -> bool {
        self.inlined.contains(&(name_of(frame.function), call))
    }

    pub(super) fn note_tail_call(&mut self, frame: &Frame, call: Inst) {
        let has_try = !frame.function.dfg.exception_tables.is_empty();
        let has_many_results = frame.function.signature.returns.len() > 8;
        self.note_each([
            ("a tail call", true),
            ("an inlined tail call", self.is_inlined(frame, call)),
            (
                "a tail call with a try and many results",
                has_try && has_many_results,
            ),
        ]);
    }

    pub(super) fn note_throw_out_of(&mut self, frame: &Frame, call: Inst) {
        let opcode = frame.function.dfg.insts[call].opcode();
        self.note(&format!("throw out of {opcode}"));
        if self.is_inlined(frame, call) {
            self.note(&format!("throw out of an inlined {opcode}"));
        } else {
            self.left_inlined_context = false;
        }
    }
}
