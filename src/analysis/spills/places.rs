//! Giving each stored value a place in the spill slot, which values share if their intervals allow.
//!
//! Without sharing, the suite's functions with many catches are 65 to 71% larger.

use std::cmp::Reverse;
use std::collections::binary_heap::{BinaryHeap, PeekMut};

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Function, InstructionData, Value, ValueDef};
use smallvec::SmallVec;

use super::homes::{Home, Spill, StorePoint};
use crate::analysis::flow::Flow;
use crate::plan::Isas;

/// How many of a parameter's arguments are asked for their place. With none, the suite's functions with many
/// catches are a fifth larger. More gain nothing there.
const MOST_HINTS: usize = 4;

/// The span of reverse postorder in which a slot holds a value. The store dominates every block
/// where it does, so none comes before `first`.
pub(super) struct Interval {
    first: u32,
    last: u32,
    size: u32,
    spill: usize,
    /// The values whose place it would like to take over.
    hints: SmallVec<[Value; MOST_HINTS]>,
}

impl Interval {
    /// That of the spill with this index, unless it is rebuilt.
    pub(super) fn of(
        func: &Function,
        flow: &Flow<'_>,
        isas: &Isas,
        (index, spill): (usize, &Spill),
        last: u32,
    ) -> Option<Self> {
        let Home::Slot { store, .. } = spill.home else {
            return None;
        };
        let stored_in = match store {
            StorePoint::AtDefinition => spill.defined_in,
            StorePoint::EndOf(block) => block,
        };
        Some(Self {
            first: flow.order[stored_in],
            last,
            size: isas.bytes(func.dfg.value_type(spill.value)).max(8),
            spill: index,
            hints: arguments(func, flow, spill.value),
        })
    }
}

/// What the first few jumps pass for `value`, if it is a block parameter.
fn arguments(func: &Function, flow: &Flow<'_>, value: Value) -> SmallVec<[Value; MOST_HINTS]> {
    let ValueDef::Param(block, index) = func.dfg.value_def(value) else {
        return SmallVec::new();
    };
    let argument = |from| match func.dfg.insts[func.layout.last_inst(from)?] {
        InstructionData::Jump { destination, .. } => {
            let mut args = destination.args(&func.dfg.value_lists);
            args.nth(index)?.as_value()
        }
        _ => None,
    };
    let edges = flow.predecessors(block).take(MOST_HINTS);
    edges.filter_map(argument).collect()
}

/// A linear scan, for each size apart; the largest go first, which aligns them all.
pub(super) fn assign_offsets(mut intervals: Vec<Interval>, spills: &mut [Spill]) -> u32 {
    intervals.sort_unstable_by_key(|interval| {
        (
            Reverse(interval.size),
            interval.first,
            interval.hints.is_empty(),
            interval.spill,
        )
    });
    let mut end = 0;
    let mut places = SecondaryMap::<Value, Option<u32>>::new();
    for same_size in intervals.chunk_by(|a, b| a.size == b.size) {
        // For each place, the end of its latest interval. The heap has earlier ones too.
        let mut busy_until = Vec::<u32>::new();
        let mut ends = BinaryHeap::<Reverse<(u32, u32)>>::new();
        for interval in same_size {
            // A parameter has the type of its arguments, so their places are of this size.
            let inherited = (interval.hints.iter().filter_map(|&hint| places[hint]))
                .find(|&place| busy_until[place as usize] < interval.first);
            let freed = || {
                let is_over = |end: &PeekMut<'_, Reverse<(u32, u32)>>| end.0.0 < interval.first;
                std::iter::from_fn(|| ends.peek_mut().filter(is_over).map(PeekMut::pop))
                    .find(|&Reverse((last, place))| busy_until[place as usize] == last)
                    .map(|Reverse((_, place))| place)
            };
            let place = inherited.or_else(freed).unwrap_or_else(|| {
                busy_until.push(0);
                busy_until.len() as u32 - 1
            });
            busy_until[place as usize] = interval.last;
            ends.push(Reverse((interval.last, place)));
            let spill = &mut spills[interval.spill];
            places[spill.value] = Some(place);
            if let Home::Slot { offset, .. } = &mut spill.home {
                *offset = end + place * interval.size;
            }
        }
        end += busy_until.len() as u32 * same_size[0].size;
    }
    end
}
