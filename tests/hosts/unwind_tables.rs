//! What libgcc knows of JIT code on x86-64 Linux.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cranelift_sjlj::codegen::settings::{self, Configurable};
use cranelift_sjlj::jit::JITBuilder;
use cranelift_sjlj::module::{DataDescription, Module, default_libcall_names};
use cranelift_sjlj::{Config, Model, SjljModule};
use gimli::write::{Address, EhFrame, EndianVec, FrameDescriptionEntry, FrameTable};

use crate::jit::module;
use crate::stepped;
use crate::system_unwinder::{Shape, define_line};
use crate::trap_flag::stepping;

cases!(
    every_instruction_of_a_throw_can_be_unwound;
    direct_only: tables_go_with_their_code,
    the_flag_turns_tables_off,
    a_long_session_has_few_tables,
    a_search_does_not_allocate,
    another_jits_code_may_lie_between_ours,
    a_thread_searches_while_tables_split_and_join,
);

type Visit = extern "C" fn(*mut c_void, &mut bool) -> c_int;

unsafe extern "C" {
    fn _Unwind_Find_FDE(address: usize, bases: &mut [usize; 3]) -> *const u8;
    fn __register_frame(entries: *const u8);
    pub fn _Unwind_Backtrace(visit: Visit, reached: &mut bool) -> c_int;
    fn _Unwind_GetRegionStart(frame: *mut c_void) -> usize;
}

fn has_table(address: usize) -> bool {
    // SAFETY: it takes any address.
    !unsafe { _Unwind_Find_FDE(address, &mut [0; 3]) }.is_null()
}

fn is_known(line: Shape) -> bool {
    has_table(line as usize)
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

/// Before GCC 13, libgcc passes every table on its way to an address below them all.
fn a_long_session_has_few_tables(_: Model) {
    const LINES: usize = 1000;
    let mut module = module(Config::default(), &[], &[]);
    let mut text = DataDescription::new();
    text.define_zeroinit(8);
    let lines = Vec::from_iter((0..LINES).map(|_| {
        let id = module.declare_anonymous_data(false, false).unwrap();
        module.define_data(id, &text).unwrap();
        define_line(&mut module)
    }));
    assert!(lines.iter().copied().all(is_known));
    let lowest = lines.into_iter().min_by_key(|&line| line as usize).unwrap();
    let steps = stepping(None, &|| assert!(is_known(lowest)), &|_| {});
    assert!(steps < 2 * LINES, "{steps} instructions");
}

/// A profiler searches from a signal handler, which may have interrupted `malloc`.
fn a_search_does_not_allocate(_: Model) {
    let mut modules = [(); 2].map(|()| module(Config::default(), &[], &[]));
    let mut lines = Vec::new();
    for _ in 0..100 {
        lines.push(modules.each_mut().map(define_line)[0]);
    }
    let search = || {
        // SAFETY: it has no preconditions.
        let in_use = || unsafe { libc::mallinfo2() }.uordblks;
        // Blocks in the thread's cache count as used, so leave none that a table could get.
        let _cached = Vec::from_iter((0..1024).map(|n| Vec::<u8>::with_capacity(8 + n % 64 * 16)));
        let before = in_use();
        assert!(lines.iter().copied().all(is_known));
        assert_eq!(in_use(), before);
    };
    search();
    let [_kept, freed] = modules;
    // SAFETY: its lines are not called.
    unsafe { freed.free_memory() };
    search();
}

fn another_jits_code_may_lie_between_ours(_: Model) {
    let mut module = module(Config::default(), &[], &[]);
    let common = module.isa().create_systemv_cie().unwrap();
    let (mut lines, mut others) = (Vec::new(), Vec::new());
    for _ in 0..20 {
        lines.push(define_line(&mut module));
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: it maps a new page.
        let page = unsafe { libc::mmap(std::ptr::null_mut(), 4096, libc::PROT_READ, flags, -1, 0) };
        let (mut table, mut entries) = (
            FrameTable::default(),
            EhFrame(EndianVec::new(gimli::LittleEndian)),
        );
        let common = table.add_cie(common.clone());
        table.add_fde(
            common,
            FrameDescriptionEntry::new(Address::Constant(page as u64), 16),
        );
        table.write_eh_frame(&mut entries).unwrap();
        // SAFETY: the entries end in a zero, and they and the page stay.
        unsafe { __register_frame([entries.slice(), &[0; 4]].concat().leak().as_ptr()) };
        others.push(page as usize);
    }
    let has_line_at = |address| lines.iter().any(|&line| line as usize == address);
    assert!((others.iter()).any(|page| has_line_at(page - 4096) && has_line_at(page + 4096)));
    // The first round makes libgcc look at every table.
    for _ in 0..2 {
        assert!(others.iter().all(|&page| has_table(page)));
        assert!(lines.iter().copied().all(is_known));
    }
}

/// Each passing module fills the pages between those of one that stays.
fn a_thread_searches_while_tables_split_and_join(_: Model) {
    let fresh = || module(Config::default(), &[], &[]);
    let mut modules = [fresh(), fresh()];
    let lines = [(); 8].map(|()| modules.each_mut().map(define_line)[0]);
    let ([_kept, mut passing], is_done) = (modules, AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                assert!(lines.into_iter().all(is_known));
            }
        });
        for _ in 0..30 {
            // SAFETY: its lines are not called.
            unsafe { std::mem::replace(&mut passing, fresh()).free_memory() };
            for _ in lines {
                define_line(&mut passing);
            }
        }
        is_done.store(true, Relaxed);
    });
}

/// LLD writes no unwind rules for the `jmp [rip + slot]` by which Rust code reaches `memcpy`.
fn is_linkers_stub(address: usize) -> bool {
    let address = std::ptr::with_exposed_provenance::<[u8; 2]>(address);
    // SAFETY: it is that of an instruction, and `dladdr` only writes the structure.
    unsafe {
        *address == [0xff, 0x25] && libc::dladdr(address.cast(), &mut std::mem::zeroed()) != 0
    }
}

/// Whether the unwinder gets from a handler of [`stepping`] to that function.
fn reaches_stepping() -> bool {
    extern "C" fn visit(frame: *mut c_void, reached: &mut bool) -> c_int {
        // SAFETY: the unwinder gave us the frame.
        *reached = unsafe { _Unwind_GetRegionStart(frame) } == stepping as *const () as usize;
        c_int::from(*reached)
    }
    let mut reached = false;
    // SAFETY: the interrupted code is not in the unwinder.
    unsafe { _Unwind_Backtrace(visit, &mut reached) };
    reached
}

fn every_instruction_of_a_throw_can_be_unwound(model: Model) {
    let throws = stepped::throws(model);
    // A first walk through a frame asks the unwinder, whose lock holds back any signal but a step's.
    throws();
    let unwind = |address| {
        let is_unwound = reaches_stepping() || is_linkers_stub(address);
        assert!(is_unwound, "the stack is lost at {address:#x}");
    };
    assert!(stepping(None, &throws, &unwind) > 300);
}
