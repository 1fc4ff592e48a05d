//! Definitions that stay out of each link until something changes for them.

use std::collections::VecDeque;

use cranelift_codegen::FxHashMap;
use cranelift_module::FuncOrDataId;

use super::definition::Definition;
use super::obstacle::Obstacle;

/// Nothing announces that the process or a lookup function has gained a symbol, so the linker has to ask.
/// Each link asks again for this many, which takes about as long as linking one small function.
const MOST_RECENT: usize = 16;

#[derive(Default)]
pub(super) struct Parked {
    definitions: FxHashMap<FuncOrDataId, (Definition, Obstacle)>,
    /// For each missing symbol, the definitions whose obstacle it is.
    waiting: FxHashMap<FuncOrDataId, Vec<FuncOrDataId>>,
    /// The symbols that were missed last.
    recent: VecDeque<FuncOrDataId>,
}

impl Parked {
    pub(super) fn park(&mut self, id: FuncOrDataId, definition: Definition, obstacle: Obstacle) {
        if let Obstacle::Missing(symbol) = obstacle {
            self.waiting.entry(symbol).or_default().push(id);
            self.recent.retain(|&other| other != symbol);
            self.recent.push_front(symbol);
            self.recent.truncate(MOST_RECENT);
        }
        self.definitions.insert(id, (definition, obstacle));
    }

    pub(super) fn obstacle(&self, id: FuncOrDataId) -> Option<&Obstacle> {
        self.definitions.get(&id).map(|(_, obstacle)| obstacle)
    }

    pub(super) fn is_awaited(&self, symbol: FuncOrDataId) -> bool {
        self.waiting.contains_key(&symbol)
    }

    pub(super) fn all_awaited(&self) -> Vec<FuncOrDataId> {
        self.waiting.keys().copied().collect()
    }

    pub(super) fn recently_missed(&self) -> Vec<FuncOrDataId> {
        self.recent.iter().copied().collect()
    }

    /// Gives back the definitions that wait for `symbol`.
    pub(super) fn wake(
        &mut self,
        symbol: FuncOrDataId,
    ) -> impl Iterator<Item = (FuncOrDataId, (Definition, Obstacle))> {
        let ids = self.waiting.remove(&symbol).into_iter().flatten();
        ids.filter_map(|id| self.definitions.remove_entry(&id))
    }
}
