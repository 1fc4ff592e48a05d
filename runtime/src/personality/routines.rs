//! The personality routines: ours, and those that clang's C and C++ refer to.

use core::ffi::c_int;
use core::mem::transmute;

use super::itanium::Header;
use super::record;
use crate::Exception;
use crate::abi::itanium::{
    Actions, CONTINUE_UNWIND, FATAL_PHASE1_ERROR, FATAL_PHASE2_ERROR, FORCE_UNWIND, HANDLER_FOUND,
    INSTALL_CONTEXT, Reason, SEARCH_PHASE,
};
use crate::abi::lsda::{Lsda, Malformed, Source, TagEntry};
use crate::abi::symbol::name;
use crate::abi::{LLVM_LINK, LlvmContext, PersonalityContext, RESERVED_TAG, SELECTOR};

/// Tables in memory, which have no stated length. Made only from a function context's pointer.
#[derive(Clone, Copy)]
struct Memory(*const u8);

impl Source for Memory {
    fn byte(self, offset: usize) -> Option<u8> {
        // SAFETY: a compiler wrote the tables, so the offsets in them stay inside them.
        Some(unsafe { self.0.add(offset).read() })
    }
}

/// What a frame wants done at its current call site.
#[derive(Clone, Copy)]
pub(super) enum Decision {
    Pass,
    /// Land here with this selector; 0 is a cleanup.
    Land {
        pad: usize,
        selector: i32,
    },
}

/// Tries the actions of a call site in order. `is_a` tests a non-null type entry.
#[inline(always)]
fn first_match(
    tables: Lsda<Memory>,
    call_site: usize,
    forced: bool,
    is_a: impl Fn(u64) -> bool,
) -> Result<Decision, Malformed> {
    let row = tables.call_sites().nth(call_site).ok_or(Malformed)??;
    let land = |selector| Decision::Land {
        pad: row.landing_pad,
        selector,
    };
    let has_type = |id| {
        tables
            .type_entry(id)
            .map(|entry| entry == 0 || (!forced && is_a(entry)))
    };

    let mut otherwise = if row.first_action.is_none() {
        land(0)
    } else {
        Decision::Pass
    };
    let mut next = row.first_action;
    while let Some(offset) = next {
        let action = tables.action(offset)?;
        match action.selector {
            0 => otherwise = land(0),
            id @ 1.. if has_type(id as usize)? => return Ok(land(id)),
            filter @ ..0 if !forced => {
                let mut allowed = false;
                for id in tables.filter(filter) {
                    allowed = allowed || has_type(id?)?;
                }
                if !allowed {
                    return Ok(land(filter));
                }
            }
            _ => {}
        }
        next = action.next;
    }
    Ok(otherwise)
}

/// What the tables of `context` say about its current call site.
#[inline(always)]
unsafe fn decide(
    context: *const LlvmContext,
    forced: bool,
    is_a: impl Fn(u64) -> bool,
) -> Result<Decision, Malformed> {
    // SAFETY: the module's contract.
    let (call_site, lsda) = unsafe { ((*context).call_site, (*context).lsda) };
    match call_site {
        _ if lsda == 0 => Ok(Decision::Pass),
        ..0 => Ok(Decision::Pass),
        0 => Err(Malformed),
        site => first_match(
            Lsda::parse(Memory(lsda as *const u8))?,
            site as usize - 1,
            forced,
            is_a,
        ),
    }
}

/// What [`default_personality`] would decide for a frame that uses it.
#[inline(always)]
pub(super) unsafe fn default_decision(
    context: *const LlvmContext,
    thrown: &Exception,
) -> Result<Decision, Malformed> {
    // SAFETY: the module's contract.
    unsafe { decide(context, false, |entry| has_tag(context, entry, thrown)) }
}

