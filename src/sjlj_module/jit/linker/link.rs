//! Linking all that can be linked. It is linear in the references of what is new, or has been woken.

use std::collections::BTreeMap;
use std::sync::MutexGuard;

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::{FxHashMap, FxHashSet};
use cranelift_jit::JITModule;
use cranelift_module::{FuncId, FuncOrDataId, Linkage, ModuleRelocTarget, ModuleResult};
use cranelift_sjlj_runtime::jit::Helper;

use super::definition::{Placement, Target};
use super::obstacle::Obstacle;
use super::state::{Linker, Unlinked};
use crate::error::{Error, contain_panic};

/// Which definitions are blocked, in one attempt to link.
#[derive(Default)]
struct Blocked {
    obstacles: BTreeMap<FuncOrDataId, Obstacle>,
    /// For each unlinked definition, those that refer to it.
    users: FxHashMap<FuncOrDataId, Vec<FuncOrDataId>>,
}

impl Blocked {
    /// Blocks these definitions, and all that need them.
    fn spread(&mut self, mut work: Vec<(FuncOrDataId, Obstacle)>) {
        while let Some((id, obstacle)) = work.pop() {
            if !self.obstacles.contains_key(&id) {
                let users = self.users.get(&id).into_iter().flatten();
                work.extend(users.map(|&user| (user, obstacle.clone())));
                self.obstacles.insert(id, obstacle);
            }
        }
    }
}

/// The addresses of what lies outside the unlinked definitions.
type Outside = FxHashMap<Target, Result<usize, Obstacle>>;

fn fail_all(placed: &[(FuncOrDataId, Placement)], why: Obstacle) -> Vec<(FuncOrDataId, Obstacle)> {
    placed.iter().map(|&(id, _)| (id, why.clone())).collect()
}

impl Linker<JITModule> {
    /// `SjljModule::finalize_definitions` says which obstacles are errors. The `refused` functions are held
    /// back, each with its error. So is all that needs a helper among the `promised`.
    pub(crate) fn link(
        &mut self,
        refused: Vec<(FuncId, Error)>,
        promised: &EntitySet<FuncId>,
    ) -> ModuleResult<()> {
        // 1. Find what each definition needs from outside, and block those that cannot have it.
        let is_retry = (self.unlinked.values()).all(|unlinked| unlinked.obstacle.is_some());
        self.wake(is_retry);
        let mut outside = self.look_outside();
        for (&target, found) in &mut outside {
            if let Target::Symbol(FuncOrDataId::Func(id), _) = target
                && promised.contains(id)
                && found
                    .as_ref()
                    .is_ok_and(|&address| Helper::exists_at(address))
            {
                *found = Err(Obstacle::WrongPromise(id));
            }
        }
        let mut blocked = self.block_those_that_lack(&outside);
        let refusal = |(id, error): &(FuncId, Error)| {
            (
                FuncOrDataId::Func(*id),
                Obstacle::Refused(*id, error.to_string()),
            )
        };
        blocked.spread(refused.iter().map(refusal).collect());

        // 2. Place again those whose last copy was spent while they were blocked.
        for (&id, unlinked) in &mut self.unlinked {
            if unlinked.placement.is_none() && !blocked.obstacles.contains_key(&id) {
                let placed = unlinked.definition.place(
                    id,
                    &self.declarations,
                    &mut *self.jit.lock(),
                    &self.lookup,
                );
                unlinked.placement = Some(placed?);
            }
        }

        // 3. Give the aliases their addresses, and block the definitions that are out of reach.
        let placed = self
            .unlinked
            .iter()
            .filter_map(|(&id, unlinked)| Some((id, unlinked.placement?)));
        let placed: Vec<(FuncOrDataId, Placement)> = placed.collect();
        let mut hopeless = Vec::new();
        for &(id, placement) in &placed {
            let mut addresses = None;
            if !blocked.obstacles.contains_key(&id) {
                let aimed = self.aim(id, placement, &outside);
                addresses = aimed.map_err(|obstacle| hopeless.push((id, obstacle))).ok();
            }
            let addresses = addresses.unwrap_or_else(|| self.aim_at_itself(id, placement));
            self.lookup.set_aliases(placement.first_alias, &addresses);
        }

        // 4. Let the JIT relocate every copy. If it fails, nobody knows how far it got.
        match contain_panic(|| self.jit.lock().finalize_definitions()) {
            Ok(Ok(())) => {}
            // The memory refused, and may not the next time.
            Ok(Err(error)) => {
                blocked.spread(fail_all(&placed, Obstacle::Failed(format!("{error:#}"))))
            }
            Err(panic) => hopeless.extend(fail_all(&placed, Obstacle::Panicked(panic))),
        }
        blocked.spread(hopeless);

        // 5. Keep the blocked definitions for another time.
        match self.settle(blocked, is_retry) {
            Some(Obstacle::Refused(id, _))
                if let Some((_, error)) = refused.into_iter().find(|it| it.0 == id) =>
            {
                Err(error.into())
            }
            Some(obstacle) => Err(self.explain(&obstacle).into()),
            None => Ok(()),
        }
    }

