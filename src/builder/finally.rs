//! The ways into a `finally`.
//!
//! It has an *entrance* for each place that control is going to. When its code begins, all are
//! known, and each passes its number and its values to that code:
//!
//! ```text
//! throwing(t,x,y):  jump code(&mark, _, t, x, y, 0)
//! leaving:          jump code(0, 0, 0, 0, 0, 0)
//! returning(v):     jump code(0, 1, 0, 0, 0, v)
//! code(is_throwing, selector, a, b, c, d):
//!     ...
//!     is_throwing ? throw a, b, c : selector == 0 ? jump after : return d
//! ```
//!
//! All but the exception share the [parameters](super::params). Each
//! `finally` has its own, so a `return` that is begun and abandoned inside one cannot disturb the
//! `return` that is waiting for it.
//!
//! `is_throwing` is 0, or the address of the function's [mark](crate::tag::BuilderTag). That address is
//! how the compiler is told where a `finally` is, so that it can give the exception its own copy.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BinaryHeap, HashMap};

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, InstBuilder, StackSlot, Type, Value, types};
use cranelift_codegen::{FxHashMap, FxHashSet};
use cranelift_frontend::FunctionBuilder;

use super::blocks::{FEW_EXITS, create_block_with, enter, jump, types_of};
use super::leaving::{Destination, Exit};
use super::params::{FEW_VALUES, Param, kinds_of, params_for};
use crate::ir::zero;

/// An exit that waits for a `finally` to end.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct PendingExit {
    pub(super) exit: Exit,
    /// Its value of the selector, which no other in the function has.
    pub(super) number: u32,
    pub(super) params: Vec<Param>,
    /// Where it began to wait.
    pub(super) entrance: Block,
    /// The numbers of the cleanups that each `finally` that it has waited for may have cancelled.
    pub(super) cancelled: Vec<usize>,
}

impl PendingExit {
    pub(super) fn args(&self, values: &HashMap<Param, Value>) -> Vec<Value> {
        self.params.iter().map(|param| values[param]).collect()
    }
}

/// The greatest leaves the fewest statements, and of those is the oldest.
impl Ord for PendingExit {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.exit.depth, other.number).cmp(&(other.exit.depth, self.number))
    }
}

impl PartialOrd for PendingExit {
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
    pub(super) exits: BinaryHeap<PendingExit>,
    pub(super) values: Vec<(Param, Value)>,
}

/// Where control goes after a `finally`.
#[derive(Debug, Default)]
pub(super) struct Resumption {
    /// Absent if there is no choice.
    pub(super) is_throwing: Option<Value>,
    pub(super) rethrow: Option<PendingExit>,
    pub(super) others: Group,
}

impl Resumption {
    pub(super) fn note_cancelled(&mut self, cleanups: &[usize]) {
        if !cleanups.is_empty() {
            let mut others = std::mem::take(&mut self.others.exits).into_vec();
            for pending in others.iter_mut().chain(&mut self.rethrow) {
                pending.cancelled.extend(cleanups);
            }
            self.others.exits = others.into();
        }
    }
}

/// The paths through each `finally` and each [shared](super::shared) ladder. All its exits share its blocks, but each comes out with the
/// cleanups that it went in with, except for those that the `finally` cancels.
#[derive(Debug, Default)]
pub(super) struct FinallyPaths {
    /// From the entrance of an exit to the block where it resumes.
    pub(super) ends: FxHashMap<Block, Block>,
    /// For each such block, what may be cancelled on the way.
    pub(super) cancelled: FxHashMap<Block, Vec<usize>>,
    /// The entrances of exits that may go on in a [`Group`], and so resume after a scope around them has ended.
    pub(super) grouped: FxHashSet<Block>,
}

impl FinallyPaths {
    pub(super) fn add(&mut self, entrance: Block, end: Block, cancelled: Vec<usize>) {
        self.ends.insert(entrance, end);
        self.cancelled.insert(end, cancelled);
    }
}

/// A block that is to jump to the code.
struct Predecessor {
    block: Block,
    is_throwing: bool,
    selector: Selector,
    values: Vec<(Param, Value)>,
}

/// A block that predecessors jump to, and its parameters.
struct Join {
    block: Block,
    is_throwing: Option<Value>,
    selector: Option<Value>,
    values: Vec<(Param, Value)>,
}

/// The type of an address, and the function's mark. It has one if an exception can enter a `finally`.
#[derive(Clone, Copy)]
pub(super) struct Mark(pub(super) Type, pub(super) StackSlot);

