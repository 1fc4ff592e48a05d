//! How many arrays, generators and exceptions are alive. A program must end with none.

use std::cell::Cell;

thread_local!(static ALIVE: Cell<isize> = const { Cell::new(0) });

pub fn add(objects: isize) {
    ALIVE.set(ALIVE.get() + objects);
}

/// Returns the number, and starts again from zero.
pub fn take() -> isize {
    ALIVE.take()
}