    /// The JIT's id for something that is linked.
    ///
    /// # Panics
    ///
    /// If it is not.
    #[track_caller]
    pub(crate) fn finalized(&self, id: FuncOrDataId) -> (MutexGuard<'_, JITModule>, FuncOrDataId) {
        if let Some(&own) = self.linked.get(&id) {
            return (self.jit.lock(), own);
        }
        let (name, _) = self.describe(id);
        match self.obstacle(id) {
            Some(obstacle) => panic!("{name} could not be linked: {}", self.explain(obstacle)),
            None if self.unlinked.contains_key(&id) => panic!("{name} is not finalized yet"),
            None => panic!("{name} is not defined"),
        }
    }

    fn obstacle(&self, id: FuncOrDataId) -> Option<&Obstacle> {
        (self.parked.obstacle(id)).or_else(|| self.unlinked.get(&id)?.obstacle.as_ref())
    }

    /// `SjljModule::get_address` says what this is.
    pub(crate) fn address(&self, target: &ModuleRelocTarget) -> Result<usize, Error> {
        let found = match Target::of(target).map_err(Error::Link)? {
            Target::LibCall(call) => {
                (self.lookup.libcall(&mut self.jit.lock(), call)).map_err(Obstacle::MissingLibCall)
            }
            Target::Symbol(id, offset) => {
                let start = match self.unlinked.get(&id) {
                    None => self.find(id),
                    Some(unlinked) => match (unlinked.placement, &unlinked.obstacle) {
                        (Some(placement), _) => Ok(self.start_of(placement.id)),
                        (None, why) => Err(why.clone().expect("only a link spends a copy")),
                    },
                };
                start.map(|start| start + offset as usize)
            }
        };
        found.map_err(|obstacle| self.explain(&obstacle))
    }

    pub(crate) fn has_linked_anything(&self) -> bool {
        !self.linked.is_empty()
    }

    pub(super) fn start_of(&self, own: FuncOrDataId) -> usize {
        self.jit.lock().get_address(&own.into()).expose_provenance()
    }

    /// Takes back the parked definitions whose symbol has come. It asks about the symbols that this link defines
    /// or needs, and those that were missed last. If nothing is new, it asks about all.
    fn wake(&mut self, is_retry: bool) {
        let mut symbols = match is_retry {
            true => self.parked.all_awaited(),
            false => self.parked.recently_missed(),
        };
        symbols.extend(self.unlinked.keys());
        symbols.extend(
            self.unlinked
                .values()
                .flat_map(|unlinked| unlinked.definition.symbols()),
        );
        let mut asked = FxHashSet::default();
        while let Some(symbol) = symbols.pop() {
            if let Some(&Obstacle::Missing(cause)) = self.parked.obstacle(symbol) {
                symbols.push(cause);
            } else if self.parked.is_awaited(symbol)
                && asked.insert(symbol)
                && (self.unlinked.contains_key(&symbol) || self.find(symbol).is_ok())
            {
                for (id, (definition, obstacle)) in self.parked.wake(symbol) {
                    symbols.extend(definition.symbols());
                    let unlinked = Unlinked {
                        definition,
                        placement: None,
                        obstacle: Some(obstacle),
                    };
                    self.unlinked.insert(id, unlinked);
                }
            }
        }
    }

    fn look_outside(&mut self) -> Outside {
        let references = (self.unlinked.values()).flat_map(|it| &it.definition.references);
        let targets = references.map(|reference| reference.target).filter(
            |target| !matches!(target, Target::Symbol(id, _) if self.unlinked.contains_key(id)),
        );
        let mut outside = Outside::default();
        for target in Vec::from_iter(targets) {
            outside
                .entry(target)
                .or_insert_with(|| self.resolve(target));
        }
        outside
    }

    fn resolve(&mut self, target: Target) -> Result<usize, Obstacle> {
        let (id, offset) = match target {
            Target::Symbol(id, offset) => (id, offset),
            Target::LibCall(call) => {
                let known = self.libcalls.entry(call);
                let address =
                    known.or_insert_with(|| self.lookup.libcall(&mut self.jit.lock(), call));
                return address.clone().map_err(Obstacle::MissingLibCall);
            }
        };
        Ok(self.find(id)? + offset as usize)
    }

    /// The address of something that this link does not try.
    fn find(&self, id: FuncOrDataId) -> Result<usize, Obstacle> {
        if let Some(obstacle) = self.parked.obstacle(id) {
            return Err(obstacle.clone());
        }
        let import = |name: String| self.lookup.import(&mut self.jit.lock(), &name);
        let start = match self.linked.get(&id) {
            Some(&own) => Some(self.start_of(own)),
            None => match self.describe(id) {
                (name, Linkage::Import) => import(name),
                (name, Linkage::Preemptible) => import(name).or(Some(0)),
                _ => None,
            },
        };
        start.ok_or(Obstacle::Missing(id))
    }

