//! Giving each stored value a place in the spill slot, which values share if their lives allow.

use std::cmp::Reverse;
use std::collections::binary_heap::{BinaryHeap, PeekMut};

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Function, InstructionData, Value, ValueDef};
use smallvec::SmallVec;

use super::homes::{Home, Spill, StorePoint};
use crate::analysis::flow::Flow;
use crate::plan::Isas;

/// How many of a parameter's arguments are asked for their place.
const MOST_KIN: usize = 4;

/// The span of reverse postorder in which a slot holds a value. The store dominates every block
/// where it does, so none comes before `first`.
pub(super) struct Life {
    first: u32,
    last: u32,
    size: u32,
    spill: usize,
    /// The values whose place it would like to take over.
    kin: SmallVec<[Value; MOST_KIN]>,
}

impl Life {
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
            kin: arguments(func, flow, spill.value),
        })
    }
}

/// What the first few jumps pass for `value`, if it is a block parameter.
fn arguments(func: &Function, flow: &Flow<'_>, value: Value) -> SmallVec<[Value; MOST_KIN]> {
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
    let edges = flow.predecessors(block).take(MOST_KIN);
    edges.filter_map(argument).collect()
}

/// A linear scan, for each size apart; the largest go first, which aligns them all.
pub(super) fn assign_offsets(mut lives: Vec<Life>, spills: &mut [Spill]) -> u32 {
    lives.sort_unstable_by_key(|life| {
        (
            Reverse(life.size),
            life.first,
            life.kin.is_empty(),
            life.spill,
        )
    });
    let mut end = 0;
    let mut places = SecondaryMap::<Value, Option<u32>>::new();
    for same_size in lives.chunk_by(|a, b| a.size == b.size) {
        // For each place, the end of its latest life. The heap has earlier ones too.
        let mut busy_until = Vec::<u32>::new();
        let mut ends = BinaryHeap::<Reverse<(u32, u32)>>::new();
        for life in same_size {
            // A parameter has the type of its arguments, so their places are of this size.
            let inherited = (life.kin.iter().filter_map(|&kin| places[kin]))
                .find(|&place| busy_until[place as usize] < life.first);
            let freed = || {
                let is_over = |end: &PeekMut<'_, Reverse<(u32, u32)>>| end.0.0 < life.first;
                std::iter::from_fn(|| ends.peek_mut().filter(is_over).map(PeekMut::pop))
                    .find(|&Reverse((last, place))| busy_until[place as usize] == last)
                    .map(|Reverse((_, place))| place)
            };
            let place = inherited.or_else(freed).unwrap_or_else(|| {
                busy_until.push(0);
                busy_until.len() as u32 - 1
            });
            busy_until[place as usize] = life.last;
            ends.push(Reverse((life.last, place)));
            let spill = &mut spills[life.spill];
            places[spill.value] = Some(place);
            if let Home::Slot { offset, .. } = &mut spill.home {
                *offset = end + place * life.size;
            }
        }
        end += busy_until.len() as u32 * same_size[0].size;
    }
    end
}