/// Whether a type entry in the tables of `context` is a tag that takes `thrown`.
#[inline(always)]
unsafe fn has_tag(context: *const LlvmContext, entry: u64, thrown: &Exception) -> bool {
    type Matcher = unsafe extern "C" fn(u64, u32, u32, usize, usize) -> u8;

    let Some(entry) = TagEntry::decode(entry) else {
        return false;
    };
    if !entry.ask_matcher || (entry.hides_owned && thrown.has_runtime_payload()) {
        return entry.tag == thrown.tag;
    } else if entry.spare_matcher && thrown.tag == RESERVED_TAG {
        return false;
    }
    // SAFETY: the module's contract. An entry asks for the matcher, or gives an offset, only in a
    // function that has stored them in its context.
    unsafe {
        let matcher = transmute::<u64, Matcher>((*context.cast::<PersonalityContext>()).matcher);
        let value = match entry.context_offset {
            0 => 0,
            offset => context.byte_add(offset as usize).cast::<u64>().read(),
        };
        matcher(
            value,
            entry.tag,
            thrown.tag,
            thrown.payload[0],
            thrown.payload[1],
        ) != 0
    }
}

unsafe fn run(
    actions: Actions,
    header: *mut Header,
    context: *mut LlvmContext,
    is_a: impl Fn(u64) -> bool,
) -> Reason {
    let searching = actions & SEARCH_PHASE != 0;
    // SAFETY: the module's contract.
    let decision = unsafe { decide(context, actions & FORCE_UNWIND != 0, is_a) };
    match decision {
        Err(Malformed) if searching => FATAL_PHASE1_ERROR,
        Err(Malformed) => FATAL_PHASE2_ERROR,
        Ok(Decision::Pass) => CONTINUE_UNWIND,
        Ok(Decision::Land { selector: 0, .. }) if searching => CONTINUE_UNWIND,
        Ok(Decision::Land { .. }) if searching => HANDLER_FOUND,
        Ok(Decision::Land { pad, selector }) => {
            // SAFETY: the module's contract.
            let context = unsafe { &mut *context };
            context.set_exception_pointer(header);
            context.data[SELECTOR] = selector.cast_unsigned();
            context.call_site = pad as i32;
            INSTALL_CONTEXT
        }
    }
}

/// Unpacks the exception that is landing into the context of a function that we compiled.
pub(super) unsafe fn receive(context: *mut PersonalityContext) {
    // SAFETY: the module's contract.
    unsafe {
        let header = (*context).llvm.exception_pointer();
        let Header { stop, handler, .. } = *header;
        let is_cleanup = stop == 0 && handler != context as u64 | LLVM_LINK;
        (*context).pending_handler = if is_cleanup { handler } else { 0 };
        (*context).caught = record::take(header).into();
    }
}

/// Whether `context` uses this copy of [`default_personality`], and so is a [`PersonalityContext`].
pub(super) unsafe fn is_ours(context: *const LlvmContext) -> bool {
    // SAFETY: the module's contract.
    unsafe { (*context).personality == default_personality as *const () as u64 }
}

/// The default personality. Tags match our exceptions only; a catch-all takes any.
#[unsafe(export_name = name!(PERSONALITY))]
#[inline(never)]
pub(super) unsafe extern "C" fn default_personality(
    _version: c_int,
    actions: Actions,
    _class: u64,
    header: *mut Header,
    context: *mut LlvmContext,
) -> Reason {
    // SAFETY: the module's contract.
    unsafe {
        let thrown = record::view(header);
        let reason = run(actions, header, context, |entry| {
            has_tag(context, entry, &thrown)
        });
        // Not left to the unwinder, which may be another library's and not know this routine.
        if reason == INSTALL_CONTEXT && is_ours(context) {
            receive(context.cast());
        }
        reason
    }
}

/// The personality of C, which has only cleanups.
#[unsafe(no_mangle)]
pub(super) unsafe extern "C" fn __gcc_personality_sj0(
    _version: c_int,
    actions: Actions,
    _class: u64,
    header: *mut Header,
    context: *mut LlvmContext,
) -> Reason {
    // SAFETY: the module's contract.
    unsafe { run(actions, header, context, |_| false) }
}

/// As much of C++'s personality as a foreign exception needs: destructors and `catch (...)`.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[unsafe(no_mangle)]
unsafe extern "C" fn __gxx_personality_sj0(
    _version: c_int,
    actions: Actions,
    _class: u64,
    header: *mut Header,
    context: *mut LlvmContext,
) -> Reason {
    // SAFETY: the module's contract. The landing pad takes the object's address from the context.
    unsafe {
        let reason = run(actions, header, context, |_| false);
        if reason == INSTALL_CONTEXT && (*context).data[SELECTOR] != 0 {
            (*context).set_exception_pointer(record::move_to_low_memory(header));
        }
        reason
    }
}
