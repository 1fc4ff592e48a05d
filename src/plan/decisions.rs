//! The plan, and how it is made.

use cranelift_codegen::isa::TargetIsa;
use cranelift_sjlj_runtime::jit::{
    Code, Frames, thread_head_offset, thread_poll_word_offset, tls_index,
};

use super::chain::{Chain, ThreadAccess};
use super::isas::{Isas, Tls};
use super::rules::{Catching, Route, Rules};
use crate::abi::names;
use crate::assemble::SharedCode;
use crate::config::{ChainLocation, Config};
use crate::error::Error;
use crate::target::{Arch, Patches, Target};

/// Where the code is going.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(
    not(all(feature = "jit", feature = "object")),
    allow(dead_code, reason = "each feature makes one")
)]
pub(crate) enum Placement {
    /// To a loader or an object writer of the user's.
    Linked,
    /// Into an object file that we write.
    Object,
    /// Into this process, through our JIT.
    Jit,
    /// Into the emitted runtime.
    Runtime,
}

pub(crate) struct Plan {
    pub(crate) rules: &'static Rules,
    pub(crate) target: Target,
    pub(crate) isas: Isas,
    pub(crate) shared_code: SharedCode,
    pub(crate) patches: Patches,
    pub(crate) chain: Chain,
    /// It is found in the same ways as a chain, and is unused if it has no place.
    pub(crate) poll_word: Chain,
    pub(crate) matcher: Option<String>,
    /// Whether there is a matcher, and it must be asked only about native exceptions.
    pub(crate) spares_matcher: bool,
    /// Whether equality also stands in for it when the payload is an owned value's.
    pub(crate) hides_owned: bool,
    /// Whether Cranelift's verifier is on, which also turns on ours.
    pub(crate) has_verifier: bool,
    /// Whether to verify input if it is not.
    pub(crate) verifies_input: bool,
    pub(crate) has_pinned_register: bool,
    /// Whether a near call reaches the function's other parts.
    pub(crate) calls_are_near: bool,
    /// Whether their addresses can be taken that way too, for which no veneer can stand in.
    pub(crate) addresses_are_near: bool,
    pub(crate) wants_unwind_info: bool,
    pub(crate) has_backtraces: bool,
    /// Whether a linker may replace a `Preemptible` function.
    pub(crate) has_preemption: bool,
    pub(crate) allows_reserved_names: bool,
    /// Whether a module gets the code, which may yet find that a callee cannot throw.
    pub(crate) has_module: bool,
    pub(crate) stack_maps_use_body: bool,
}

impl Plan {
    pub(crate) fn new(
        isa: &dyn TargetIsa,
        config: &Config,
        rules: &'static Rules,
        placement: Placement,
    ) -> Result<Self, Error> {
        let target = Target::of(isa.triple());
        refuse_contradictions(isa, config, rules, &target)?;

        let is_jit = placement == Placement::Jit;
        let has_module = is_jit || placement == Placement::Object;
        // A user's own loader or object writer has not been asked for thread-local relocations.
        let is_beside_runtime = placement == Placement::Runtime
            || (placement == Placement::Object && config.runtime_in_same_image);
        let in_jit = jit_thread_access(&target).filter(|_| is_jit);
        let locate = |location, in_jit, has_unwinder| match location {
            ChainLocation::ThreadLocal => Chain::Thread(match in_jit {
                Some((access @ ThreadAccess::Offset(_), _)) => access,
                // Only a JIT knows the unwinder, and only far calls are worth avoiding.
                _ if has_unwinder => ThreadAccess::Call,
                Some((access, _)) => access,
                None if target.has_cheap_tls && target.arch.is_some() && !is_jit => {
                    ThreadAccess::Variable
                }
                None if (target.has_macho_tls || target.has_thread_blocks) && is_beside_runtime => {
                    ThreadAccess::Variable
                }
                None => ThreadAccess::Call,
            }),
            ChainLocation::ThreadLocalByCall => Chain::Thread(ThreadAccess::Call),
            ChainLocation::Global => Chain::Global,
            ChainLocation::VmContext { offset } => Chain::VmContext { offset },
            ChainLocation::PinnedRegister { offset } => Chain::PinnedRegister { offset },
        };
        let chain = match rules.route() {
            None => Chain::Unused,
            // Only the call that shows a throw to the hooks asks for it.
            Some(Route::Walk) if config.chain.is_thread_local() => {
                Chain::Thread(ThreadAccess::Call)
            }
            Some(route) => locate(config.chain, in_jit, route == Route::Unwinder),
        };
        let word_is_fixed = thread_poll_word_offset().is_some_and(|it| i32::try_from(it).is_ok());
        let poll_word = (config.poll_word_location()).map_or(Chain::Unused, |location| {
            locate(location, in_jit.filter(|_| word_is_fixed), false)
        });
        let tls = match placement {
            _ if ![chain, poll_word].contains(&Chain::Thread(ThreadAccess::Variable)) => {
                Tls::Unused
            }
            // Cranelift has no name for their relocations, so we must be the ones to write them.
            Placement::Object | Placement::Runtime if target.has_tls_descriptors => Tls::Descriptor,
            _ if target.has_macho_tls => Tls::MachO,
            _ if target.has_thread_blocks => Tls::Coff,
            _ => Tls::Elf,
        };
        Ok(Self {
            rules,
            isas: Isas::new(isa, tls)?,
            shared_code: SharedCode::default(),
            patches: Patches {
                arch: target.arch,
                has_fixed_epilogues: target.has_fixed_epilogues,
                has_own_landings: target.arch.is_some_and(Arch::has_own_landings)
                    && matches!(rules.route(), Some(Route::Chain | Route::Walk)),
                drops_landing_calls: has_module,
                thread_head_offset: in_jit.map(|(_, offset)| offset),
            },
            chain,
            poll_word,
            matcher: config.matcher.clone(),
            spares_matcher: config.spare_matcher && config.matcher.is_some(),
            hides_owned: config.hides_owned(),
            has_verifier: isa.flags().enable_verifier(),
            verifies_input: config.verify_input,
            has_pinned_register: isa.flags().enable_pinned_reg(),
            // The JIT has no veneers there.
            calls_are_near: !(is_jit && target.arch == Some(Arch::Riscv64)),
            addresses_are_near: matches!(placement, Placement::Object | Placement::Runtime),
            wants_unwind_info: isa.flags().unwind_info(),
            has_backtraces: config.backtraces,
            has_preemption: !is_jit,
            has_module,
            stack_maps_use_body: config.stack_maps_use_body,
            allows_reserved_names: placement == Placement::Runtime,
            target,
        })
    }

