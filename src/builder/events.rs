//! Cleanups, and the places where each is deferred or cancelled.

use cranelift_codegen::ir::{Block, Inst};
use cranelift_codegen::{FxHashMap, FxHashSet};

/// Code that [`Scopes::defer`](super::Scopes::defer) has put off until its scope is left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cleanup {
    /// How many levels are open, with its scope.
    pub(super) depth: usize,
    pub(super) scope: ScopeId,
    /// How many the open scopes had before it.
    pub(super) number: usize,
    /// If it is for one variable of an owner, the number of the `Variable` that says whether that is due. The rest is then the owner's.
    pub(super) flag: Option<u32>,
}

/// Tells a scope from every other in the function.
pub(super) type ScopeId = u32;

/// The place where a cleanup is deferred or cancelled.
#[derive(Clone, Copy, Debug)]
pub(super) struct Event {
    pub(super) number: usize,
    pub(super) is_due: bool,
    /// Absent at the top of the block.
    pub(super) follows: Option<Inst>,
    /// How many events came before it.
    age: usize,
}

/// The cleanups of the open scopes, and their events.
#[derive(Debug, Default)]
pub(super) struct Events {
    /// By their numbers, each with the blocks that have its events.
    cleanups: Vec<(Cleanup, Vec<Block>)>,
    /// Oldest first.
    by_block: FxHashMap<Block, Vec<Event>>,
    /// The age and the cleanup of each cancellation that a `finally` may yet ask about.
    cancellations: Vec<(usize, usize)>,
    /// The numbers of the owners that have no variable, and so are never due.
    dormant: FxHashSet<usize>,
    count: usize,
}

impl Events {
    /// How many there have been.
    pub(super) fn count(&self) -> usize {
        self.count
    }

    /// How many cleanups the open scopes have.
    pub(super) fn cleanups(&self) -> usize {
        self.cleanups.len()
    }

    pub(super) fn cleanup(&self, number: usize) -> Option<Cleanup> {
        self.cleanups.get(number).map(|it| it.0)
    }

    pub(super) fn is_open(&self, cleanup: Cleanup) -> bool {
        self.cleanup(cleanup.number)
            == Some(Cleanup {
                flag: None,
                ..cleanup
            })
    }

    pub(super) fn set_dormant(&mut self, number: usize, is_dormant: bool) {
        match is_dormant {
            true => self.dormant.insert(number),
            false => self.dormant.remove(&number),
        };
    }

    pub(super) fn is_dormant(&self, number: usize) -> bool {
        self.dormant.contains(&number)
    }

    /// The first event of a cleanup defers it, and each other cancels it.
    pub(super) fn note(&mut self, cleanup: Cleanup, block: Block, follows: Option<Inst>) {
        let (number, age) = (cleanup.number, self.count);
        let is_due = number == self.cleanups.len();
        match is_due {
            true => self.cleanups.push((cleanup, Vec::new())),
            false => self.cancellations.push((age, number)),
        }
        self.cleanups[number].1.push(block);
        self.by_block.entry(block).or_default().push(Event {
            number,
            is_due,
            follows,
            age,
        });
        self.count += 1;
    }

    /// Those of a block, from the age `first` on.
    pub(super) fn in_block(&self, block: Block, first: usize) -> &[Event] {
        let events = self.by_block.get(&block).map_or(&[][..], Vec::as_slice);
        &events[events.partition_point(|event| event.age < first)..]
    }

    /// The cleanups of the open scopes that were cancelled from the age `first` on.
    pub(super) fn cancelled_since(&mut self, first: usize) -> Vec<usize> {
        let older = (self.cancellations).partition_point(|&(age, _)| age < first);
        let mut newer = self.cancellations.split_off(older);
        newer.retain(|&(_, number)| number < self.cleanups.len());
        self.cancellations.extend(&newer);
        newer.into_iter().map(|(_, number)| number).collect()
    }

    /// Removes the cleanups from number `len` on, whose scope began at the age `first`. Returns their events, in
    /// order within each block.
    pub(super) fn end_scope(&mut self, len: usize, first: usize) -> Vec<(Block, Event)> {
        (len..self.cleanups.len()).for_each(|number| self.set_dormant(number, false));
        let mut blocks = Vec::from_iter(self.cleanups.drain(len..).flat_map(|it| it.1));
        blocks.sort_unstable();
        blocks.dedup();
        let mut own = Vec::new();
        for block in blocks {
            let events = self.by_block.entry(block).or_default();
            let older = events.partition_point(|event| event.age < first);
            let removed = events.extract_if(older.., |event| event.number >= len);
            own.extend(removed.map(|event| (block, event)));
        }
        own
    }
}
