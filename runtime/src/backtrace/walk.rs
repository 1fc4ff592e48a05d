//! The walk from the running frame to the end of its stack.

use super::registers::Registers;
use super::{cache, host, registry};

/// The first word of a step out of generated code. The second is the frame's number, or 0 if it is
/// hidden. Any other step is [the host's](host::Step).
const GENERATED: u64 = 0;

/// Writes the number of each generated frame, and returns how many it wrote.
///
/// # Safety
///
/// There is room for `capacity` numbers at `frames`.
#[inline(always)]
pub(super) unsafe fn walk(frames: *mut u64, capacity: usize) -> usize {
    let mut generation = registry::generation();
    if generation == 0 || capacity == 0 {
        return 0;
    }
    let (mut registers, mut count, mut knows_libraries) = (Registers::here(), 0, false);
    loop {
        let address = registers.address;
        let step = match cache::get(address, generation) {
            Some(step) => step,
            None => find(address, generation),
        };
        if let [GENERATED, frame] = step {
            if frame != 0 {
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
            host::when_libraries_have_changed(registry::forget_cached_steps);
            (generation, knows_libraries) = (registry::generation(), true);
            continue;
        }
        // SAFETY: it is the step for this live frame's address.
        if !unsafe { step.take(&mut registers) } || registers.address == 0 {
            return count;
        }
    }
}

#[cold]
#[inline(never)]
fn find(address: usize, generation: usize) -> [u64; 2] {
    let (step, can_be_cached) = match registry::frame_at(address) {
        Some(frame) => ([GENERATED, frame], true),
        None => {
            let (step, can_be_cached) = host::Step::find(address);
            (step.to_words(), can_be_cached)
        }
    };
    if can_be_cached && !cache::insert(address, generation, step) {
        registry::forget_cached_steps();
    }
    step
}