    /// For code that only the jumping models run.
    pub(crate) fn catching(&self) -> &'static Catching {
        self.rules
            .catching
            .as_ref()
            .expect("only a model that catches gets this far")
    }

    /// See [`Route::Unwinder`].
    pub(crate) fn has_unwinder(&self) -> bool {
        self.rules.route() == Some(Route::Unwinder)
    }

    /// See [`Route::Walk`].
    pub(crate) fn walks(&self) -> bool {
        self.rules.route() == Some(Route::Walk)
    }

    /// How a walk of the stack gets through the code. Only a module registers unwind tables.
    pub(crate) fn frames(&self) -> Frames {
        match (self.walks(), self.has_module) {
            (true, true) => Frames::Walked,
            (true, false) => Frames::WalkedInLoader,
            _ if self.has_backtraces || (self.has_module && self.wants_unwind_info) => {
                Frames::Described
            }
            _ => Frames::Undescribed,
        }
    }
}

impl Rules {
    fn route(&self) -> Option<Route> {
        self.catching.as_ref().map(|catching| catching.route)
    }

    /// What the runtime must know of code that is loaded into its process.
    pub(crate) fn code(&self, config: &Config) -> Code {
        match (&self.catching, config.chain) {
            (None, _) => Code::Aborting,
            (Some(_), ChainLocation::Global) => Code::JumpingOnGlobalChain,
            (Some(_), _) => Code::Jumping,
        }
    }
}

/// How a JIT in this process reaches the thread's chain without a call, if it can, and the head's offset.
fn jit_thread_access(target: &Target) -> Option<(ThreadAccess, i32)> {
    let offset = i32::try_from(thread_head_offset()?).ok()?;
    let access = match (tls_index(), target.arch?) {
        (Some(_), _) if target.has_thread_blocks => ThreadAccess::Variable,
        (None, Arch::X86_64 | Arch::Aarch64) if target.has_cheap_tls => {
            ThreadAccess::Offset(offset)
        }
        _ => return None,
    };
    Some((access, offset))
}

fn refuse_contradictions(
    isa: &dyn TargetIsa,
    config: &Config,
    rules: &Rules,
    target: &Target,
) -> Result<(), Error> {
    if let Some(matcher) = &config.matcher {
        names::check_definition(matcher).map_err(|reason| Error::symbol(matcher, reason))?;
    }
    if let Some(catching) = &rules.catching {
        let has_architecture =
            (target.arch).is_some_and(|arch| catching.architectures.contains(&arch));
        if !has_architecture || (catching.route == Route::Walk && !target.can_be_walked) {
            return Err(Error::UnsupportedTarget {
                triple: isa.triple().to_string(),
                reason: format!("the {} model runs on {}", rules.name, catching.runs_on),
            });
        }
        if catching.route == Route::Unwinder && !config.chain.is_thread_local() {
            return Err(Error::Config(format!(
                "the {} model needs a thread-local chain",
                rules.name
            )));
        }
    }
    if config.backtraces && target.arch.is_none() {
        return Err(Error::UnsupportedTarget {
            triple: isa.triple().to_string(),
            reason: "backtraces need a target on which the direct model runs".into(),
        });
    }
    for (what, location) in [
        ("chain", Some(config.chain)),
        ("poll word", config.poll_word),
    ] {
        if matches!(location, Some(ChainLocation::PinnedRegister { .. }))
            && !isa.flags().enable_pinned_reg()
        {
            return Err(Error::Config(format!(
                "a {what} behind the pinned register needs the `enable_pinned_reg` flag"
            )));
        }
    }
    if let (Some(word), chain) = (config.poll_word, config.chain)
        && overlap(word, chain)
    {
        return Err(Error::Config(
            "the poll word takes 16 bytes and the chain 8, and these offsets make them overlap"
                .into(),
        ));
    }
    Ok(())
}

fn overlap(poll_word: ChainLocation, chain: ChainLocation) -> bool {
    use ChainLocation::{PinnedRegister, VmContext};
    match (poll_word, chain) {
        (VmContext { offset: word }, VmContext { offset: head })
        | (PinnedRegister { offset: word }, PinnedRegister { offset: head }) => {
            (-7..16).contains(&(i64::from(head) - i64::from(word)))
        }
        _ => false,
    }
}
