//! Code that takes an exception to the handler of the first clause that matches.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, BlockArg, InstBuilder, Type, Value, types};
use cranelift_sjlj_runtime::abi::{RESERVED_TAG, RUNTIME_MARK};
use smallvec::SmallVec;

use super::clauses::{Clause, MatcherContext, Test};
use super::editor::Editor;

/// Where a word of the exception is.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Source {
    Value(Value),
    /// At this offset in the function context.
    Frame(i32),
}

/// Where the payload is, a handler, and its arguments.
pub(super) type HandlerEdge = ([Source; 2], Block, SmallVec<[BlockArg; 4]>);

#[derive(Clone, Copy)]
pub(crate) struct Thrown {
    pub(crate) tag: Source,
    pub(crate) payload: [Source; 2],
}

impl Editor<'_> {
    fn read(&mut self, source: Source, ty: Type) -> Value {
        match source {
            Source::Value(value) => value,
            Source::Frame(offset) => self.load_frame(ty, offset),
        }
    }

    /// The tag and the payload.
    pub(crate) fn read_exception(&mut self, thrown: Thrown) -> [Value; 3] {
        let [first, second] = thrown.payload;
        [
            self.read(thrown.tag, types::I32),
            self.read(first, self.pointer),
            self.read(second, self.pointer),
        ]
    }

    /// Ends the current block by trying the clauses in order. `unmatched` is asked for a block only
    /// if an exception can get past them all.
    pub(crate) fn match_clauses(
        &mut self,
        clauses: &[Clause],
        thrown: Thrown,
        mut unmatched: impl FnMut(&mut Self) -> Block,
    ) {
        let mut passed = None;
        let mut unmatched = |editor: &mut Self| *passed.get_or_insert_with(|| unmatched(editor));
        let is_native = self.plan.spares_matcher
            && (clauses.first()).is_some_and(|first| !first.test.takes_all());
        if is_native {
            // The others match no tag, so where they go is known already.
            let takes_others =
                |clause: &&Clause| !matches!(clause.test, Test::Tag(..) | Test::Native);
            let others = match clauses.iter().find(takes_others) {
                Some(clause) => self.edge_to_handler(clause, thrown),
                None => unmatched(self),
            };
            self.leave_unless_native(thrown.tag, others);
        }

        let by_equality = self.plan.matcher.is_none();
        let is_plain = |clause: &Clause| by_equality && matches!(clause.test, Test::Tag(..));
        let mut groups = clauses
            .chunk_by(|a, b| is_plain(a) && is_plain(b))
            .peekable();
        while let Some(group) = groups.next() {
            if group[0].test.takes_all() || (is_native && group[0].test == Test::Native) {
                return self.enter_handler(&group[0], thrown);
            }
            let next = if groups.peek().is_some() {
                self.new_block()
            } else {
                unmatched(self)
            };
            if group[0].test == Test::Native {
                self.leave_unless_native(thrown.tag, next);
                self.enter_handler(&group[0], thrown);
                self.pos.goto_bottom(next);
                continue;
            }
            let mut cases = Vec::new();
            let mut default = next;
            for clause in group {
                let handler = self.edge_to_handler(clause, thrown);
                match &clause.test {
                    Test::Outside(allowed, _) => {
                        cases.extend(allowed.iter().map(|tag| (tag.as_u32(), next)));
                        default = handler;
                    }
                    Test::Tag(tag, _) => cases.push((tag.as_u32(), handler)),
                    Test::Native | Test::Any | Test::Cleanup => {
                        unreachable!("such a clause is a group of its own")
                    }
                }
            }
            self.branch_on_tag(cases, default, group[0].context(), thrown);
            self.pos.goto_bottom(next);
        }
    }

    /// Sends panics and foreign exceptions to `exit`, and goes on in a new block.
    pub(crate) fn leave_unless_native(&mut self, tag: Source, exit: Block) {
        let (tag, native) = (self.read(tag, types::I32), self.new_block());
        let is_reserved = (self.ins()).icmp_imm_u(IntCC::Equal, tag, i64::from(RESERVED_TAG));
        self.ins().brif(is_reserved, exit, &[], native, &[]);
        self.pos.goto_bottom(native);
    }

    fn branch_on_tag(
        &mut self,
        cases: Vec<(u32, Block)>,
        default: Block,
        context: Option<MatcherContext>,
        thrown: Thrown,
    ) {
        let Some(matcher) = &self.plan.matcher else {
            let tag = self.read(thrown.tag, types::I32);
            return self.switch(tag, cases, default);
        };
        for (wanted, target) in cases {
            let next = self.new_block();
            if self.plan.hides_owned {
                let by_equality = self.write_block(|editor| {
                    let tag = editor.read(thrown.tag, types::I32);
                    let is_equal = (editor.ins()).icmp_imm_u(IntCC::Equal, tag, i64::from(wanted));
                    editor.ins().brif(is_equal, target, &[], next, &[]);
                });
                let (second, asking) =
                    (self.read(thrown.payload[1], self.pointer), self.new_block());
                let is_owned = self.has_runtime_mark(second);
                self.ins().brif(is_owned, by_equality, &[], asking, &[]);
                self.pos.goto_bottom(asking);
            }
            let context = self.context_word(context);
            let wanted = self.constant(types::I32, wanted);
            let [tag, first, second] = self.read_exception(thrown);
            let matches = self.ask(matcher, &[context, wanted, tag, first, second], types::I8);
            self.ins().brif(matches, target, &[], next, &[]);
            self.pos.goto_bottom(next);
        }
        self.ins().jump(default, &[]);
    }

    /// Whether this second word of a payload says that the payload is the runtime's.
    pub(crate) fn has_runtime_mark(&mut self, second: Value) -> Value {
        let high_half = self.ins().ushr_imm_u(second, 32);
        (self.ins()).icmp_imm_u(IntCC::Equal, high_half, i64::from(RUNTIME_MARK))
    }

    /// The matcher's first argument.
    pub(crate) fn context_word(&mut self, context: Option<MatcherContext>) -> Value {
        let pointer = self.pointer;
        match context {
            None => self.constant(pointer, 0),
            Some(MatcherContext { value, .. })
                if self.pos.func.dfg.value_type(value) == pointer =>
            {
                value
            }
            Some(MatcherContext { value, .. }) => self.ins().uextend(pointer, value),
        }
    }

    /// A block without parameters that leads to the clause's handler.
    pub(crate) fn edge_to_handler(&mut self, clause: &Clause, thrown: Thrown) -> Block {
        if clause.args.is_empty() {
            return clause.handler;
        }
        // Each of n nested tries lists the clauses of all the outer ones.
        let edge = (thrown.payload, clause.handler, clause.args.clone());
        if let Some(&block) = self.handler_edges.get(&edge) {
            return block;
        }
        let block = self.write_block(|editor| editor.enter_handler(clause, thrown));
        self.handler_edges.insert(edge, block);
        block
    }

    fn enter_handler(&mut self, clause: &Clause, thrown: Thrown) {
        let resolve = |&arg: &BlockArg| match arg {
            BlockArg::TryCallExn(index) => {
                BlockArg::Value(self.read(thrown.payload[index as usize], self.pointer))
            }
            other => other,
        };
        let args: SmallVec<[BlockArg; 8]> = clause.args.iter().map(resolve).collect();
        self.ins().jump(clause.handler, &args);
    }
}
