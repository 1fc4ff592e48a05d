//! What libgcc knows of JIT code on x86-64 Linux.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use cranelift_sjlj::codegen::settings::{self, Configurable};
use cranelift_sjlj::jit::JITBuilder;
use cranelift_sjlj::module::default_libcall_names;
use cranelift_sjlj::{Config, Model, SjljModule};

use crate::frames::{Frames, ONE, catch};
use crate::jit::module;
use crate::system_unwinder::{Shape, define_line};

cases!(
    every_instruction_of_a_throw_can_be_unwound;
    direct_only: tables_go_with_their_code,
    the_flag_turns_tables_off,
    a_long_session_has_few_tables,
);

type Visit = extern "C" fn(*mut c_void, &mut bool) -> c_int;

unsafe extern "C" {
    fn _Unwind_Find_FDE(address: usize, bases: &mut [usize; 3]) -> *const u8;
    fn _Unwind_Backtrace(visit: Visit, reached: &mut bool) -> c_int;
    fn _Unwind_GetRegionStart(frame: *mut c_void) -> usize;
}

fn is_known(line: Shape) -> bool {
    // SAFETY: it takes any address.
    !unsafe { _Unwind_Find_FDE(line as usize, &mut [0; 3]) }.is_null()
}

fn tables_go_with_their_code(_: Model) {
    let [mut kept, mut freed] = [(); 2].map(|()| module(Config::default(), &[], &[]));
    let lines = [&mut kept, &mut freed].map(define_line);
    assert_eq!(lines.map(is_known), [true, true]);
    // SAFETY: its line is not called.
    unsafe { freed.free_memory() };
    assert_eq!(lines.map(is_known), [true, false]);
}

fn the_flag_turns_tables_off(_: Model) {
    let mut flags = settings::builder();
    flags.set("unwind_info", "false").unwrap();
    let isa = cranelift_native::builder().unwrap();
    let isa = isa.finish(settings::Flags::new(flags)).unwrap();
    let builder = JITBuilder::with_isa(isa, default_libcall_names());
    let mut module = SjljModule::jit(builder, Config::default()).unwrap();
    assert!(!is_known(define_line(&mut module)));
}

/// Before GCC 13, libgcc's time is quadratic in its tables. It allocates for each on the first search.
fn a_long_session_has_few_tables(_: Model) {
    const LINES: usize = 2000;
    let mut module = module(Config::default(), &[], &[]);
    let lines = Vec::from_iter((0..LINES).map(|_| define_line(&mut module)));
    // SAFETY: it has no preconditions.
    let in_use = || unsafe { libc::mallinfo2() }.uordblks;
    let before = in_use();
    assert!(lines.iter().copied().all(is_known));
    // A pointer for each line. A table for each would take at least the 32 bytes of a block.
    let grown = in_use().saturating_sub(before);
    // SAFETY: the name ends in a zero. The function is one that came with GCC 13.
    let is_newer = !unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"__truncsfbf2".as_ptr()) }.is_null();
    assert!(is_newer || grown < 24 * LINES, "{grown} bytes");
}

static IS_STEPPING: AtomicBool = AtomicBool::new(false);
static STEPS: AtomicUsize = AtomicUsize::new(0);
static LOST_AT: AtomicUsize = AtomicUsize::new(0);

/// LLD writes no unwind rules for the `jmp [rip + slot]` by which Rust code reaches `memcpy`.
fn is_linkers_stub(address: usize) -> bool {
    let address = std::ptr::with_exposed_provenance::<[u8; 2]>(address);
    // SAFETY: it is that of an instruction, and `dladdr` only writes the structure.
    unsafe {
        *address == [0xff, 0x25] && libc::dladdr(address.cast(), &mut std::mem::zeroed()) != 0
    }
}

extern "C" fn on_step(_: c_int, _: *mut libc::siginfo_t, context: &mut libc::ucontext_t) {
    const TRAP_FLAG: i64 = 0x100;
    extern "C" fn visit(frame: *mut c_void, reached: &mut bool) -> c_int {
        // SAFETY: the unwinder gave us the frame.
        *reached = unsafe { _Unwind_GetRegionStart(frame) } == stepping as *const () as usize;
        c_int::from(*reached)
    }
    let registers = &mut context.uc_mcontext.gregs;
    registers[libc::REG_EFL as usize] &= !TRAP_FLAG;
    if IS_STEPPING.load(Relaxed) {
        let mut reached = false;
        // SAFETY: the interrupted code is not in the unwinder.
        unsafe { _Unwind_Backtrace(visit, &mut reached) };
        let address = registers[libc::REG_RIP as usize] as usize;
        if !reached && !is_linkers_stub(address) {
            LOST_AT.store(address, Relaxed);
        }
        STEPS.fetch_add(1, Relaxed);
        registers[libc::REG_EFL as usize] |= TRAP_FLAG;
    }
}

#[inline(never)]
fn stepping(body: &dyn Fn()) {
    // SAFETY: the handler has the signature that `SA_SIGINFO` asks for, and takes the breakpoint.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_step as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        assert_eq!(
            libc::sigaction(libc::SIGTRAP, &action, std::ptr::null_mut()),
            0
        );
        IS_STEPPING.store(true, Relaxed);
        std::arch::asm!("int3");
    }
    body();
    IS_STEPPING.store(false, Relaxed);
}

fn every_instruction_of_a_throw_can_be_unwound(model: Model) {
    let frames = Frames::new(model);
    let cleans_up = || frames.with_cleanup(|| frames.throw(ONE), || {});
    let throws = || {
        assert_eq!(frames.catch_one(cleans_up), Err(ONE));
        assert_eq!(catch(cleans_up), Err(ONE));
    };
    stepping(&throws);
    assert_eq!(LOST_AT.load(Relaxed), 0);
    assert!(STEPS.load(Relaxed) > 300);
}
