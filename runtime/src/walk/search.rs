//! Finding the nearest call that has handlers in the walk model, and landing in its frame.
//!
//! Such a function keeps all that its handlers need in its frame, and has saved its caller's registers if it can
//! resume. So a landing restores none.

use super::host::{self, End};
use super::registers::Registers;
use super::stack::{Step, Walk, cached_walked_call};
use crate::abi::backtrace::WalkedCall;
use crate::abi::{LandingRecord, message};
use crate::chain::check_other_chains;
use crate::fatal::{fatal, report};
use crate::hooks::{notify, table};
use crate::{Exception, arch};

/// A frame whose running call has handlers.
#[derive(Clone, Copy)]
pub(crate) struct Landing {
    code: usize,
    pub(crate) frame_pointer: usize,
    pad: u32,
}

impl Landing {
    #[inline(always)]
    fn of(call: WalkedCall, frame: Registers) -> Option<Self> {
        (call.distance() != 0).then(|| Self {
            code: frame.address + call.distance() as usize,
            frame_pointer: frame.frame_pointer,
            pad: call.pad(),
        })
    }

    /// Where a throw lands instead of taking `step` out of `frame`.
    #[inline(always)]
    fn before(step: Step, frame: Registers) -> Option<Self> {
        match step {
            Step::Generated(call) => Self::of(WalkedCall(call.walked), frame),
            Step::Host(_) => None,
        }
    }

    /// Runs the jump hooks, and then enters the frame.
    ///
    /// # Safety
    ///
    /// The frame is live, and the [safety rules](crate#safety-rules) hold for those below it.
    pub(crate) unsafe fn jump(self, exception: Exception) -> ! {
        let record = self.code - LandingRecord::CODE as usize;
        // SAFETY: the caller's contract. A record stands before each landing's code.
        unsafe {
            let depth = (*core::ptr::with_exposed_provenance::<LandingRecord>(record)).depth;
            let frame = self.frame_pointer - depth as usize;
            check_other_chains(frame as u64);
            notify::before_jump(&exception, frame as *const u8);
            self.enter(exception)
        }
    }

    /// [`jump`](Self::jump) without the hooks, under the same contract.
    #[inline(always)]
    unsafe fn enter(self, exception: Exception) -> ! {
        // SAFETY: the caller's contract.
        unsafe { arch::enter_walked(self.code, exception, self.frame_pointer, self.pad) }
    }
}

/// A throw's usual way: it leaves only walk-model frames that a walk has met before, among which no context can be.
/// If it meets any other frame, it returns the frame pointer of the last that it has left.
///
/// # Safety
///
/// `thrower` is the frame pointer of the walk-model function that throws, and no hook is to run.
#[inline(always)]
pub(crate) unsafe fn land_among_cached_frames(mut thrower: usize, exception: Exception) -> usize {
    loop {
        // SAFETY: the caller's contract, which holds for each caller that is in the walk model too.
        unsafe {
            let frame = Registers::above(thrower);
            let Some(call) = cached_walked_call(frame.address) else {
                return thrower;
            };
            if let Some(landing) = Landing::of(call, frame) {
                landing.enter(exception)
            }
            thrower = frame.frame_pointer;
        }
    }
}

/// A walk that leaves no frame unseen. There is none while the process has no walk-model code.
pub(crate) struct Search(Option<Walk>);

impl Search {
    /// From the function that this is inlined into.
    #[inline(always)]
    pub(crate) fn from_here() -> Self {
        // A closure would have a frame of its own, which is gone when the walk starts.
        Self(match table::has_walkers() {
            true => Some(Walk::from(Registers::here())),
            false => None,
        })
    }

    /// # Safety
    ///
    /// It is the frame pointer of a live frame in the walk model.
    #[inline(always)]
    pub(crate) unsafe fn above(frame_pointer: usize) -> Self {
        // SAFETY: the caller's contract.
        Self(Some(Walk::from(unsafe { Registers::above(frame_pointer) })))
    }

    /// Goes on as far as the frame that has the context at `link`, or for 0 to the end of the stack. If it cannot,
    /// it ends the process.
    ///
    /// It never reads the context, which may be half written if a signal has interrupted its function.
    ///
    /// # Safety
    ///
    /// The frame that the search started from is live.
    #[inline(always)]
    pub(crate) unsafe fn landing_before(
        &mut self,
        link: u64,
        exception: &Exception,
    ) -> Option<Landing> {
        let walk = self.0.as_mut()?;
        if (1..arch::stack_pointer() as u64).contains(&link) {
            // SAFETY: the caller's contract.
            return Some(unsafe { landing_in_signal_handler(walk.registers) });
        }
        while link == 0 || walk.registers.stack_pointer as u64 <= link {
            let frame = walk.registers;
            let moved = match walk.step() {
                Some(step) if let landing @ Some(_) = Landing::before(step, frame) => {
                    return landing;
                }
                // SAFETY: the caller's contract. Each step leads to a live frame.
                Some(step) => unsafe { walk.take(step) },
                None => Err(End::OfStack),
            };
            match moved {
                Ok(()) if is_called_by(frame, walk.registers) => {}
                Err(End::OfStack) if link == 0 => return None,
                _ => lost(frame.address, moved.err(), link, exception),
            }
        }
        None
    }
}

/// The search for a context that is not above the thrower, and so cannot say how far to go. It is the interrupted
/// code's if a signal handler runs on another stack, and then the handler has none. Otherwise it is dead, and may hide
/// live ones, so the process ends.
///
/// # Safety
///
/// The frame at `start` is live.
#[cold]
unsafe fn landing_in_signal_handler(start: Registers) -> Landing {
    let (mut walk, mut first) = (Walk::from(start), None);
    // SAFETY: the caller's contract. Each step leads to a live frame.
    unsafe {
        while walk.registers.address != 0 {
            let frame = walk.registers;
            if let Some(landing) = first
                && host::ends_a_signal(frame.address)
            {
                return landing;
            }
            let Some(step) = walk.step() else { break };
            first = first.or(Landing::before(step, frame));
            if walk.take(step).is_err() || !is_called_by(frame, walk.registers) {
                break;
            }
        }
    }
    fatal(format_args!("{}", message::DEAD_CONTEXT))
}

/// False if a step has led to another stack.
#[inline(always)]
fn is_called_by(frame: Registers, caller: Registers) -> bool {
    frame.stack_pointer < caller.stack_pointer && caller.stack_pointer <= host::end_of_stack()
}

#[cold]
fn lost(address: usize, end: Option<End>, link: u64, exception: &Exception) -> ! {
    let why = match end {
        Some(End::NoTables) => "has no unwind tables that lead to its caller",
        Some(End::Unregistered) => {
            "is generated code whose table of calls is not registered: its object's constructor has \
             not run, another runtime has the table, or a loader has made no `CallTable`"
        }
        Some(End::OfStack) | None => "is the last on its stack, and the newest try is on another",
    };
    let place = host::place_of(address);
    let message = format_args!(
        "a throw with tag {} cannot look for the walk model's handlers beyond the frame at {place}, which {why}",
        exception.tag
    );
    if link != 0 || end == Some(End::Unregistered) {
        fatal(message)
    }
    // Many a stack ends in a frame without tables.
    report(message);
    notify::uncaught(exception)
}
