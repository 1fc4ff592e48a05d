//! A function's control flow.
//!
//! Blocks form a tree of scopes, and an edge may enter a block only from within its parent's
//! subtree. So every ancestor dominates, and its values may be used. Edges between siblings make
//! irreducible loops. An edge may go back to a block that is already filled only if that block
//! checks the fuel, so every cycle does.

use std::collections::HashMap;
use std::iter::successors;

use cranelift_sjlj::codegen::cursor::{Cursor, FuncCursor};
use cranelift_sjlj::codegen::ir::condcodes::IntCC;
use cranelift_sjlj::codegen::ir::{
    Block, BlockArg, BlockCall, FuncRef, Function, InsertBuilder, InstBuilder, JumpTableData,
    StackSlot, StackSlotData, StackSlotKind, Value, types::*,
};

use super::calls::{Clause, intrinsics};
use super::chains::{Current, OwnChain};
use super::helpers::Helper;
use super::values::ACCESS;
use super::{Chain, Dialect, Dice, Kind, POINTEE, Prototype, memory};

/// What a block inherits from its ancestors.
#[derive(Clone, Default)]
pub(super) struct Scope {
    pub values: Vec<(Value, Kind)>,
    /// The latest exception table, which later calls may share as calls in one `try` do.
    pub clauses: Vec<Clause>,
    /// The payload of the exception being handled.
    pub payload: Option<[Value; 2]>,
    /// Its tag, if the handler read that first thing.
    pub tag: Option<Value>,
    pub chain: Current,
}

struct Node {
    block: Block,
    parent: Option<usize>,
    params: Vec<Kind>,
    checks_fuel: bool,
    /// Its first two parameters are `exn0` and `exn1` on the edge that made it.
    takes_payload: bool,
    /// It starts by reading the caught tag, so only exceptions may enter it.
    reads_tag: bool,
    chain: Current,
    /// The scope at its terminator, once it is filled.
    scope: Option<Scope>,
}

#[derive(Clone)]
pub(super) struct Edge {
    node: usize,
    args: Vec<BlockArg>,
}

/// A function under construction.
pub(super) struct Body<'a, 'bytes> {
    pub dice: &'a mut Dice<'bytes>,
    pub dialect: &'a Dialect,
    /// The program's functions, then the intrinsics.
    pub callees: Vec<Prototype>,
    pub imports: Vec<Option<FuncRef>>,
    pub helpers: HashMap<Helper, FuncRef>,
    /// This function's index in `callees`.
    pub index: usize,
    pub cursor: FuncCursor<'a>,
    pub scope: Scope,
    pub slots: Vec<StackSlot>,
    pub references: Vec<Value>,
    pub own_chain: Option<OwnChain>,
    pub is_on_shadow_stack: bool,
    nodes: Vec<Node>,
    unfilled: Vec<usize>,
    current: usize,
    /// How many more blocks may branch.
    budget: usize,
}

