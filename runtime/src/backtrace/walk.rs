//! The walk from the running frame to the end of its stack.

use core::sync::atomic::AtomicUsize;

use super::registers::Registers;
use super::{cache, host, registry, sources};
use crate::abi::backtrace::HIDDEN_FRAME;

/// The first word of a step out of generated code. The second is the frame's number, or [`HIDDEN_FRAME`].
/// Any other step is [the host's](host::Step).
const GENERATED: u64 = 0;

/// What the cache is up to date with.
static GENERATION: AtomicUsize = AtomicUsize::new(0);
static LIBRARIES_UNLOADED: AtomicUsize = AtomicUsize::new(0);

/// Writes the number of each generated frame, and returns how many it wrote.
///
/// # Safety
///
/// There is room for `capacity` numbers at `frames`.
#[inline(always)]
pub(super) unsafe fn walk(frames: *mut u64, capacity: usize) -> usize {
    let generation = sources::generation();
    if generation == 0 || capacity == 0 {
        return 0;
    }
    cache::clear_if_changed(generation, &GENERATION);
    let (mut registers, mut count, mut knows_libraries) = (Registers::here(), 0, false);
    loop {
        let address = registers.address;
        // It ends a stack, after a frame of either kind.
        if address == 0 {
            return count;
        }
        let step = cache::get(address).unwrap_or_else(|| find(address));
        if let [GENERATED, frame] = step {
            if frame != HIDDEN_FRAME {
                // SAFETY: the loop ends when `count` reaches the capacity.
                unsafe { frames.add(count).write(frame) };
                count += 1;
                if count == capacity {
                    return count;
                }
            }
            // SAFETY: a table says that this live frame is Cranelift's.
            unsafe { registers.follow_record() };
            continue;
        }
        let step = host::Step::from_words(step);
        if step.is_in_unloadable_library() && !knows_libraries {
            // Another library may have taken the place of the one that the step was found in.
            cache::clear_if_changed(host::libraries_unloaded(), &LIBRARIES_UNLOADED);
            knows_libraries = true;
            continue;
        }
        // SAFETY: it is the step for this live frame's address.
        if !unsafe { step.take(&mut registers) } {
            return count;
        }
    }
}

#[cold]
#[inline(never)]
fn find(address: usize) -> [u64; 2] {
    let (step, can_be_cached) = match registry::frame_at(address) {
        Some((frame, can_be_cached)) => ([GENERATED, frame], can_be_cached),
        None => {
            let (step, can_be_cached) = host::Step::find(address);
            (step.to_words(), can_be_cached)
        }
    };
    if can_be_cached {
        cache::insert(address, step);
    }
    step
}
