//! Ways out of a scope that share one copy of each cleanup, and pass a selector down the ladder.
//!
//! That is slower than a copy for each, so it is only for where copies would multiply: exits to many places, and
//! the cleanups in the code of other cleanups. There an exception is one of the ways, and is told from the others
//! by a flag like that of a [`finally`](super::finally), so that the compiler sees when nothing can be rethrown.

use cranelift_codegen::FxHashMap;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, InstBuilder, Value, types};
use cranelift_frontend::FunctionBuilder;

use super::finally::Mark;
use super::leaving::Exit;
use super::params::{ArgKinds, FEW_VALUES, Param, params_for};
use crate::ir::zero;

/// One of the ways.
pub(super) struct Case {
    /// Absent for running off the end.
    pub(super) exit: Option<Exit>,
    /// Where its values are among the shared ones.
    positions: Vec<usize>,
    /// The blocks from which it enters the ladder.
    pub(super) entrances: Vec<Block>,
}

impl Case {
    /// `shared` is the selector and then the values.
    pub(super) fn args(&self, shared: &[Value]) -> Vec<Value> {
        self.positions.iter().map(|&at| shared[1 + at]).collect()
    }
}

#[derive(Default)]
pub(super) struct SharedExits {
    params: Vec<Param>,
    /// By their values of the selector.
    cases: Vec<Case>,
    numbers: FxHashMap<(Option<Exit>, ArgKinds), usize>,
    /// Present if an exception may be one of the ways. The flag then follows the values.
    pub(super) mark: Option<Mark>,
}

impl SharedExits {
    /// Leaves out one with many values, which all the others would have to pass too.
    pub(super) fn add(&mut self, exit: Option<Exit>, kinds: ArgKinds) {
        let key = (exit, kinds);
        if key.1.len() >= 2 * FEW_VALUES || self.numbers.contains_key(&key) {
            return;
        }
        let params = params_for(&key.1, exit == Some(Exit::UNWINDING));
        let position = |param| {
            (self.params.iter().position(|&known| known == param)).unwrap_or_else(|| {
                self.params.push(param);
                self.params.len() - 1
            })
        };
        self.numbers.insert(key, self.cases.len());
        self.cases.push(Case {
            exit,
            positions: params.into_iter().map(position).collect(),
            entrances: Vec::new(),
        });
    }

    /// The selector and the shared values with which the current block enters, if this is one of the ways.
    pub(super) fn enter(
        &mut self,
        builder: &mut FunctionBuilder,
        references: &mut EntitySet<Value>,
        way: &(Option<Exit>, ArgKinds),
        args: &[Value],
    ) -> Option<Vec<Value>> {
        let number = *self.numbers.get(way)?;
        let case = &mut self.cases[number];
        case.entrances.extend(builder.current_block());
        let mut shared = vec![builder.ins().iconst(types::I32, number as i64)];
        for (position, param) in self.params.iter().enumerate() {
            let own = case.positions.iter().position(|&own| own == position);
            let value = own.map_or_else(
                || zero(&mut builder.cursor(), param.ty),
                |index| args[index],
            );
            if param.is_reference {
                references.insert(value);
            }
            shared.push(value);
        }
        let is_throwing = way.0 == Some(Exit::UNWINDING);
        shared.extend(self.mark.map(|mark| mark.flag(builder, is_throwing)));
        Some(shared)
    }

    /// Those that have entered, with their values of the selector.
    pub(super) fn cases(&self) -> impl Iterator<Item = (u32, &Case)> {
        ((0..).zip(&self.cases)).filter(|(_, case)| !case.entrances.is_empty())
    }
}
