//! Sorts the calls that may throw into groups, each of which needs one walk from the landing.

use cranelift_codegen::FxHashMap;
use cranelift_codegen::ir::{
    Block, BlockArg, ExceptionTable, ExceptionTableItem, ExceptionTag, Inst, InstructionData, Value,
};

use super::machine::Machine;
use super::path::{Path, State};
use super::term::Node;
use crate::error::Fault;

/// Calls that may throw and then land, and that have the same table and the same [`State`].
pub(super) struct Throw {
    /// The first of them.
    pub(super) call: Inst,
    pub(super) table: Option<ExceptionTable>,
    pub(super) state: State,
    /// Each of them has an edge to this.
    pub(super) node: Node,
}

/// A piece of an exception table. Equal tables are equal lists of these.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Token {
    State(State),
    Context(Value),
    Clause(Option<ExceptionTag>, Block),
    Argument(BlockArg),
}

#[derive(Default)]
pub(super) struct Throws {
    /// Those that have not been followed yet.
    pub(super) pending: Vec<Throw>,
    known: FxHashMap<Vec<Token>, Node>,
    tokens: Vec<Token>,
}

impl Throws {
    /// Adds the edge that an exception out of this call of the original takes to the landing.
    pub(super) fn note_call(
        &mut self,
        machine: &mut Machine<'_>,
        path: &mut Path,
        call: Inst,
    ) -> Result<(), Fault> {
        let (input, dfg) = (machine.input, &machine.input.original.dfg);
        if let InstructionData::Call { func_ref, .. } | InstructionData::TryCall { func_ref, .. } =
            dfg.insts[call]
            && input.nothrow.contains(func_ref)
        {
            return Ok(());
        }
        let table = (dfg.insts[call].exception_table())
            .filter(|&table| dfg.exception_tables[table].all_branches().len() > 1);
        let pad = (input.protected_calls).and_then(|calls| calls.pads.get(&path.next));
        let state = State {
            call_site: pad.map(|&pad| pad.into()).or(path.state.call_site),
            ..path.state
        };
        match (path.state.is_linked || pad.is_some(), table) {
            (true, _) => {}
            (false, None) => return Ok(()),
            (false, Some(_)) if input.walks() => {
                return input.fault(path.next, "it has handlers, but the table gives it no pad");
            }
            (false, Some(_)) => {
                return input.fault(path.next, "it has handlers, but the context is not linked");
            }
        }

        self.tokens.clear();
        self.tokens.push(Token::State(state));
        for item in table.iter().flat_map(|&t| dfg.exception_tables[t].items()) {
            let (tag, edge) = match item {
                ExceptionTableItem::Tag(tag, edge) => (Some(tag), edge),
                ExceptionTableItem::Default(edge) => (None, edge),
                ExceptionTableItem::Context(value) => {
                    self.tokens.push(Token::Context(value));
                    continue;
                }
            };
            (self.tokens).push(Token::Clause(tag, edge.block(&dfg.value_lists)));
            (self.tokens).extend(edge.args(&dfg.value_lists).map(Token::Argument));
        }
        let trace = &mut machine.trace;
        trace.steps += self.tokens.len() as u64;
        let node = self.known.get(&self.tokens).copied();
        let node = node.unwrap_or_else(|| {
            let node = trace.add_node();
            self.known.insert(self.tokens.clone(), node);
            self.pending.push(Throw {
                call,
                table,
                state,
                node,
            });
            node
        });
        // A plain call does not end its node, so that walks back through a long block stay short.
        if table.is_some() {
            trace.connect(path.tip, node);
            path.tip = path.tip.shared();
        } else {
            trace.connect_midway(path.tip, node);
        }
        Ok(())
    }
}
