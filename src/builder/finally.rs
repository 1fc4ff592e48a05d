//! The ways into a `finally`.
//!
//! It has an *entrance* for each place that control is going to. When its code begins, all are
//! known, and each passes its number and its values to that code:
//!
//! ```text
//! throwing(t,x,y):  jump code(1, _, t, x, y)
//! leaving:          jump code(0, 0, 0, 0, 0)
//! returning(v):     jump code(0, 1, 0, v, 0)
//! code(is_throwing, selector, a, b, c):
//!     ...
//!     is_throwing ? throw a, b, c : selector == 0 ? jump after : return b
//! ```
//!
//! Only one exit waits at a time, so they share the parameters, which are its *seats*. Each
//! `finally` has its own, so a `return` that is begun and abandoned inside one cannot disturb the
//! `return` that is waiting for it.
//!
//! The compiler gives an exception its own copy of the code. It relies on `is_throwing` coming
//! first, on the constants, and on that entrance being the only cold one.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BinaryHeap, HashMap};

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::immediates::Ieee16;
use cranelift_codegen::ir::{Block, InstBuilder, Type, Value, types};
use cranelift_frontend::FunctionBuilder;

use super::cleanups::Cleanup;
use super::{create_block_with, enter, jump, types_of};

/// Exits with less than twice this many values are all alike in width.
const FEW_VALUES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Destination {
    /// What follows the scope or statement.
    After(Block),
    Block(Block),
    /// A block that offers the exception to the clauses after a `catch`.
    NextClause(Block),
    Return,
    Rethrow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Exit {
    /// How many levels stay open.
    pub(super) depth: usize,
    pub(super) to: Destination,
}

impl Exit {
    /// An exception on its way out, which leaves levels until a clause takes it.
    pub(super) const UNWINDING: Self = Self {
        depth: 0,
        to: Destination::Rethrow,
    };
}

/// Names a parameter of the code, in the same way in every `finally`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Seat {
    ty: Type,
    is_reference: bool,
    /// How many of an exit's values of this kind come before it.
    index: usize,
}

/// An exit that waits for a `finally` to end.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Waiting {
    pub(super) exit: Exit,
    /// Its value of the selector, which no other in the function has.
    pub(super) number: u32,
    pub(super) seats: Vec<Seat>,
    /// Where it began to wait.
    pub(super) entrance: Block,
    /// What each `finally` that it has waited for may have cancelled.
    pub(super) cancelled: Vec<Cleanup>,
}

impl Waiting {
    pub(super) fn args(&self, values: &HashMap<Seat, Value>) -> Vec<Value> {
        self.seats.iter().map(|seat| values[seat]).collect()
    }
}

/// The greatest leaves the fewest statements, and of those is the oldest.
impl Ord for Waiting {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.exit.depth, other.number).cmp(&(other.exit.depth, self.number))
    }
}

impl PartialOrd for Waiting {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// A `finally` whose code has not begun.
#[derive(Debug)]
pub(super) struct Finally {
    /// Takes the payload of an exception that is passing through.
    pub(super) handler: Block,
    entrances: Vec<(Exit, Block)>,
    entrance_of: HashMap<Exit, Block>,
    /// Exits that come together from a `finally` inside, each group with its open block.
    groups: Vec<(Block, Group)>,
}

/// Exits, one of which is under way.
#[derive(Debug, Default)]
pub(super) struct Group {
    /// Absent if there is no choice.
    pub(super) selector: Option<Value>,
    pub(super) exits: BinaryHeap<Waiting>,
    pub(super) values: Vec<(Seat, Value)>,
}

/// Where control goes after a `finally`.
#[derive(Debug, Default)]
pub(super) struct Resumption {
    /// Absent if there is no choice.
    pub(super) is_throwing: Option<Value>,
    pub(super) rethrow: Option<Waiting>,
    pub(super) others: Group,
}

impl Resumption {
    pub(super) fn note_cancelled(&mut self, cleanups: &[Cleanup]) {
        if !cleanups.is_empty() {
            let mut others = std::mem::take(&mut self.others.exits).into_vec();
            for waiting in others.iter_mut().chain(&mut self.rethrow) {
                waiting.cancelled.extend(cleanups);
            }
            self.others.exits = others.into();
        }
    }
}

/// A block that is to jump to the code.
struct Arrival {
    block: Block,
    is_throwing: bool,
    selector: Selector,
    values: Vec<(Seat, Value)>,
}

/// A block that arrivals jump to, and its parameters.
struct Join {
    block: Block,
    is_throwing: Option<Value>,
    selector: Option<Value>,
    values: Vec<(Seat, Value)>,
}

enum Selector {
    Number(u32),
    Passed(Value),
}

impl Finally {
    pub(super) fn new(handler: Block) -> Self {
        Self {
            handler,
            entrances: Vec::new(),
            entrance_of: HashMap::new(),
            groups: Vec::new(),
        }
    }

    /// Ends the current block by entering with this exit.
    pub(super) fn enter(
        &mut self,
        builder: &mut FunctionBuilder,
        references: &mut EntitySet<Value>,
        exit: Exit,
        args: &[Value],
    ) {
        let entrance = *self.entrance_of.entry(exit).or_insert_with(|| {
            let block = create_block_with(builder, &types_of(builder, args));
            if exit == Exit::UNWINDING {
                builder.set_cold_block(block);
            }
            self.entrances.push((exit, block));
            block
        });
        for (&arg, &param) in args.iter().zip(builder.block_params(entrance)) {
            if references.contains(arg) {
                references.insert(param);
            }
        }
        jump(builder, entrance, args);
    }