    fn block_those_that_lack(&self, outside: &Outside) -> Blocked {
        let mut blocked = Blocked::default();
        let mut lacking = Vec::new();
        for (&id, unlinked) in &self.unlinked {
            let mut own = None;
            for reference in &unlinked.definition.references {
                match (outside.get(&reference.target), reference.target) {
                    (Some(found), _) => own = own.or(found.as_ref().err()),
                    (None, Target::Symbol(used, _)) => {
                        blocked.users.entry(used).or_default().push(id)
                    }
                    (None, Target::LibCall(_)) => {}
                }
            }
            lacking.extend(own.map(|obstacle| (id, obstacle.clone())));
        }
        blocked.spread(lacking);
        blocked
    }

    /// An address for each reference of a definition that has all it needs.
    fn aim(
        &self,
        id: FuncOrDataId,
        placement: Placement,
        outside: &Outside,
    ) -> Result<Vec<usize>, Obstacle> {
        let (definition, start) = (&self.unlinked[&id].definition, self.start_of(placement.id));
        let address_of = |target| match (outside.get(&target), target) {
            (Some(found), _) => found.clone(),
            (None, Target::Symbol(used, offset)) => {
                let placement = self.unlinked[&used].placement.expect("it is not blocked");
                Ok(self.start_of(placement.id) + offset as usize)
            }
            (None, Target::LibCall(_)) => unreachable!("every libcall is outside"),
        };
        let references = definition.references.iter();
        let mut addresses = references
            .map(|reference| address_of(reference.target))
            .collect::<Result<Vec<_>, _>>()?;
        for relocation in &definition.relocations {
            let (reference, address) = (
                &definition.references[relocation.reference],
                &mut addresses[relocation.reference],
            );
            match (
                relocation.reaches(start, *address),
                reference.veneer,
                reference.target,
            ) {
                (true, ..) => {}
                (false, Some(veneer), _) => *address = start + veneer,
                (false, None, target) => {
                    let to = match target {
                        Target::Symbol(used, _) => self.describe(used).0,
                        Target::LibCall(call) => call.to_string(),
                    };
                    return Err(Obstacle::TooFar { from: id, to });
                }
            }
        }
        Ok(addresses)
    }

    /// Addresses that every relocation reaches, for a copy that will not run.
    fn aim_at_itself(&self, id: FuncOrDataId, placement: Placement) -> Vec<usize> {
        let start = self.start_of(placement.id);
        let references = self.unlinked[&id].definition.references.iter();
        let address_of = |target| match target {
            // The JIT checks these against each other on riscv64.
            Target::Symbol(used, offset) if used == id => start + offset as usize,
            _ => start,
        };
        references
            .map(|reference| address_of(reference.target))
            .collect()
    }

    /// Returns the obstacle to report: one that is news, or the last one again if nothing is new.
    fn settle(&mut self, mut blocked: Blocked, is_retry: bool) -> Option<Obstacle> {
        let mut blamed = std::mem::take(&mut self.blamed);
        blamed.retain(|_| is_retry);
        for (id, mut unlinked) in std::mem::take(&mut self.unlinked) {
            let placement = unlinked.placement.take();
            let Some(obstacle) = blocked.obstacles.remove(&id) else {
                let own = placement.expect("it is not blocked").id;
                let start = self.start_of(own);
                (self.newly_linked).push((id, start..start + unlinked.definition.size()));
                self.linked.insert(id, own);
                continue;
            };
            if unlinked.obstacle.as_ref() != Some(&obstacle) {
                blamed.push(id);
            }
            if obstacle.may_pass() {
                unlinked.obstacle = Some(obstacle);
                self.unlinked.insert(id, unlinked);
            } else {
                self.parked.park(id, unlinked.definition, obstacle);
            }
        }
        blamed.retain(|id| !self.linked.contains_key(id));
        blamed.sort_unstable();
        blamed.dedup();
        self.blamed = blamed;
        self.obstacle(*self.blamed.first()?).cloned()
    }

    fn explain(&self, obstacle: &Obstacle) -> Error {
        match obstacle {
            Obstacle::Missing(id) => {
                Error::symbol(self.describe(*id).0, "it is used, but defined nowhere")
            }
            Obstacle::MissingLibCall(name) => Error::symbol(
                name,
                "Cranelift needs it as a libcall, but it is defined nowhere",
            ),
            Obstacle::WrongPromise(id) => {
                Error::wrong_promise(self.describe(FuncOrDataId::Func(*id)).0)
            }
            Obstacle::TooFar { from, to } => Error::symbol(
                to,
                format!(
                    "{} takes its address as `colocated`, from too far away; clear that flag, or give \
                 the JIT an `ArenaMemoryProvider`",
                    self.describe(*from).0
                ),
            ),
            Obstacle::Refused(_, reason)
            | Obstacle::Failed(reason)
            | Obstacle::Panicked(reason) => Error::Link(reason.clone()),
        }
    }
}
