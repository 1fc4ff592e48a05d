//! Leaving statements, through each `finally` on the way.
//!
//! A `finally` has an *entrance* for each place that control is going to. When its code begins,
//! all are known, and each passes its number and its values to the one copy of that code:
//!
//! ```text
//! returning(v):     jump code(0, v, 0, 0, 0)
//! throwing(t,x,y):  jump code(1, 0, t, x, y)
//! code(selector, v, t, x, y):
//!     ...
//!     selector == 0 ? return v : throw t, x, y
//! ```
//!
//! Each `finally` has parameters of its own, so a `return` that is begun and abandoned inside
//! one cannot disturb the `return` that is waiting for it.

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::immediates::Ieee16;
use cranelift_codegen::ir::{Block, BlockArg, InstBuilder, Type, Value, types};
use cranelift_frontend::FunctionBuilder;

use super::statement::{PartId, Try};
use super::{Result, ScopeError, Scopes, create_block_with, enter, open_block};
use crate::ir::NEVER_REACHED;

/// A target for `break`, `continue` or `goto`: a block, and the statements that it is inside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label {
    block: Block,
    depth: usize,
    inside: Option<PartId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Destination {
    Block(Block),
    Return,
    Rethrow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Exit {
    pub(super) to: Destination,
    /// How many statements stay open.
    pub(super) depth: usize,
}

/// A `finally` whose code has not begun.
#[derive(Debug)]
pub(super) struct Finally {
    /// Takes the payload of an exception that is passing through.
    pub(super) handler: Block,
    entrances: Vec<(Exit, Block)>,
}

/// Where control goes after a `finally`.
#[derive(Debug)]
pub(super) struct Resumption {
    /// An index into `exits`.
    selector: Value,
    exits: Vec<(Exit, Vec<Value>)>,
}

impl Scopes {
    /// Names `block` as a target for [`jump`](Self::jump), inside the statements that are open
    /// now. Do not seal it while a statement that jumps to it is open.
    pub fn label(&self, block: Block) -> Label {
        Label {
            block,
            depth: self.open.len(),
            inside: self.open.last().map(Try::part_id),
        }
    }

    /// Jumps to `label`, after running each `finally` between here and there.
    pub fn jump(&mut self, builder: &mut FunctionBuilder, label: Label, args: &[Value]) -> Result {
        open_block(builder)?;
        let Label {
            block,
            depth,
            inside,
        } = label;
        if self.open.iter().take(depth).next_back().map(Try::part_id) != inside {
            return Err(ScopeError::LabelOutOfScope(block));
        }
        self.leave(
            builder,
            Exit {
                to: Destination::Block(block),
                depth,
            },
            args,
        );
        Ok(())
    }

    /// Returns `values`, after running each `finally` that is open.
    pub fn return_(&mut self, builder: &mut FunctionBuilder, values: &[Value]) -> Result {
        open_block(builder)?;
        self.leave(
            builder,
            Exit {
                to: Destination::Return,
                depth: 0,
            },
            values,
        );
        Ok(())
    }

    /// Goes to the first `finally` on the way out, or with none, to the destination.
    pub(super) fn leave(&mut self, builder: &mut FunctionBuilder, exit: Exit, args: &[Value]) {
        let mut left = self.open[exit.depth..].iter_mut().rev();
        match (
            left.find_map(|statement| statement.finally.as_mut()),
            exit.to,
        ) {
            (Some(finally), _) => {
                let entrance = finally.entrance(builder, exit, args);
                for (&arg, &param) in args.iter().zip(builder.block_params(entrance)) {
                    if self.references.contains(arg) {
                        self.references.insert(param);
                    }
                }
                jump(builder, entrance, args);
            }
            (None, Destination::Block(block)) => jump(builder, block, args),
            (None, Destination::Return) => _ = builder.ins().return_(args),
            (None, Destination::Rethrow) => self.emit_throw(builder, args),
        }
    }

    /// The end of a `finally`, whose statement is already closed.
    pub(super) fn resume(&mut self, builder: &mut FunctionBuilder, resumption: Resumption) {
        let Resumption { selector, exits } = resumption;
        for (number, (exit, args)) in exits.iter().enumerate() {
            if number + 1 == exits.len() {
                return self.leave(builder, *exit, args);
            }
            let (chosen, others) = (builder.create_block(), builder.create_block());
            let number = builder.ins().iconst(types::I32, number as i64);
            let is_chosen = builder.ins().icmp(IntCC::Equal, selector, number);
            builder.ins().brif(is_chosen, chosen, &[], others, &[]);
            enter(builder, chosen);
            self.leave(builder, *exit, args);
            enter(builder, others);
        }
        // Nothing enters this `finally`.
        builder.ins().trap(NEVER_REACHED);
    }
}

impl Finally {
    pub(super) fn new(handler: Block) -> Self {
        Self {
            handler,
            entrances: Vec::new(),
        }
    }

    fn entrance(&mut self, builder: &mut FunctionBuilder, exit: Exit, args: &[Value]) -> Block {
        if let Some(&(_, block)) = self.entrances.iter().find(|(known, _)| *known == exit) {
            return block;
        }
        let block = create_block_with(builder, &types_of(builder, args));
        if exit.to == Destination::Rethrow {
            builder.set_cold_block(block);
        }
        self.entrances.push((exit, block));
        block
    }

    /// Joins the entrances, and leaves the builder where the code goes.
    pub(super) fn begin(
        self,
        builder: &mut FunctionBuilder,
        references: &mut EntitySet<Value>,
    ) -> Resumption {
        let code = builder.create_block();
        let selector = builder.append_block_param(code, types::I32);
        let mut exits = Vec::new();
        for &(exit, entrance) in &self.entrances {
            let mut waiting = Vec::new();
            for arriving in builder.block_params(entrance).to_vec() {
                let param = builder.append_block_param(code, builder.func.dfg.value_type(arriving));
                if references.contains(arriving) {
                    builder.declare_value_needs_stack_map(param);
                    references.insert(param);
                }
                waiting.push(param);
            }
            exits.push((exit, waiting));
        }

        for (number, &(_, entrance)) in self.entrances.iter().enumerate() {
            let arriving = enter(builder, entrance);
            let mut args = vec![builder.ins().iconst(types::I32, number as i64)];
            for (other, (_, waiting)) in exits.iter().enumerate() {
                if other == number {
                    args.extend(&arriving);
                } else {
                    args.extend(
                        types_of(builder, waiting)
                            .iter()
                            .map(|&ty| zero(builder, ty)),
                    );
                }
            }
            jump(builder, code, &args);
        }
        enter(builder, code);
        Resumption { selector, exits }
    }
}

fn jump(builder: &mut FunctionBuilder, block: Block, args: &[Value]) {
    let args: Vec<_> = args.iter().copied().map(BlockArg::Value).collect();
    builder.ins().jump(block, &args);
}

fn types_of(builder: &FunctionBuilder, values: &[Value]) -> Vec<Type> {
    values
        .iter()
        .map(|&value| builder.func.dfg.value_type(value))
        .collect()
}

fn zero(builder: &mut FunctionBuilder, ty: Type) -> Value {
    let lane = match ty.lane_type() {
        types::F16 => builder.ins().f16const(Ieee16::with_bits(0)),
        types::F32 => builder.ins().f32const(0.0),
        types::F64 => builder.ins().f64const(0.0),
        types::F128 => {
            let bytes = builder.func.dfg.constants.insert([0; 16][..].into());
            builder.ins().f128const(bytes)
        }
        types::I128 => {
            let half = builder.ins().iconst(types::I64, 0);
            builder.ins().uextend(types::I128, half)
        }
        int => builder.ins().iconst(int, 0),
    };
    if ty == ty.lane_type() {
        lane
    } else {
        builder.ins().splat(ty, lane)
    }
}
