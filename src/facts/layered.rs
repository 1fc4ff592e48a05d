//! A map that is cheap to copy while it goes on growing.
//!
//! It is a stack of *layers*, which copies share. An insertion goes into the top layer if no copy
//! has that, and otherwise starts a new one. Layers are merged so that each is more than twice the
//! size of the next, which makes a copy, a lookup and (amortised) an insertion logarithmic. A map
//! that is never copied has one layer.

use std::hash::Hash;
use std::sync::Arc;

use cranelift_codegen::FxHashMap;

#[derive(Clone)]
pub(crate) struct LayeredMap<K, V> {
    /// Oldest first. A later layer's entry hides an earlier one's.
    layers: Vec<Arc<FxHashMap<K, V>>>,
}

impl<K, V> Default for LayeredMap<K, V> {
    fn default() -> Self {
        Self { layers: Vec::new() }
    }
}

impl<K: Clone + Eq + Hash, V: Clone> LayeredMap<K, V> {
    pub(crate) fn get(&self, key: &K) -> Option<&V> {
        self.layers.iter().rev().find_map(|layer| layer.get(key))
    }

    pub(crate) fn contains_key(&self, key: &K) -> bool {
        self.get(key).is_some()
    }

    pub(crate) fn insert(&mut self, key: K, value: V) {
        match self.layers.last_mut().and_then(Arc::get_mut) {
            Some(top) => _ = top.insert(key, value),
            None => (self.layers).push(Arc::new(FxHashMap::from_iter([(key, value)]))),
        }
        while let [.., below, top] = &mut self.layers[..]
            && below.len() <= 2 * top.len()
        {
            let top = Arc::unwrap_or_clone(std::mem::take(top));
            Arc::make_mut(below).extend(top);
            self.layers.pop();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_keep_what_they_had_in_few_layers() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut map, mut plain) = (LayeredMap::default(), FxHashMap::default());
        let mut copies = Vec::new();
        for step in 0..2000 {
            let key = random.u32(..500);
            map.insert(key, step);
            plain.insert(key, step);
            assert!(map.layers.len() <= 1 + plain.len().ilog2() as usize);
            if random.u32(..4) == 0 {
                copies.push((map.clone(), plain.clone()));
            }
        }
        for (map, plain) in copies {
            assert!((0..500).all(|key| map.get(&key) == plain.get(&key)));
        }
    }
}
