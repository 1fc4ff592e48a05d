//! Choices drawn from a fuzzer's bytes.

use std::ops::RangeInclusive;

use arbitrary::Unstructured;

/// When the bytes run out, every choice is the first one and every chance fails. The generator
/// lists its simplest option first, so fewer bytes make a smaller program.
pub struct Dice<'a>(pub Unstructured<'a>);

impl Dice<'_> {
    pub fn within(&mut self, range: RangeInclusive<usize>) -> usize {
        let first = *range.start();
        self.0.int_in_range(range).unwrap_or(first)
    }

    pub fn below(&mut self, count: usize) -> usize {
        self.within(0..=count - 1)
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == count - 1
    }

    pub fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())].clone()
    }

    pub fn pick_any<T: Clone>(&mut self, options: impl IntoIterator<Item = T>) -> Option<T> {
        let options = Vec::from_iter(options);
        (!options.is_empty()).then(|| self.pick(&options))
    }

    /// Mostly at most `usual`, sometimes up to `rare`.
    pub fn count(&mut self, usual: usize, rare: usize) -> usize {
        let most = if self.one_in(6) { rare } else { usual };
        self.within(0..=most)
    }
}
