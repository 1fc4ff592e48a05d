//! A many-way branch on an `i32`.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, BlockArg, BlockCall, InstBuilder, JumpTableData, Value};
use smallvec::SmallVec;

use super::editor::Editor;

/// Up to this many cases are compared one by one. With 1, a call with 2,000 sparse tags takes 19% more code.
const MOST_COMPARISONS: usize = 3;

pub(crate) type Arguments = SmallVec<[BlockArg; 8]>;

impl Editor<'_> {
    /// Ends the current block with a branch on `value`: a binary search whose leaves are
    /// comparisons or jump tables. Of equal keys the first wins. The cursor is left nowhere useful.
    pub(crate) fn switch(&mut self, value: Value, cases: Vec<(u32, Block)>, default: Block) {
        self.switch_with(value, cases, default, &|_| Arguments::new());
    }

    /// The same, for targets that have parameters. `args` must give none for any other block.
    pub(crate) fn switch_with(
        &mut self,
        value: Value,
        mut cases: Vec<(u32, Block)>,
        default: Block,
        args: &dyn Fn(Block) -> Arguments,
    ) {
        cases.sort_by_key(|&(key, _)| key);
        cases.dedup_by_key(|&mut (key, _)| key);
        let mut work = vec![(
            self.pos.current_block().expect("the cursor is in a block"),
            &cases[..],
        )];
        while let Some((block, cases)) = work.pop() {
            self.pos.goto_bottom(block);
            match cases {
                [] => _ = self.ins().jump(default, &args(default)),
                [(key, target), rest @ ..] if cases.len() <= MOST_COMPARISONS => {
                    let next = if rest.is_empty() {
                        default
                    } else {
                        self.new_block()
                    };
                    // Cranelift lays the else edge out next, so a match falls through.
                    let differs = self
                        .ins()
                        .icmp_imm_u(IntCC::NotEqual, value, i64::from(*key));
                    self.ins()
                        .brif(differs, next, &args(next), *target, &args(*target));
                    work.extend((!rest.is_empty()).then_some((next, rest)));
                }
                [(first, _), .., (last, _)] if ((last - first) as usize) < 2 * cases.len() => {
                    self.jump_table(value, *first, *last, cases, default, args);
                }
                _ => {
                    let (low, high) = cases.split_at(cases.len() / 2);
                    let (low_block, high_block) = (self.new_block(), self.new_block());
                    let is_low =
                        self.ins()
                            .icmp_imm_u(IntCC::UnsignedLessThan, value, i64::from(high[0].0));
                    self.ins().brif(is_low, low_block, &[], high_block, &[]);
                    work.extend([(high_block, high), (low_block, low)]);
                }
            }
        }
    }

    fn jump_table(
        &mut self,
        value: Value,
        first: u32,
        last: u32,
        cases: &[(u32, Block)],
        default: Block,
        args: &dyn Fn(Block) -> Arguments,
    ) {
        let mut targets = vec![default; (last - first) as usize + 1];
        for &(key, target) in cases {
            targets[(key - first) as usize] = target;
        }
        // On aarch64 the default is reached through the table too, but only a listed target gets `bti j`.
        if !targets.contains(&default) {
            targets.push(default);
        }
        let dfg = &mut self.pos.func.dfg;
        let edges: Vec<BlockCall> = targets
            .into_iter()
            .map(|target| dfg.block_call(target, &args(target)))
            .collect();
        let default = dfg.block_call(default, &args(default));
        let table = self
            .pos
            .func
            .create_jump_table(JumpTableData::new(default, &edges));
        let index = match first {
            0 => value,
            _ => self
                .ins()
                .iadd_imm_u(value, i64::from(first.wrapping_neg())),
        };
        self.ins().br_table(index, table);
    }
}
