//! The search for a handler, and the walk to it.

use core::ffi::c_void;
use core::mem::{replace, transmute};

use super::itanium::{Header, Personality, Stop};
use super::record::{self, Record};
use super::routines::{Decision, default_decision, default_personality, is_ours};
use crate::abi::itanium::{
    AT_END_OF_STACK, Actions, CLEANUP_PHASE, CONTINUE_UNWIND, END_OF_STACK, FATAL_PHASE1_ERROR,
    FATAL_PHASE2_ERROR, FORCE_UNWIND, HANDLER_FOUND, HANDLER_FRAME, INSTALL_CONTEXT, NO_REASON,
    Reason, SEARCH_PHASE,
};
use crate::abi::{LLVM_LINK, LlvmContext, PersonalityContext, SELECTOR};
use crate::chain::jump_to_direct;
use crate::fatal::fatal;
use crate::hooks::{notify, table};
#[cfg(can_walk)]
use crate::walk::Search;
use crate::{Chain, Exception, arch};

pub(super) fn llvm_context(link: u64) -> Option<*mut LlvmContext> {
    (link & LLVM_LINK != 0).then_some((link & !LLVM_LINK) as *mut LlvmContext)
}

/// A frame, and the handler that a search past that frame would find.
type KnownHandler = Option<(u64, u64)>;

/// Throws on a chain whose head is not a direct-model context. A cleanup that rethrows passes
/// its own context, which remembers the last search; that keeps `n` nested cleanups linear.
pub(crate) unsafe fn throw(
    chain: &Chain,
    exception: &Exception,
    rethrower: Option<*const PersonalityContext>,
) -> ! {
    let mut record;
    // SAFETY: the module's contract. The record outlives the search, and `unwind` moves it if it
    // has to outlive this frame.
    let reason = unsafe {
        let known = rethrower
            .filter(|&context| (*context).caught == (*exception).into())
            .map(|context| (context as u64 | LLVM_LINK, (*context).pending_handler))
            .filter(|&(_, handler)| handler != 0);
        let header = match record::reclaim(exception) {
            Some(header) => header,
            None => {
                if !table::has_walkers() {
                    land_in_one_pass(chain, exception, known.map(|(_, handler)| handler));
                }
                record = Record::new(*exception);
                (&raw mut record).cast()
            }
        };
        resume_or_raise(chain, header, known)
    };
    if reason == END_OF_STACK {
        notify::uncaught(exception);
    }
    failed(reason)
}

/// Both phases in one walk, for frames with our personality: it has no effects, so the search can
/// remember where the second phase would stop. Returns, with nothing changed, if the walk meets
/// another personality, broken tables or the end of the chain.
#[inline(always)]
unsafe fn land_in_one_pass(chain: &Chain, exception: &Exception, known_handler: Option<u64>) {
    let (mut link, mut first_landing) = (chain.head.get(), None);
    // SAFETY: the module's contract; a context with our personality is a `PersonalityContext`.
    unsafe {
        while let Some(context) = llvm_context(link) {
            if !is_ours(context) {
                return;
            }
            let Ok(decision) = default_decision(context, exception) else {
                return;
            };
            if let Decision::Land { pad, selector } = decision {
                first_landing.get_or_insert((context, pad, selector));
                if let Some(handler) = (selector != 0).then_some(link).or(known_handler) {
                    link = handler;
                    break;
                }
            }
            link = (*context).previous;
        }
        if link == 0 {
            return;
        }
        let Some((context, pad, selector)) = first_landing else {
            chain.head.set(link);
            jump_to_direct(chain, link, *exception)
        };
        chain.head.set(context as u64 | LLVM_LINK);
        let frame = &mut *context.cast::<PersonalityContext>();
        frame.caught = (*exception).into();
        frame.pending_handler = if selector == 0 { link } else { 0 };
        frame.llvm.data[SELECTOR] = selector.cast_unsigned();
        let call_site = replace(&mut frame.llvm.call_site, pad as i32);
        install(context, call_site, exception)
    }
}

pub(super) fn failed(reason: Reason) -> ! {
    fatal(format_args!(
        "cannot unwind: a frame forbids it or its tables are broken (code {reason})"
    ))
}

pub(super) unsafe fn resume_or_raise(
    chain: &Chain,
    header: *mut Header,
    known: KnownHandler,
) -> Reason {
    // SAFETY: the module's contract.
    unsafe {
        if (*header).stop == 0 {
            raise(chain, header, known)
        } else {
            unwind(chain, header)
        }
    }
}

