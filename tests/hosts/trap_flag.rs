//! Stopping after every instruction, on x86-64 Linux.

use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::SeqCst};

const TRAP_FLAG: i64 = 0x100;

type Visit<'a> = &'a dyn Fn(usize);

static VISIT: AtomicPtr<Visit> = AtomicPtr::new(ptr::null_mut());
static STEPS: AtomicUsize = AtomicUsize::new(0);

extern "C" fn on_step(_: c_int, _: *mut libc::siginfo_t, context: &mut libc::ucontext_t) {
    let registers = &mut context.uc_mcontext.gregs;
    registers[libc::REG_EFL as usize] &= !TRAP_FLAG;
    // SAFETY: it is null, or a parameter of the running `stepping`.
    if let Some(visit) = unsafe { VISIT.load(SeqCst).as_ref() } {
        visit(registers[libc::REG_RIP as usize] as usize);
        skip_change_of_mask(registers);
        STEPS.fetch_add(1, SeqCst);
        registers[libc::REG_EFL as usize] |= TRAP_FLAG;
    }
}

/// A step while its signal is blocked would end the process.
fn skip_change_of_mask(registers: &mut [i64]) {
    const SYSCALL: [u8; 2] = [0x0f, 0x05];
    let [address, number] = [libc::REG_RIP, libc::REG_RAX].map(|index| index as usize);
    let code = ptr::with_exposed_provenance::<[u8; 2]>(registers[address] as usize);
    // SAFETY: it is the address of an instruction, and padding follows the last.
    if registers[number] == libc::SYS_rt_sigprocmask && unsafe { *code } == SYSCALL {
        registers[address] += SYSCALL.len() as i64;
        registers[number] = 0;
    }
}

/// Runs `body`, gives `visit` the address of each of its instructions in a signal handler, and counts them.
/// The handler runs on `stack`, or else on the thread's own.
#[inline(never)]
pub fn stepping(stack: Option<&mut [u8]>, body: &dyn Fn(), mut visit: Visit) -> usize {
    let mut swapped = libc::stack_t {
        ss_flags: if stack.is_some() { 0 } else { libc::SS_DISABLE },
        ss_size: stack.as_ref().map_or(0, |stack| stack.len()),
        ss_sp: stack.map_or(ptr::null_mut(), |stack| stack.as_mut_ptr().cast()),
    };
    // SAFETY: the second swap takes the stack back while it is still borrowed.
    let mut swap = || assert_eq!(unsafe { libc::sigaltstack(&{ swapped }, &mut swapped) }, 0);
    swap();
    // SAFETY: the handler has the signature that `SA_SIGINFO` asks for, and takes the breakpoint.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_step as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        assert_eq!(libc::sigaction(libc::SIGTRAP, &action, ptr::null_mut()), 0);
        VISIT.store((&raw mut visit).cast(), SeqCst);
        std::arch::asm!("int3");
    }
    body();
    VISIT.store(ptr::null_mut(), SeqCst);
    swap();
    STEPS.swap(0, SeqCst)
}