impl Mark {
    pub(super) fn flag(self, builder: &mut FunctionBuilder, is_throwing: bool) -> Value {
        match is_throwing {
            true => builder.ins().stack_addr(self.0, self.1, 0),
            false => builder.ins().iconst(self.0, 0),
        }
    }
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
        (next_number, paths): (&mut u32, &mut FinallyPaths),
        mark: Option<Mark>,
    ) -> Resumption {
        if self.entrances.len() > FEW_EXITS || !self.groups.is_empty() {
            (paths.grouped).extend(self.entrances.iter().map(|&(_, block)| block));
        }
        let mut resumption = Resumption::default();
        let predecessors = self.predecessors(builder, references, next_number, &mut resumption);
        let predecessors = gather_narrow(builder, predecessors);
        let Resumption {
            rethrow, others, ..
        } = &resumption;
        let mark = mark.filter(|_| rethrow.is_some() && !others.exits.is_empty());
        let code = join(builder, predecessors, mark, others.exits.len() > 1);
        for &(_, value) in code.values.iter().filter(|(param, _)| param.is_reference) {
            builder.declare_value_needs_stack_map(value);
            references.insert(value);
        }
        enter(builder, code.block);
        resumption.is_throwing = code.is_throwing;
        resumption.others.selector = code.selector;
        resumption.others.values = code.values;
        resumption
    }

    /// Gives the exits their numbers and parameters, and leaves them in `resumption`.
    fn predecessors(
        self,
        builder: &FunctionBuilder,
        references: &EntitySet<Value>,
        next_number: &mut u32,
        resumption: &mut Resumption,
    ) -> Vec<Predecessor> {
        let mut predecessors = Vec::new();
        for (exit, block) in self.entrances {
            let (number, is_throwing) = (*next_number, exit.to == Destination::Rethrow);
            let args = builder.block_params(block);
            let params = params_for(&kinds_of(builder.func, references, args), is_throwing);
            let values = params.iter().copied().zip(args.iter().copied()).collect();
            let pending = PendingExit {
                exit,
                number,
                params,
                entrance: block,
                cancelled: Vec::new(),
            };
            if is_throwing {
                resumption.rethrow = Some(pending);
            } else {
                resumption.others.exits.push(pending);
                *next_number += 1;
            }
            let selector = Selector::Number(number);
            predecessors.push(Predecessor {
                block,
                is_throwing,
                selector,
                values,
            });
        }
        for (block, mut group) in self.groups {
            resumption.others.exits.append(&mut group.exits);
            predecessors.push(Predecessor {
                block,
                is_throwing: false,
                selector: Selector::Passed(group.selector.expect("a group has several exits")),
                values: group.values,
            });
        }
        predecessors
    }
}

/// Each predecessor has to pass every parameter. So where some have many values, those of about the same
/// number are joined first, and pass the other parameters once.
fn gather_narrow(
    builder: &mut FunctionBuilder,
    predecessors: Vec<Predecessor>,
) -> Vec<Predecessor> {
    let mut by_width = BTreeMap::<u32, Vec<Predecessor>>::new();
    let mut gathered = Vec::new();
    for predecessor in predecessors {
        if predecessor.is_throwing {
            gathered.push(predecessor);
        } else {
            let width = predecessor.values.len().max(FEW_VALUES).ilog2();
            by_width.entry(width).or_default().push(predecessor);
        }
    }
    let widest = by_width.pop_last();
    for narrow in by_width.into_values() {
        let Join {
            block,
            selector,
            values,
            ..
        } = join(builder, narrow, None, true);
        gathered.push(Predecessor {
            block,
            is_throwing: false,
            selector: Selector::Passed(selector.expect("it was asked for")),
            values,
        });
    }
    gathered.extend(
        widest
            .into_iter()
            .flat_map(|(_, predecessors)| predecessors),
    );
    gathered
}

fn join(
    builder: &mut FunctionBuilder,
    predecessors: Vec<Predecessor>,
    mark: Option<Mark>,
    has_selector: bool,
) -> Join {
    let block = builder.create_block();
    let is_throwing = mark.map(|Mark(word, _)| builder.append_block_param(block, word));
    let selector = has_selector.then(|| builder.append_block_param(block, types::I32));
    let (mut values, mut position) = (Vec::new(), HashMap::new());
    for &(param, _) in predecessors
        .iter()
        .flat_map(|predecessor| &predecessor.values)
    {
        position.entry(param).or_insert_with(|| {
            values.push((param, builder.append_block_param(block, param.ty)));
            values.len() - 1
        });
    }

    for predecessor in predecessors {
        enter(builder, predecessor.block);
        let mut args = Vec::new();
        args.extend(mark.map(|mark| mark.flag(builder, predecessor.is_throwing)));
        args.extend(has_selector.then(|| match predecessor.selector {
            Selector::Number(number) => builder.ins().iconst(types::I32, i64::from(number)),
            Selector::Passed(selector) => selector,
        }));
        let mut passed = vec![None; values.len()];
        for (param, value) in predecessor.values {
            passed[position[&param]] = Some(value);
        }
        for (value, &(param, _)) in passed.into_iter().zip(&values) {
            args.push(value.unwrap_or_else(|| zero(&mut builder.cursor(), param.ty)));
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