    /// Ends the current block by entering with all of these exits at once.
    pub(super) fn enter_with(&mut self, builder: &mut FunctionBuilder, group: Group) {
        let block = builder.create_block();
        jump(builder, block, &[]);
        self.groups.push((block, group));
    }

    /// Joins the entrances, and leaves the builder where the code goes.
    pub(super) fn begin(
        self,
        builder: &mut FunctionBuilder,
        references: &mut EntitySet<Value>,
        next_number: &mut u32,
    ) -> Resumption {
        let mut resumption = Resumption::default();
        let arrivals = self.arrivals(builder, references, next_number, &mut resumption);
        let arrivals = gather_narrow(builder, arrivals);
        let Resumption {
            rethrow, others, ..
        } = &resumption;
        let has_flag = rethrow.is_some() && !others.exits.is_empty();
        let code = join(builder, arrivals, has_flag, others.exits.len() > 1);
        for &(_, param) in code.values.iter().filter(|(seat, _)| seat.is_reference) {
            builder.declare_value_needs_stack_map(param);
            references.insert(param);
        }
        enter(builder, code.block);
        resumption.is_throwing = code.is_throwing;
        resumption.others.selector = code.selector;
        resumption.others.values = code.values;
        resumption
    }

    /// Numbers and seats the exits, and leaves them in `resumption`.
    fn arrivals(
        self,
        builder: &FunctionBuilder,
        references: &EntitySet<Value>,
        next_number: &mut u32,
        resumption: &mut Resumption,
    ) -> Vec<Arrival> {
        let mut arrivals = Vec::new();
        for (exit, block) in self.entrances {
            let values = seat(builder, references, builder.block_params(block));
            let (number, is_throwing) = (*next_number, exit.to == Destination::Rethrow);
            let seats = values.iter().map(|&(seat, _)| seat).collect();
            let waiting = Waiting {
                exit,
                number,
                seats,
                entrance: block,
                cancelled: Vec::new(),
            };
            if is_throwing {
                resumption.rethrow = Some(waiting);
            } else {
                resumption.others.exits.push(waiting);
                *next_number += 1;
            }
            let selector = Selector::Number(number);
            arrivals.push(Arrival {
                block,
                is_throwing,
                selector,
                values,
            });
        }
        for (block, mut group) in self.groups {
            resumption.others.exits.append(&mut group.exits);
            arrivals.push(Arrival {
                block,
                is_throwing: false,
                selector: Selector::Passed(group.selector.expect("a group has several exits")),
                values: group.values,
            });
        }
        arrivals
    }
}

/// Each arrival has to fill every seat. So where some have many values, those of about the same
/// number are joined first, and fill the other seats once.
fn gather_narrow(builder: &mut FunctionBuilder, arrivals: Vec<Arrival>) -> Vec<Arrival> {
    let mut by_width = BTreeMap::<u32, Vec<Arrival>>::new();
    let mut gathered = Vec::new();
    for arrival in arrivals {
        if arrival.is_throwing {
            gathered.push(arrival);
        } else {
            let width = arrival.values.len().max(FEW_VALUES).ilog2();
            by_width.entry(width).or_default().push(arrival);
        }
    }
    let widest = by_width.pop_last();
    for narrow in by_width.into_values() {
        let Join {
            block,
            selector,
            values,
            ..
        } = join(builder, narrow, false, true);
        gathered.push(Arrival {
            block,
            is_throwing: false,
            selector: Selector::Passed(selector.expect("it was asked for")),
            values,
        });
    }
    gathered.extend(widest.into_iter().flat_map(|(_, arrivals)| arrivals));
    gathered
}

fn join(
    builder: &mut FunctionBuilder,
    arrivals: Vec<Arrival>,
    has_flag: bool,
    has_selector: bool,
) -> Join {
    let block = builder.create_block();
    let is_throwing = has_flag.then(|| builder.append_block_param(block, types::I8));
    let selector = has_selector.then(|| builder.append_block_param(block, types::I32));
    let (mut values, mut position) = (Vec::new(), HashMap::new());
    for &(seat, _) in arrivals.iter().flat_map(|arrival| &arrival.values) {
        position.entry(seat).or_insert_with(|| {
            values.push((seat, builder.append_block_param(block, seat.ty)));
            values.len() - 1
        });
    }

    for arrival in arrivals {
        enter(builder, arrival.block);
        let mut args = Vec::new();
        let flag = i64::from(arrival.is_throwing);
        args.extend(has_flag.then(|| builder.ins().iconst(types::I8, flag)));
        args.extend(has_selector.then(|| match arrival.selector {
            Selector::Number(number) => builder.ins().iconst(types::I32, i64::from(number)),
            Selector::Passed(selector) => selector,
        }));
        let mut seated = vec![None; values.len()];
        for (seat, value) in arrival.values {
            seated[position[&seat]] = Some(value);
        }
        for (value, &(seat, _)) in seated.into_iter().zip(&values) {
            args.push(value.unwrap_or_else(|| zero(builder, seat.ty)));
        }
        jump(builder, block, &args);
    }
    Join {
        block,
        is_throwing,
        selector,
        values,
    }
}

fn seat(
    builder: &FunctionBuilder,
    references: &EntitySet<Value>,
    values: &[Value],
) -> Vec<(Seat, Value)> {
    let mut taken = HashMap::new();
    let seat = |&value: &Value| {
        let (ty, is_reference) = (
            builder.func.dfg.value_type(value),
            references.contains(value),
        );
        let count = taken.entry((ty, is_reference)).or_insert(0);
        let index = std::mem::replace(count, *count + 1);
        (
            Seat {
                ty,
                is_reference,
                index,
            },
            value,
        )
    };
    values.iter().map(seat).collect()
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
