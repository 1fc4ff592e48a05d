//! Keeping apart the kinds of code that cannot share a process.
//!
//! Abort-model code has lost its handlers, so a jump over it would skip them silently. A process
//! therefore holds either that model's code or the others', and while abort-model code can run,
//! no throw may jump, not even a host's.
//!
//! While walk-model code can run, every throw walks. So no code with handlers may be there that a walk cannot leave.

use core::ops::DerefMut;
use core::sync::atomic::Ordering::AcqRel;
use std::sync::Mutex;

use super::addresses::Code;
use crate::fork::lock;
use crate::hooks::table::{self, Concern, HOOKS};
#[cfg(can_walk)]
use crate::walk::walkers;

/// How a walk of the stack gets through some code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frames {
    /// By unwind tables or a table of calls.
    Described,
    /// It does not.
    Undescribed,
    /// The code is in the walk model, and was placed by a module.
    Walked,
    /// The same, by a loader of the user's.
    WalkedInLoader,
}

/// The kinds of code that cannot be in the process together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Aborting,
    Described,
    Undescribed,
    Walked,
}

/// How many reservations of each kind are held.
static HELD: Mutex<[usize; 4]> = Mutex::new([0; 4]);

impl Kind {
    /// Why it cannot be added to what is held.
    fn obstacle(self, held: &[usize; 4]) -> Option<&'static str> {
        let is_held = |kind: Self| held[kind as usize] > 0;
        let has_handlers = [Self::Described, Self::Undescribed, Self::Walked]
            .map(is_held)
            .contains(&true);
        let has_walker = is_held(Self::Walked) || table::has_walkers();
        if (self == Self::Aborting && has_handlers)
            || (self != Self::Aborting && is_held(Self::Aborting))
        {
            Some("the abort model cannot share a process with code that has handlers")
        } else if (self == Self::Walked && is_held(Self::Undescribed))
            || (self == Self::Undescribed && has_walker)
        {
            Some(
                "the walk model cannot share a process with code of another model that has neither unwind tables nor backtraces",
            )
        } else {
            None
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Free,
    /// It is held, but there is no code that can run.
    Held,
    Loaded,
}

/// The right of one JIT or loader to have its kind of code in this process.
///
/// If it is dropped while its code is loaded it stays held, because the code can still run.
#[derive(Debug)]
pub struct Reservation {
    code: Code,
    frames: Frames,
    state: Mutex<State>,
}

impl Reservation {
    /// One that is not held yet.
    pub const fn new(code: Code, frames: Frames) -> Self {
        let state = Mutex::new(State::Free);
        Self {
            code,
            frames,
            state,
        }
    }

    /// What its code was compiled for.
    pub fn code(&self) -> Code {
        self.code
    }

    /// Holds it, or says what the process has that this kind cannot mix with.
    pub fn reserve(&self) -> Result<(), &'static str> {
        self.hold().map(drop)
    }

    /// Says that its code can run from now on. False if it cannot be [reserved](Self::reserve).
    #[must_use]
    pub fn load(&self) -> bool {
        let Ok(mut state) = self.hold() else {
            return false;
        };
        if core::mem::replace(&mut *state, State::Loaded) == State::Held {
            if self.code == Code::Aborting {
                table::activate(Concern::EveryThrow);
                HOOKS.jump_bans.fetch_add(1, AcqRel);
            }
            #[cfg(can_walk)]
            if let Some(walker) = self.walker() {
                crate::throw::walked::add_walker(walker);
            }
        }
        true
    }

    /// Says that none of its code can run any more, and gives it up.
    pub fn release(&self) {
        let mut state = lock(&self.state);
        if *state == State::Loaded {
            if self.code == Code::Aborting {
                HOOKS.jump_bans.fetch_sub(1, AcqRel);
                table::deactivate(Concern::EveryThrow);
            }
            #[cfg(can_walk)]
            if let Some(walker) = self.walker() {
                walkers::remove(walker);
            }
        }
        if *state != State::Free {
            lock(&HELD)[self.kind() as usize] -= 1;
        }
        *state = State::Free;
    }

    fn hold(&self) -> Result<impl DerefMut<Target = State>, &'static str> {
        let mut state = lock(&self.state);
        if *state == State::Free {
            let mut held = lock(&HELD);
            self.kind().obstacle(&held).map_or(Ok(()), Err)?;
            held[self.kind() as usize] += 1;
            *state = State::Held;
        }
        Ok(state)
    }

    fn kind(&self) -> Kind {
        match (self.code, self.frames) {
            (Code::Aborting, _) => Kind::Aborting,
            (_, Frames::Described) => Kind::Described,
            (_, Frames::Undescribed) => Kind::Undescribed,
            (_, Frames::Walked | Frames::WalkedInLoader) => Kind::Walked,
        }
    }

    #[cfg(can_walk)]
    fn walker(&self) -> Option<walkers::Walker> {
        match self.frames {
            Frames::Walked => Some(walkers::Walker::Module),
            Frames::WalkedInLoader => Some(walkers::Walker::Loader),
            Frames::Described | Frames::Undescribed => None,
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if *lock(&self.state) == State::Held {
            self.release();
        }
    }
}
