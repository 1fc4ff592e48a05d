//! What is known, at one point, about each cleanup of the open scopes.
//!
//! A function may have many points and many cleanups, but neighbouring points differ in few. So the knowledge is
//! a hash-consed binary tree: a change copies one path, and equal trees have the same number.

use std::ops::Range;

use cranelift_codegen::FxHashMap;

/// For each cleanup, by its number, the states that it has on the paths that lead here.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct States(u32);

impl States {
    /// As at the beginning of a scope.
    pub(super) const UNTOUCHED: Self = Self(0);
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Due = 1,
    Cancelled = 2,
}

/// The sets of 64 cleanups that may be *untouched* since the scope began, and that may be in each [`State`].
type Word = [u64; 3];

const UNTOUCHED: Word = [u64::MAX, 0, 0];

/// A tree of height `h` covers `64 << h` cleanups. All beyond those are untouched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Tree {
    Leaf(Word),
    Pair { height: u32, halves: [States; 2] },
}

#[derive(Debug)]
struct Node {
    tree: Tree,
    last_due: Option<usize>,
    last_partly_deferred: Option<usize>,
}

/// What to make of two [`States`], cleanup by cleanup.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Combine {
    /// The paths of both.
    Join,
    /// The paths of the first, each followed by those of the second.
    Then,
    /// Due are those that both may have cancelled.
    CancelledInBoth,
    /// Due are those that the second may have cancelled, and the first may not have touched.
    CancelledUntouched,
}

impl Combine {
    fn words(self, [untouched, due, cancelled]: Word, second: Word) -> Word {
        match self {
            Self::Join => [
                untouched | second[0],
                due | second[1],
                cancelled | second[2],
            ],
            Self::Then => [
                untouched & second[0],
                due & second[0] | second[1],
                cancelled & second[0] | second[2],
            ],
            Self::CancelledInBoth => [u64::MAX, cancelled & second[2], 0],
            Self::CancelledUntouched => [u64::MAX, untouched & second[2], 0],
        }
    }
}

#[derive(Debug)]
pub(super) struct StateTable {
    nodes: Vec<Node>,
    numbers: FxHashMap<Tree, States>,
    combined: FxHashMap<(Combine, States, States), States>,
}

impl StateTable {
    pub(super) fn new() -> Self {
        let untouched = Node {
            tree: Tree::Leaf(UNTOUCHED),
            last_due: None,
            last_partly_deferred: None,
        };
        Self {
            nodes: vec![untouched],
            numbers: FxHashMap::default(),
            combined: FxHashMap::default(),
        }
    }

    /// The last cleanup that may be due.
    pub(super) fn last_due(&self, states: States) -> Option<usize> {
        self.node(states).last_due
    }

    /// The last that is due on one path and was never deferred on another.
    pub(super) fn last_partly_deferred(&self, states: States) -> Option<usize> {
        self.node(states).last_partly_deferred
    }

    pub(super) fn may_be(&self, states: States, number: usize, state: State) -> bool {
        self.get(states, number)[state as usize]
    }

    pub(super) fn set(&mut self, states: States, number: usize, state: State) -> States {
        let possible = [0, 1, 2].map(|index| index == state as usize);
        self.assign(states, number..number + 1, possible)
    }

    /// Forgets about the cleanups from number `len` on.
    pub(super) fn truncate(&mut self, states: States, len: usize) -> States {
        let end = 64 << self.height(states);
        self.assign(states, len..end, [true, false, false])
    }

    /// What it says about these of the first `len` cleanups, and what it says about the others.
    pub(super) fn split(&mut self, states: States, numbers: &[usize], len: usize) -> [States; 2] {
        let mut these = self.assign(States::UNTOUCHED, 0..len, [false; 3]);
        let mut others = states;
        for &number in numbers {
            these = self.assign(these, number..number + 1, self.get(states, number));
            others = self.assign(others, number..number + 1, [false; 3]);
        }
        [these, others]
    }

    pub(super) fn combine(&mut self, how: Combine, first: States, second: States) -> States {
        match (how, second) {
            (Combine::Join, _) if first == second => return first,
            (Combine::Then, States::UNTOUCHED) => return first,
            (Combine::CancelledInBoth | Combine::CancelledUntouched, States::UNTOUCHED) => {
                return second;
            }
            _ => {}
        }
        if let (Tree::Leaf(first), Tree::Leaf(second)) =
            (self.node(first).tree, self.node(second).tree)
        {
            return self.intern(Tree::Leaf(how.words(first, second)));
        }
        if let Some(&known) = self.combined.get(&(how, first, second)) {
            return known;
        }
        let height = self.height(first).max(self.height(second));
        let (a, b) = (self.halves(first, height), self.halves(second, height));
        let halves = [0, 1].map(|side| self.combine(how, a[side], b[side]));
        let combined = self.intern(Tree::Pair { height, halves });
        self.combined.insert((how, first, second), combined);
        combined
    }

