//! A collector that finds its roots through user stack maps. An object is one word.
//!
//! Each allocation moves every object that a root refers to and poisons all the old ones, so a
//! reference that misses one collection gives a wrong trace.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use cranelift_sjlj::codegen::CompiledCode;
use cranelift_sjlj::module::FuncId;

const POISON: u64 = 0xdead_dead_dead_dead;

/// A function's size, and where its references are during each call.
pub struct Layout {
    size: usize,
    /// A return address's offset, and the distances of references below the frame pointer.
    safepoints: Vec<(u32, Vec<u32>)>,
}

impl Layout {
    pub fn of(code: &CompiledCode) -> Self {
        let maps = code.buffer.user_stack_maps().iter();
        let safepoints = maps.map(|(at, frame_size, map)| {
            let distances = map.entries().map(|(_, offset)| frame_size - offset);
            (*at, distances.collect())
        });
        Self {
            size: code.code_buffer().len(),
            safepoints: safepoints.collect(),
        }
    }

    pub fn forget_safepoints(&mut self) {
        self.safepoints.clear();
    }
}

#[derive(Default)]
struct Heap {
    /// The code of the outermost generated function, where a walk of the stack ends.
    starter: Range<usize>,
    safepoints: HashMap<usize, Vec<u32>>,
    objects: Vec<*mut u64>,
    /// Kept until the next program, so that a stale reference always finds the poison.
    poisoned: Vec<*mut u64>,
}

impl Drop for Heap {
    fn drop(&mut self) {
        for &object in self.objects.iter().chain(&self.poisoned) {
            // SAFETY: each is a box that is listed once, and the program that used it has ended.
            drop(unsafe { Box::from_raw(object) });
        }
    }
}

thread_local!(static HEAP: RefCell<Heap> = RefCell::default());

/// Tells this thread's collector about a program's code.
pub fn install(
    starter: FuncId,
    layouts: Vec<(FuncId, Layout)>,
    address: impl Fn(FuncId) -> *const u8,
) {
    let mut heap = Heap::default();
    for (id, layout) in layouts {
        let start = address(id) as usize;
        if id == starter {
            heap.starter = start..start + layout.size;
        }
        let safepoints = layout.safepoints.into_iter();
        let safepoints = safepoints.map(|(at, roots)| (start + at as usize, roots));
        heap.safepoints.extend(safepoints);
    }
    HEAP.set(heap);
}

/// What a frame pointer points to, on x86-64 and aarch64.
#[repr(C)]
pub struct FrameRecord {
    caller: *mut FrameRecord,
    link: usize,
}

impl Heap {
    /// # Safety
    ///
    /// As for [`collect_and_allocate`].
    unsafe fn roots(&self, mut frame: *mut FrameRecord) -> BTreeSet<*mut *mut u64> {
        let mut roots = BTreeSet::new();
        loop {
            // SAFETY: the caller's contract; the walk has not passed the starter.
            let FrameRecord { caller, link } = unsafe { frame.read() };
            // aarch64 may keep a signature in the top bits.
            let return_address = link & ((1 << 48) - 1);
            if self.starter.contains(&return_address) {
                return roots;
            }
            for &distance in self.safepoints.get(&return_address).into_iter().flatten() {
                roots.insert(caller.wrapping_byte_sub(distance as usize).cast());
            }
            frame = caller;
        }
    }
}

/// # Safety
///
/// `frame` belongs to code that has been [`install`]ed, keeps frame pointers and runs under its
/// starter.
pub unsafe extern "C" fn collect_and_allocate(word: u64, frame: *mut FrameRecord) -> *mut u64 {
    let allocate = |word| Box::into_raw(Box::new(word));
    // SAFETY: the caller's contract, and stack maps list slots that hold references.
    HEAP.with_borrow_mut(|heap| unsafe {
        let mut moved = HashMap::new();
        for root in heap.roots(frame) {
            *root = *moved.entry(*root).or_insert_with(|| allocate(**root));
        }
        for old in heap.objects.drain(..) {
            *old = POISON;
            heap.poisoned.push(old);
        }
        let new = allocate(word);
        heap.objects.extend(moved.into_values().chain([new]));
        new
    })
}