impl<'a> Body<'a, '_> {
    /// The function, and those of its values that are references.
    pub fn generate(
        dice: &mut Dice,
        dialect: &Dialect,
        prototypes: &[Prototype],
        index: usize,
    ) -> (Function, Vec<Value>) {
        let prototype = &prototypes[index];
        let mut function = prototype.empty_function();
        let callees = [prototypes, &intrinsics(dialect)].concat();
        // The lowering changes its methods in very large functions.
        let budget = match dice.one_in(150) {
            true => dice.within(100..=500),
            false => dice.count(7, 24) + 1,
        };
        let mut body = Body {
            budget,
            dice,
            dialect,
            imports: vec![None; callees.len()],
            helpers: HashMap::new(),
            callees,
            index,
            cursor: FuncCursor::new(&mut function),
            scope: Scope::default(),
            slots: Vec::new(),
            references: Vec::new(),
            own_chain: None,
            is_on_shadow_stack: false,
            nodes: Vec::new(),
            unfilled: Vec::new(),
            current: 0,
        };
        body.add_node(None, prototype.params.clone());
        body.nodes[0].checks_fuel = prototype.is_recursive;
        while let Some(last) = body.unfilled.len().checked_sub(1) {
            // Mostly depth first, which makes long runs of calls with their handlers still open.
            let skip = body.dice.count(0, last);
            body.current = body.unfilled.remove(last - skip);
            body.fill();
        }
        let references = body.references;
        (function, references)
    }

    pub fn ins(&mut self) -> InsertBuilder<'_, &mut FuncCursor<'a>> {
        self.cursor.ins()
    }

    pub fn prototype(&self) -> &Prototype {
        &self.callees[self.index]
    }

    /// Whether an exception may leave the function from here.
    pub fn may_throw(&self) -> bool {
        self.prototype().may_throw && self.scope.chain == Current::Callers
    }

    fn add_node(&mut self, parent: Option<usize>, params: Vec<Kind>) -> usize {
        let block = self.add_block(parent.is_some());
        for kind in &params {
            self.cursor.func.dfg.append_block_param(block, kind.ty());
        }
        self.unfilled.push(self.nodes.len());
        self.nodes.push(Node {
            block,
            parent,
            params,
            checks_fuel: self.dice.one_in(4),
            takes_payload: false,
            reads_tag: false,
            chain: self.scope.chain,
            scope: None,
        });
        self.nodes.len() - 1
    }

    fn add_block(&mut self, may_be_cold: bool) -> Block {
        let block = self.cursor.func.dfg.make_block();
        self.cursor.func.layout.append_block(block);
        if may_be_cold && self.dice.one_in(10) {
            self.cursor.func.layout.set_cold(block);
        }
        block
    }

    fn fill(&mut self) {
        let node = &self.nodes[self.current];
        let inherited = node.parent.and_then(|p| self.nodes[p].scope.clone());
        let params = self.cursor.func.dfg.block_params(node.block).to_vec();
        self.scope = inherited.unwrap_or_default();
        self.scope.chain = node.chain;
        let Node {
            block,
            checks_fuel,
            takes_payload,
            reads_tag,
            ..
        } = *node;
        for (&param, kind) in params.iter().zip(node.params.clone()) {
            self.bind(param, kind);
        }
        self.cursor.goto_bottom(block);
        self.nodes[self.current].scope = Some(Scope::default());

        if self.current == 0 {
            self.prologue();
        }
        if takes_payload {
            self.scope.payload = Some([params[0], params[1]]);
            self.scope.tag = reads_tag.then(|| self.read_caught_tag());
            if self.dialect.features.shadow_stack && !self.dice.one_in(3) {
                self.observe_shadow_stack();
            }
        }
        if checks_fuel {
            let memory = self.value(Kind::Memory);
            let fuel = self.ins().load(I64, ACCESS, memory, memory::FUEL);
            let fuel = self.ins().iadd_imm_s(fuel, -1);
            self.ins().store(ACCESS, fuel, memory, memory::FUEL);
            let is_spent = self.ins().icmp_imm_s(IntCC::SignedLessThan, fuel, 0);
            self.side_exit(is_spent, Self::ret);
        }
        for _ in 0..self.dice.within(0..=4) {
            self.statement();
        }
        self.feature_statements();
        self.terminator();
        self.nodes[self.current].scope = Some(std::mem::take(&mut self.scope));
    }

    fn prologue(&mut self) {
        if self.index == 0 {
            // Every later choice of path depends on the input.
            self.observe(&[self.scope.values[1].0]);
        }
        for _ in 0..self.dice.within(0..=2) {
            let align_shift = self.dice.pick(&[3, 4]);
            let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, POINTEE, align_shift);
            let slot = self.cursor.func.create_sized_stack_slot(slot);
            let address = self.ins().stack_addr(I64, slot, 0);
            for offset in (0..POINTEE as i32).step_by(8) {
                let word = self.word();
                self.ins().store(ACCESS, word, address, offset);
            }
            self.slots.push(slot);
        }
        let features = self.dialect.features;
        if features.changes_chain {
            if !self.dice.one_in(3) {
                self.create_own_chain();
            }
        } else if self.dialect.chain == Chain::PinnedRegister && self.dice.one_in(2) {
            let memory = self.ins().get_pinned_reg(I64);
            self.bind(memory, Kind::Memory);
        }
        if features.shadow_stack && !self.dice.one_in(4) {
            self.push_shadow();
        }
    }

    /// Uses the dialect's features, mostly just before a protected call.
    fn feature_statements(&mut self) {
        let features = self.dialect.features;
        if features.collects && self.dice.one_in(2) {
            self.use_heap();
        }
        if features.shadow_stack && self.dice.one_in(6) {
            self.observe_shadow_stack();
        }
        while self.own_chain.is_some() && self.dice.one_in(2) {
            match self.dice.below(4) {
                0 => self.observe_chain(),
                1 => self.statement(),
                _ => self.change_chain(),
            }
        }
        if self.own_chain.is_some() && self.dice.one_in(4) {
            self.change_chain();
        }
    }

    fn statement(&mut self) {
        match self.dice.below(16) {
            0..=3 => self.observe_some(),
            4..=7 => self.compute(),
            8..=9 => self.store(),
            10..=11 => self.call(),
            12 => self.crowd_registers(),
            13 => self.observe_caught_tag(),
            // The entry stays for its calls.
            _ if self.index == 0 => self.call(),
            _ => {
                let [a, b] = [(); 2].map(|()| self.condition());
                let condition = self.ins().band(a, b);
                self.side_exit(condition, Self::exit);
            }
        }
    }

    /// Leaves the function by `exit` if `condition` holds, and otherwise carries on.
    fn side_exit(&mut self, condition: Value, exit: fn(&mut Self)) {
        let [leave, stay] = [true; 2].map(|cold| self.add_block(cold));
        self.ins().brif(condition, leave, [], stay, []);
        self.cursor.goto_bottom(leave);
        let (in_scope, chain) = (self.scope.values.len(), self.scope.chain);
        exit(self);
        self.scope.values.truncate(in_scope);
        self.scope.chain = chain;
        self.cursor.goto_bottom(stay);
    }

    fn exit(&mut self) {
        self.restore_chain();
        match self.dice.below(4) {
            2 | 3 if self.prototype().can_tail_call() => self.tail_call(),
            1 | 2 if self.prototype().may_throw => self.throw(),
            _ => self.ret(),
        }
    }

    pub fn ret(&mut self) {
        self.restore_chain();
        self.observe_some();
        self.pop_shadow();
        let results = self.prototype().signature.returns.clone();
        let results = Vec::from_iter(results.iter().map(|r| self.value(Kind::Data(r.value_type))));
        self.ins().return_(&results);
    }

    fn terminator(&mut self) {
        if self.budget == 0 {
            return match self.existing_target(&[]).filter(|_| self.dice.one_in(2)) {
                Some(node) => {
                    let edge = self.edge_to(node, &[]);
                    self.jump(&edge)
                }
                None => self.exit(),
            };
        }
        self.budget -= 1;
        if self.dice.one_in(30) {
            // Nothing has to reach this one.
            self.add_node(Some(self.current), Vec::new());
        }
        match self.dice.below(12) {
            0..=7 => self.try_call(),
            8..=9 => {
                let condition = self.condition();
                let [yes, no] = [(); 2].map(|()| self.edge(&[]));
                let (yes_block, no_block) = (self.block_of(&yes), self.block_of(&no));
                self.ins()
                    .brif(condition, yes_block, &yes.args, no_block, &no.args);
            }
            10 => {
                let bits = self.unpredictable_word();
                let bits = self.ins().band_imm_u(bits, 3);
                let index = self.ins().ireduce(I32, bits);
                let mut targets = Vec::new();
                for _ in 0..self.dice.within(1..=5) {
                    let edge = self.edge(&[]);
                    targets.push(self.block_call(&edge));
                }
                let table = JumpTableData::new(targets[0], &targets[1..]);
                let table = self.cursor.func.create_jump_table(table);
                self.ins().br_table(index, table);
            }
            _ => {
                let edge = self.edge(&[]);
                self.jump(&edge);
            }
        }
    }

    fn jump(&mut self, edge: &Edge) {
        let block = self.block_of(edge);
        self.ins().jump(block, &edge.args);
    }

    fn block_of(&self, edge: &Edge) -> Block {
        self.nodes[edge.node].block
    }

    pub fn block_call(&mut self, edge: &Edge) -> BlockCall {
        let block = self.block_of(edge);
        self.cursor.func.dfg.block_call(block, &edge.args)
    }

    fn ancestors(&self) -> Vec<usize> {
        successors(Some(self.current), |&node| self.nodes[node].parent).collect()
    }

    fn is_open(&self, node: usize) -> bool {
        let node = &self.nodes[node];
        (node.scope.is_none() || node.checks_fuel) && node.chain == self.scope.chain
    }

    /// Whether an edge that an ancestor made may be made again from here.
    pub fn may_repeat(&self, edge: &Edge) -> bool {
        self.is_open(edge.node)
    }

    fn existing_target(&mut self, offered: &[(BlockArg, Kind)]) -> Option<usize> {
        let ancestors = self.ancestors();
        let is_exceptional = matches!(offered, [(BlockArg::TryCallExn(_), _), ..]);
        let in_reach = |node: &Node| {
            node.parent.is_some_and(|p| ancestors.contains(&p))
                && (is_exceptional || !node.reads_tag)
        };
        let targets =
            (0..self.nodes.len()).filter(|&n| self.is_open(n) && in_reach(&self.nodes[n]));
        let targets = Vec::from_iter(targets);
        self.dice.pick_any(targets)
    }

    /// An edge to an old or a new block, which may pass the `offered` results or payload.
    pub fn edge(&mut self, offered: &[(BlockArg, Kind)]) -> Edge {
        if let Some(node) = self
            .existing_target(offered)
            .filter(|_| self.dice.one_in(3))
        {
            return self.edge_to(node, offered);
        }
        let ancestors = self.ancestors();
        let parent = ancestors[self.dice.count(0, ancestors.len() - 1)];
        let offered = if self.dice.one_in(4) { &[] } else { offered };
        let (mut args, mut params): (Vec<_>, Vec<_>) = offered.iter().copied().unzip();
        for _ in 0..self.dice.count(2, 12) {
            let kind = self.any_kind();
            args.push(self.value(kind).into());
            params.push(kind);
        }
        let node = self.add_node(Some(parent), params);
        if matches!(args[..], [BlockArg::TryCallExn(_), ..]) {
            self.nodes[node].takes_payload = true;
            self.nodes[node].reads_tag = self.dialect.features.inlines && !self.dice.one_in(3);
        }
        Edge { node, args }
    }

    fn edge_to(&mut self, node: usize, offered: &[(BlockArg, Kind)]) -> Edge {
        let mut args = Vec::new();
        for kind in self.nodes[node].params.clone() {
            let fitting = offered.iter().filter(|offer| offer.1 == kind);
            args.push(match self.dice.pick_any(fitting) {
                Some(&(arg, _)) if !self.dice.one_in(3) => arg,
                _ => self.value(kind).into(),
            });
        }
        Edge { node, args }
    }
}