/// Both phases.
pub(super) unsafe fn raise(chain: &Chain, header: *mut Header, known: KnownHandler) -> Reason {
    let mut link = chain.head.get();
    // SAFETY: the module's contract.
    unsafe {
        if let Some((frame, handler)) = known
            && link != frame
        {
            link = handler;
        } else {
            #[cfg(can_walk)]
            let mut walked = Search::from_here();
            loop {
                #[cfg(can_walk)]
                if let Some(landing) = walked.landing_before(link, &record::view(header)) {
                    link = landing.frame_pointer as u64;
                }
                let Some(context) = llvm_context(link) else {
                    break;
                };
                match ask(context, SEARCH_PHASE, header) {
                    HANDLER_FOUND => break,
                    CONTINUE_UNWIND => {}
                    _ => return FATAL_PHASE1_ERROR,
                }
                if let Some((_, handler)) = known {
                    link = handler;
                    break;
                }
                link = (*context).previous;
            }
        }
        if link == 0 {
            return END_OF_STACK;
        }
        (*header).stop = 0;
        (*header).handler = link;
        unwind(chain, header)
    }
}

/// The second phase, ordinary or forced: jumps to the next frame that has something to run.
pub(super) unsafe fn unwind(chain: &Chain, mut header: *mut Header) -> Reason {
    // SAFETY: the module's contract.
    unsafe {
        record::disown(header);
        let forced = (*header).stop != 0;
        let phase = if forced {
            CLEANUP_PHASE | FORCE_UNWIND
        } else {
            CLEANUP_PHASE
        };
        #[cfg(can_walk)]
        let mut walked = Search::from_here();
        loop {
            let link = chain.head.get();
            #[cfg(can_walk)]
            if let Some(landing) = walked.landing_before(link, &record::view(header)) {
                landing.jump(record::take(header));
            }
            let Some(context) = llvm_context(link) else {
                if link != 0 {
                    jump_to_direct(chain, link, record::take(header));
                }
                let stopped =
                    forced && may_go_on(core::ptr::null_mut(), phase | AT_END_OF_STACK, header);
                return if stopped {
                    END_OF_STACK
                } else {
                    FATAL_PHASE2_ERROR
                };
            };
            if forced && !may_go_on(context, phase, header) {
                return FATAL_PHASE2_ERROR;
            }
            if !is_ours(context) {
                header = record::outlive_thrower(header);
            }
            let is_handler = !forced && link == (*header).handler;
            let actions = phase | if is_handler { HANDLER_FRAME } else { 0 };
            // The personality routine overwrites the one and may free the other.
            let (call_site, exception) = ((*context).call_site, record::view(header));
            match ask(context, actions, header) {
                INSTALL_CONTEXT => install(context, call_site, &exception),
                CONTINUE_UNWIND if !is_handler => chain.head.set((*context).previous),
                _ => return FATAL_PHASE2_ERROR,
            }
        }
    }
}

unsafe fn ask(context: *mut LlvmContext, actions: Actions, header: *mut Header) -> Reason {
    // SAFETY: the module's contract; a context's personality is null or such a function.
    unsafe {
        if is_ours(context) {
            return default_personality(1, actions, (*header).class, header, context);
        }
        match transmute::<u64, Option<Personality>>((*context).personality) {
            Some(personality) => personality(1, actions, (*header).class, header, context),
            None => CONTINUE_UNWIND,
        }
    }
}

/// Asks the stop function of a forced unwind.
unsafe fn may_go_on(context: *mut LlvmContext, actions: Actions, header: *mut Header) -> bool {
    // SAFETY: the module's contract; the caller has seen that the unwind is forced.
    unsafe {
        let Header {
            class,
            stop,
            handler: argument,
            ..
        } = *header;
        transmute::<u64, Stop>(stop)(1, actions, class, header, context, argument as *mut c_void)
            == NO_REASON
    }
}

/// Jumps into a frame that was at `call_site`, and whose personality routine has chosen a pad.
unsafe fn install(context: *mut LlvmContext, call_site: i32, exception: &Exception) -> ! {
    // SAFETY: the module's contract.
    unsafe {
        if table::any_is_active() {
            // A hook that throws must find the frame as the first throw did.
            let pad = replace(&mut (*context).call_site, call_site);
            notify::before_jump(exception, (*context).jump.stack_pointer as *const u8);
            (*context).call_site = pad;
        }
        if !is_ours(context) {
            (*context).remember_cleanup();
        }
        arch::jump(&raw const (*context).jump)
    }
}
