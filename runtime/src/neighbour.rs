//! Meeting the other runtime in the process, as [the ABI](crate::abi::neighbour) describes.

use core::ffi::{CStr, c_void};
use core::mem::transmute;
use core::ptr::with_exposed_provenance;
use core::sync::atomic::Ordering::Acquire;

use crate::abi::neighbour::{NOTE_NAME, Note};
use crate::abi::symbol::{VERSION, name};
use crate::chain::{Chain, thread_chain};
use crate::hooks::table::{self, Concern, HOOKS};

type ChainOfThread = extern "C" fn() -> *const Chain;
type Meet = extern "C" fn(ChainOfThread) -> Option<ChainOfThread>;

core::arch::global_asm!(
    ".pushsection .note.sjlj, \"a\", %note",
    ".balign 4",
    ".hidden {meet}",
    ".long 8, 4, {version}",
    ".8byte {name}",
    ".long {meet} - .",
    ".popsection",
    meet = sym meet,
    version = const VERSION,
    name = const NOTE_NAME,
);

extern "C" fn own_chain() -> *const Chain {
    // SAFETY: the reference ends here.
    unsafe { thread_chain() }
}

extern "C" fn meet(other: ChainOfThread) -> Option<ChainOfThread> {
    (other() != own_chain()).then(|| {
        table::replace(&HOOKS.neighbours_chain, other as usize, Concern::FarThrows);
        crate::walk::walkers::refuse_a_neighbour();
        own_chain as ChainOfThread
    })
}

/// Runs as this runtime is loaded.
pub(crate) extern "C" fn introduce() {
    let find = |name: &str| {
        let name = CStr::from_bytes_with_nul(name.as_bytes()).expect("it ends in a zero");
        // SAFETY: the name is a C string.
        unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }
    };
    // Only a runtime that its library exports stays loaded, and so is safe to call.
    if HOOKS.neighbours_chain.load(Acquire) == 0
        && let Some(executable) = meet_of_executable()
        && executable as usize != meet as Meet as usize
        && find(concat!(name!(HOOKS), "\0")).addr() == (&raw const HOOKS).addr()
        // SAFETY: that symbol has this type.
        && let Some(own) = unsafe {
            transmute::<*mut c_void, Option<ChainOfThread>>(find(concat!(name!(THREAD_CHAIN), "\0")))
        }
        && let Some(other) = executable(own)
    {
        meet(other);
    }
}

fn meet_of_executable() -> Option<Meet> {
    // SAFETY: the loader has mapped the headers and the notes, and only a runtime writes such a note.
    unsafe {
        let [first, count] =
            [libc::AT_PHDR, libc::AT_PHNUM].map(|key| libc::getauxval(key) as usize);
        let headers =
            core::slice::from_raw_parts::<libc::Elf64_Phdr>(with_exposed_provenance(first), count);
        let own = headers
            .first()
            .filter(|header| header.p_type == libc::PT_PHDR)?;
        let notes = headers
            .iter()
            .filter(|header| header.p_type == libc::PT_NOTE);
        let mut places = notes.flat_map(|header| {
            let start = first.wrapping_add(header.p_vaddr.wrapping_sub(own.p_vaddr) as usize);
            (start..=start + header.p_memsz as usize - size_of::<Note>()).step_by(4)
        });
        places.find_map(|place| {
            let note = with_exposed_provenance::<Note>(place).read();
            let field = place + core::mem::offset_of!(Note, distance);
            ((note.name, note.kind) == (NOTE_NAME, VERSION)).then(|| {
                transmute::<usize, Meet>(field.wrapping_add_signed(note.distance as isize))
            })
        })
    }
}
