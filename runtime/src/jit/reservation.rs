//! Keeping the abort model apart from the others.
//!
//! Abort-model code has lost its handlers, so a jump over it would skip them silently. A process
//! therefore holds either that model's code or the other two's, and while abort-model code can run,
//! no throw may jump, not even a host's.

use core::ops::DerefMut;
use core::sync::atomic::AtomicIsize;
use core::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::Mutex;

use super::addresses::Code;
use crate::fork::lock;
use crate::hooks::table::{self, HOOKS};

/// How many reservations are held: negative for the abort model, positive for the others.
static HELD: AtomicIsize = AtomicIsize::new(0);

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
    state: Mutex<State>,
}

impl Reservation {
    /// One that is not held yet.
    pub const fn new(code: Code) -> Self {
        let state = Mutex::new(State::Free);
        Self { code, state }
    }

    /// What its code was compiled for.
    pub fn code(&self) -> Code {
        self.code
    }

    /// Holds it. False if the process has code that this kind cannot mix with.
    #[must_use]
    pub fn reserve(&self) -> bool {
        *self.try_to_hold() != State::Free
    }

    /// Says that its code can run from now on. False as for [`reserve`](Self::reserve).
    #[must_use]
    pub fn load(&self) -> bool {
        let mut state = self.try_to_hold();
        if *state == State::Held {
            *state = State::Loaded;
            if self.code == Code::Aborting {
                table::activate();
                HOOKS.jump_bans.fetch_add(1, AcqRel);
            }
        }
        *state != State::Free
    }

    /// Says that none of its code can run any more, and gives it up.
    pub fn release(&self) {
        let mut state = lock(&self.state);
        if *state == State::Loaded && self.code == Code::Aborting {
            HOOKS.jump_bans.fetch_sub(1, AcqRel);
            table::deactivate();
        }
        if *state != State::Free {
            HELD.fetch_sub(self.sign(), AcqRel);
        }
        *state = State::Free;
    }

    fn try_to_hold(&self) -> impl DerefMut<Target = State> {
        let mut state = lock(&self.state);
        let join = |count: isize| (count.signum() != -self.sign()).then_some(count + self.sign());
        if *state == State::Free && HELD.fetch_update(AcqRel, Acquire, join).is_ok() {
            *state = State::Held;
        }
        state
    }

    fn sign(&self) -> isize {
        if self.code == Code::Aborting { -1 } else { 1 }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if *lock(&self.state) == State::Held {
            self.release();
        }
    }
}
