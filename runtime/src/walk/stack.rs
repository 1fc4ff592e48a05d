//! The way from one frame to the next.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};

use super::host::{self, End, Lifetime};
use super::registers::Registers;
use super::table::Call;
use super::{cache, jit_code, registry, sources, walkers};
use crate::abi::backtrace::WalkedCall;
use crate::signals;

/// What the cache is up to date with.
static GENERATION: AtomicUsize = AtomicUsize::new(0);
static LIBRARIES_UNLOADED: AtomicUsize = AtomicUsize::new(0);

std::thread_local! {
    /// A signal handler that finds this set keeps away from the loader. glibc's lock is recursive, but not while it is
    /// being taken. To hold signals back instead would cost each walk through a library two system calls.
    static IS_ASKING_LOADER: AtomicBool = const { AtomicBool::new(false) };
}

#[derive(Clone, Copy)]
pub(crate) enum Step {
    Generated(Call),
    Host(host::Step),
}

impl Step {
    /// The bits below a walked call's mark. In the first word of a host's step they are not all 0, and the mark is.
    const HOST_BITS: u64 = WalkedCall::MARK - 1;

    fn to_words(self) -> [u64; 2] {
        match self {
            Self::Generated(Call { frame, walked }) => [walked, frame],
            Self::Host(step) => step.to_words(),
        }
    }

    #[inline(always)]
    fn from_words(words @ [walked, frame]: [u64; 2]) -> Self {
        match walked & Self::HOST_BITS {
            0 => Self::Generated(Call { frame, walked }),
            _ => Self::Host(host::Step::from_words(words)),
        }
    }
}

/// The call that returns to `address`, if the cache says that it is in the walk model. That needs no [`Walk`],
/// because only this runtime's own tables put one there, and they take it out as they go.
#[cfg(can_walk)]
#[inline(always)]
pub(super) fn cached_walked_call(address: usize) -> Option<WalkedCall> {
    let [word, _] = cache::get(address)?;
    (word & WalkedCall::MARK != 0).then_some(WalkedCall(word))
}

pub(crate) struct Walk {
    pub(super) registers: Registers,
    /// Whether the cache has been checked against the loader.
    knows_libraries: bool,
}

impl Walk {
    #[inline(always)]
    pub(crate) fn from(registers: Registers) -> Self {
        cache::clear_if_changed(sources::generation(), &GENERATION);
        Self {
            registers,
            knows_libraries: false,
        }
    }

    /// How to leave the present frame. `None` past the end of the stack.
    #[inline(always)]
    pub(crate) fn step(&mut self) -> Option<Step> {
        let address = Some(self.registers.address).filter(|&address| address != 0)?;
        match Step::from_words(look_up(address)) {
            Step::Host(step) if step.is_in_unloadable_library() && !self.knows_libraries => {
                self.knows_libraries = forget_unloaded_libraries();
                let look_up = if self.knows_libraries { look_up } else { find };
                Some(Step::from_words(look_up(address)))
            }
            step => Some(step),
        }
    }

    /// Goes to the caller.
    ///
    /// # Safety
    ///
    /// The present frame is live, and `step` is its own.
    #[inline(always)]
    pub(crate) unsafe fn take(&mut self, step: Step) -> Result<(), End> {
        // SAFETY: the caller's contract. A table says that a generated frame is Cranelift's.
        self.registers = unsafe {
            match step {
                Step::Generated(_) => Registers::above(self.registers.frame_pointer),
                Step::Host(step) => host::take(step, self.registers)?,
            }
        };
        Ok(())
    }

    /// Goes on by the frame record, where the ABI asks every function for one. A function that keeps none hides its
    /// caller, so a throw must not do this.
    ///
    /// # Safety
    ///
    /// The present frame is live.
    pub(crate) unsafe fn guess(&mut self) -> bool {
        let can_guess = host::HAS_RECORDS && self.registers.frame_pointer != 0;
        if can_guess {
            // SAFETY: the ABI's promise, and the caller's.
            self.registers = unsafe { Registers::above(self.registers.frame_pointer) };
        }
        can_guess
    }
}

#[inline(always)]
fn look_up(address: usize) -> [u64; 2] {
    cache::get(address).unwrap_or_else(|| find(address))
}

/// Another library may have taken the place of the one that a step was found in. False if nobody can tell now.
#[inline(never)]
fn forget_unloaded_libraries() -> bool {
    IS_ASKING_LOADER.with(|is_asking| {
        if is_asking.load(Relaxed) {
            return false;
        }
        is_asking.store(true, Relaxed);
        compiler_fence(SeqCst);
        let unloaded = host::libraries_unloaded();
        compiler_fence(SeqCst);
        is_asking.store(false, Relaxed);
        cache::clear_if_changed(unloaded, &LIBRARIES_UNLOADED);
        true
    })
}

#[cold]
#[inline(never)]
fn find(address: usize) -> [u64; 2] {
    let (step, can_be_cached) = match registry::call_at(address) {
        Some((call, can_be_cached)) => (Step::Generated(call), can_be_cached),
        // A call that does not return may be the last instruction of its function.
        None => signals::postponed(|| {
            cfg_select! {
                all(can_walk, unix) => { super::side_stack::run(|| find_in_host(address - 1)) }
                _ => { find_in_host(address - 1) }
            }
        }),
    };
    if can_be_cached {
        cache::insert(address, step.to_words());
    }
    step.to_words()
}

#[inline(never)]
fn find_in_host(call: usize) -> (Step, bool) {
    if IS_ASKING_LOADER.with(|is_asking| is_asking.load(Relaxed)) {
        return (Step::Host(host::find(call)), false);
    }
    let lifetime = match host::lifetime_of(call) {
        // Its steps are taken out of the cache as it goes.
        Lifetime::Unknown if jit_code::contains(call) => Lifetime::Permanent,
        lifetime => lifetime,
    };
    let step = match lifetime {
        // A loader's own unwind tables do not mark the functions that have handlers.
        Lifetime::Unknown if walkers::any_is_a_loader() => host::Step::last(End::Unregistered),
        _ => host::find(call).lasting(lifetime),
    };
    (Step::Host(step), lifetime != Lifetime::Unknown)
}
