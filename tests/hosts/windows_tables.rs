//! What Windows knows of JIT code on x86-64.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use cranelift_sjlj::{Config, Model};

use crate::jit::module;
use crate::stepped;
use crate::system_unwinder::define_line;

cases!(
    every_instruction_of_a_throw_can_be_unwound;
    direct_only: tables_go_with_their_code,
);

/// `CONTEXT`, with the fields that a walk needs.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
struct Registers {
    _before_flags: [u8; 0x44],
    flags: u32,
    _before_rsp: [u8; 0x50],
    rsp: *const usize,
    _before_rip: [u8; 0x58],
    rip: usize,
    _rest: [u8; 0x3d0],
}

/// `EXCEPTION_POINTERS`. The record starts with its code.
#[repr(C)]
struct Stopped<'a>(&'a u32, &'a mut Registers);

/// `RUNTIME_FUNCTION`, which starts with its offset in the image.
type Piece = [u32; 3];

#[link(name = "kernel32")]
unsafe extern "system" {
    fn AddVectoredExceptionHandler(
        first: u32,
        handler: extern "system" fn(&mut Stopped) -> i32,
    ) -> *mut c_void;
    fn RtlLookupFunctionEntry(at: usize, image: &mut usize, history: *mut c_void) -> *const Piece;
    fn RtlVirtualUnwind(
        handler_kind: u32,
        image: usize,
        at: usize,
        piece: *const Piece,
        registers: &mut Registers,
        handler_data: &mut usize,
        establisher: &mut usize,
        saved_at: *mut c_void,
    ) -> *mut c_void;
}

/// The image and the piece that describe an address.
fn look_up(address: usize) -> Option<(usize, *const Piece)> {
    let mut image = 0;
    // SAFETY: it takes any address.
    let piece = unsafe { RtlLookupFunctionEntry(address, &mut image, null_mut()) };
    (!piece.is_null()).then_some((image, piece))
}

fn tables_go_with_their_code(_: Model) {
    let [mut kept, mut freed] = [(); 2].map(|()| module(Config::default(), &[], &[]));
    let lines = [&mut kept, &mut freed].map(define_line);
    let known = || lines.map(|line| look_up(line as usize).is_some());
    assert_eq!(known(), [true, true]);
    // SAFETY: its line is not called.
    unsafe { freed.free_memory() };
    assert_eq!(known(), [true, false]);
}

static IS_STEPPING: AtomicBool = AtomicBool::new(false);
static STEPS: AtomicUsize = AtomicUsize::new(0);
static LOST_AT: AtomicUsize = AtomicUsize::new(0);

fn reaches_the_stepper(mut frame: Registers) -> bool {
    let stepper = look_up(stepping as *const () as usize).unwrap();
    for depth in 0..200 {
        match look_up(frame.rip) {
            Some(found) if found == stepper => return true,
            // SAFETY: the registers are those of a live frame, which the piece describes.
            Some((image, piece)) => unsafe {
                let (at, unused) = (frame.rip, null_mut());
                RtlVirtualUnwind(0, image, at, piece, &mut frame, &mut 0, &mut 0, unused);
            },
            // SAFETY: a function with no table leaves its return address on top of the stack.
            None if depth == 0 => unsafe {
                (frame.rip, frame.rsp) = (*frame.rsp, frame.rsp.add(1))
            },
            None => break,
        }
    }
    false
}

extern "system" fn on_step(Stopped(code, registers): &mut Stopped) -> i32 {
    const TRAP_FLAG: u32 = 0x100;
    const BREAKPOINT: u32 = 0x8000_0003;
    const SINGLE_STEP: u32 = 0x8000_0004;
    const CONTINUE_SEARCH: i32 = 0;
    const CONTINUE_EXECUTION: i32 = -1;
    match **code {
        BREAKPOINT => registers.rip += 1,
        SINGLE_STEP => {}
        _ => return CONTINUE_SEARCH,
    }
    registers.flags &= !TRAP_FLAG;
    if IS_STEPPING.load(Relaxed) {
        if !reaches_the_stepper(**registers) {
            LOST_AT.store(registers.rip, Relaxed);
        }
        STEPS.fetch_add(1, Relaxed);
        registers.flags |= TRAP_FLAG;
    }
    CONTINUE_EXECUTION
}

#[inline(never)]
fn stepping(body: &dyn Fn()) {
    // SAFETY: the handler takes the breakpoint.
    unsafe {
        assert!(!AddVectoredExceptionHandler(1, on_step).is_null());
        IS_STEPPING.store(true, Relaxed);
        std::arch::asm!("int3");
    }
    body();
    IS_STEPPING.store(false, Relaxed);
}

fn every_instruction_of_a_throw_can_be_unwound(model: Model) {
    let throws = stepped::throws(model);
    // The first time sets up the thread, in system code that is not ours to describe.
    throws();
    stepping(&throws);
    assert_eq!(LOST_AT.load(Relaxed), 0);
    assert!(STEPS.load(Relaxed) > 300);
}
