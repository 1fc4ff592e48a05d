//! What is known, at one point, about each of some numbered cleanups.

use smallvec::{SmallVec, smallvec};

/// For each cleanup, the states that it has on the paths that lead here.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct States(SmallVec<[Word; 1]>);

/// The sets of 64 cleanups that may be in each [`State`].
type Word = [u64; 3];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    NotDeferred,
    Due,
    /// Cancelled, or run.
    Done,
}

const DUE: usize = State::Due as usize;

impl States {
    /// As at a point that no path leads to.
    pub(super) fn unreached(cleanups: usize) -> Self {
        Self(smallvec![[0; 3]; cleanups.div_ceil(64)])
    }

    /// `cleanups`, of which the first `due` are due and the others not deferred.
    pub(super) fn at_entry(cleanups: usize, due: usize) -> Self {
        let mut states = Self::unreached(cleanups);
        (0..due).for_each(|number| states.set(number, State::Due));
        (due..cleanups).for_each(|number| states.set(number, State::NotDeferred));
        states
    }

    pub(super) fn may_be(&self, number: usize, state: State) -> bool {
        self.0[number / 64][state as usize] >> (number % 64) & 1 != 0
    }

    pub(super) fn set(&mut self, number: usize, state: State) {
        let (word, bit) = (&mut self.0[number / 64], 1 << (number % 64));
        *word = word.map(|set| set & !bit);
        word[state as usize] |= bit;
    }

    /// Adds the paths of `other`, and returns whether that changed anything.
    pub(super) fn join(&mut self, other: &Self) -> bool {
        let mut added = 0;
        for (set, other) in (self.0.as_flattened_mut().iter_mut()).zip(other.0.as_flattened()) {
            added |= other & !*set;
            *set |= other;
        }
        added != 0
    }

    /// What it says about these cleanups, and what it says about the others.
    pub(super) fn split(&self, numbers: impl Iterator<Item = usize>) -> [Self; 2] {
        let [mut these, mut others] = [Self::unreached(64 * self.0.len()), self.clone()];
        for number in numbers {
            let (index, bit) = (number / 64, 1 << (number % 64));
            for state in 0..3 {
                these.0[index][state] |= self.0[index][state] & bit;
                others.0[index][state] &= !bit;
            }
        }
        [these, others]
    }

    /// The last cleanup that may be due.
    pub(super) fn last_due(&self) -> Option<usize> {
        self.last_in(|word| word[DUE])
    }

    /// The last that is due on one path and was never deferred on another.
    pub(super) fn last_partly_deferred(&self) -> Option<usize> {
        self.last_in(|word| word[DUE] & word[State::NotDeferred as usize])
    }

    /// Forgets why a cleanup is not due, so that points with the same work ahead are equal.
    pub(super) fn simplified(&self) -> Self {
        let simplify = |&[_, due, done]: &Word| [0, due, done | !due];
        Self(self.0.iter().map(simplify).collect())
    }

    fn last_in(&self, set: impl Fn(&Word) -> u64) -> Option<usize> {
        let mut words = self.0.iter().enumerate().rev();
        words.find_map(|(index, word)| Some(64 * index + set(word).checked_ilog2()? as usize))
    }
}