    /// Whether it may be in each [`State`].
    fn get(&self, mut states: States, mut number: usize) -> [bool; 3] {
        while number < 64 << self.height(states) {
            match self.node(states).tree {
                Tree::Leaf(word) => return word.map(|set| set >> number & 1 != 0),
                Tree::Pair { height, halves } => {
                    let half = 32 << height;
                    (states, number) = (halves[number / half], number % half);
                }
            }
        }
        [true, false, false]
    }

    fn assign(&mut self, states: States, numbers: Range<usize>, possible: [bool; 3]) -> States {
        if numbers.is_empty() {
            return states;
        }
        let needed = numbers.end.div_ceil(64).next_power_of_two().ilog2();
        let height = self.height(states).max(needed);
        if let (0, Tree::Leaf(word)) = (height, self.node(states).tree) {
            let mask = u64::MAX >> (64 - numbers.len()) << numbers.start;
            let word = [0, 1, 2].map(|state| match possible[state] {
                true => word[state] | mask,
                false => word[state] & !mask,
            });
            return self.intern(Tree::Leaf(word));
        }
        let ([low, high], half) = (self.halves(states, height), 32 << height);
        let Range { start, end } = numbers;
        let low = self.assign(low, start..end.min(half), possible);
        let high = match end - start == 2 * half {
            true => low,
            false => {
                let numbers = start.saturating_sub(half)..end.saturating_sub(half);
                self.assign(high, numbers, possible)
            }
        };
        let halves = [low, high];
        self.intern(Tree::Pair { height, halves })
    }

    fn intern(&mut self, tree: Tree) -> States {
        let [last_due, last_partly_deferred] = match tree {
            Tree::Leaf(UNTOUCHED) => return States::UNTOUCHED,
            Tree::Leaf([untouched, due, _]) => {
                [due, due & untouched].map(|set| set.checked_ilog2().map(|bit| bit as usize))
            }
            Tree::Pair { halves, .. } if halves[1] == States::UNTOUCHED => return halves[0],
            Tree::Pair { height, halves } => {
                [Self::last_due, Self::last_partly_deferred].map(|last| {
                    let high = last(self, halves[1]).map(|number| number + (32 << height));
                    high.or(last(self, halves[0]))
                })
            }
        };
        *self.numbers.entry(tree).or_insert_with(|| {
            self.nodes.push(Node {
                tree,
                last_due,
                last_partly_deferred,
            });
            States(self.nodes.len() as u32 - 1)
        })
    }

    /// As if it had this height, which is at least its own.
    fn halves(&self, states: States, as_if: u32) -> [States; 2] {
        match self.node(states).tree {
            Tree::Pair { height, halves } if height == as_if => halves,
            _ => [states, States::UNTOUCHED],
        }
    }

    fn height(&self, states: States) -> u32 {
        match self.node(states).tree {
            Tree::Leaf(_) => 0,
            Tree::Pair { height, .. } => height,
        }
    }

    fn node(&self, states: States) -> &Node {
        &self.nodes[states.0 as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEN: usize = 700;

    #[test]
    fn trees_agree_with_plain_lists() {
        let (mut random, mut table) = (fastrand::Rng::with_seed(1), StateTable::new());
        let mut all = vec![(States::UNTOUCHED, vec![[true, false, false]; LEN])];
        for _ in 0..2000 {
            let [(first, mut list), (second, other)] =
                [(); 2].map(|()| random.choice(&all).unwrap().clone());
            let number = random.usize(..LEN) >> random.u32(..4);
            let states = match random.u8(..6) {
                0 => {
                    list[number..].fill([true, false, false]);
                    table.truncate(first, number)
                }
                1 | 2 => {
                    let how = [Combine::Join, Combine::Then][random.usize(..2)];
                    for (mine, other) in list.iter_mut().zip(other) {
                        let word = how.words(mine.map(u64::from), other.map(u64::from));
                        *mine = word.map(|set| set & 1 != 0);
                    }
                    table.combine(how, first, second)
                }
                _ => {
                    let (numbers, possible) = (
                        number..LEN.min(number + (1 << random.u32(..9))),
                        [(); 3].map(|()| random.bool()),
                    );
                    list[numbers.clone()].fill(possible);
                    table.assign(first, numbers, possible)
                }
            };
            assert!((0..LEN).all(|number| table.get(states, number) == list[number]));
            assert_eq!(table.last_due(states), list.iter().rposition(|it| it[1]));
            let partly = list.iter().rposition(|it| it[0] && it[1]);
            assert_eq!(table.last_partly_deferred(states), partly);
            assert!(all.iter().all(|it| (it.0 == states) == (it.1 == list)));
            all.push((states, list));
        }
    }
}
