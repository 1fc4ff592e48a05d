//! One program with its configuration and its expected outcomes, and how to check it in the JIT.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt;
use std::mem::transmute;

use anyhow::{Context as _, Result, ensure};
use arbitrary::Unstructured;
use cranelift_sjlj::codegen::Context;
use cranelift_sjlj::codegen::ir::{ExceptionTag, Function};
use cranelift_sjlj::codegen::isa::OwnedTargetIsa;
use cranelift_sjlj::codegen::settings::{self, Configurable, OptLevel};
use cranelift_sjlj::jit::JITBuilder;
use cranelift_sjlj::module::{Linkage, Module, default_libcall_names};
use cranelift_sjlj::runtime::{self, Exception, JumpHook};
use cranelift_sjlj::{ChainLocation, Config, Model, SjljModule, Stats, TagKind};
use target_lexicon::Triple;

use crate::generate::{
    self, CLEANUP_TAG, Chain, Dialect, FILTERS, Features, MATCHER, NATIVE_TAG, Program, memory,
    name_of,
};
use crate::host::{self, collector, shadow};
use crate::isolate::isolated;
use crate::oracle::{Oracle, Outcome};

/// Each input sends a program down other paths.
pub const INPUTS: [u64; 6] = [0, 1, 2, 0xdead_beef, 1 << 63, u64::MAX];

/// The code of a [`generate::starter`].
pub type Starter = unsafe extern "C" fn(memory: *mut u64, input: u64);

/// How the module learns which functions cannot throw.
#[derive(Clone, Copy, Debug)]
pub enum Nothrow {
    /// It does not: callers come first.
    Unknown,
    CalleesFirst,
    CallGraph,
    Assumed,
}

/// One of the ways to compile a program.
#[derive(Clone, Copy, PartialEq)]
pub struct Way {
    pub model: Model,
    pub level: OptLevel,
}

impl fmt::Display for Way {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?} model, opt_level={}", self.model, self.level)
    }
}

pub struct Case {
    pub dialect: Dialect,
    pub program: Program,
    pub matcher: Option<Function>,
    allocator: Option<Function>,
    starter: Function,
    pub jump_hook: JumpHook,
    pub nothrow: Nothrow,
    /// By input, for those on which the oracle finished.
    pub expected: Vec<(u64, Outcome)>,
    pub events: BTreeSet<String>,
}

impl Case {
    pub fn generate(mut bytes: Unstructured) -> arbitrary::Result<Self> {
        use Nothrow::*;
        let chains = [&[Chain::ThreadLocal; 2][..], &Chain::ALL].concat();
        let features = Features::choose(&mut bytes)?;
        let dialect = Dialect {
            triple: Triple::host(),
            chain: *bytes.choose(&chains)?,
            has_matcher: bytes.ratio(if features.inlines { 2 } else { 1 }, 3)?,
            spares_matcher: bytes.arbitrary()?,
            intrinsic_convention: *bytes.choose(&generate::conventions(&Triple::host()))?,
            features,
        };
        let nothrow = *bytes.choose(&[Unknown, CalleesFirst, CallGraph, Assumed])?;
        let program = Program::generate(bytes, &dialect, "");
        let matcher = dialect.has_matcher.then(|| generate::matcher(&dialect));
        let mut oracle = Oracle::new(program.functions.iter().chain(&matcher), &program.inlined);
        oracle.spares_matcher = dialect.spares_matcher;
        let outcome = |input| Some((input, oracle.outcome(&program.functions[0], input)?));
        let expected = INPUTS.into_iter().filter_map(outcome).collect();
        let events = oracle.events;
        let starter = generate::starter(&program, &dialect);
        Ok(Self {
            allocator: features.collects.then(|| generate::allocator(&dialect)),
            jump_hook: before_jump,
            dialect,
            program,
            matcher,
            starter,
            nothrow,
            expected,
            events,
        })
    }

    /// A fuzzer's input. Its first byte chooses the way, and the rest are the generator's.
    pub fn of_input(input: &[u8]) -> Option<(Self, Way)> {
        let (&choice, bytes) = input.split_first()?;
        let case = Self::generate(Unstructured::new(bytes)).ok()?;
        let way = case.way(choice.into());
        Some((case, way))
    }

    /// Everything to compile. The first is the one to call.
    pub fn functions(&self) -> impl Iterator<Item = &Function> {
        [&self.starter]
            .into_iter()
            .chain(&self.program.to_compile)
            .chain(&self.matcher)
            .chain(&self.allocator)
    }

    /// Both optimisation levels, in each model that the chain allows.
    pub fn ways(&self) -> Vec<Way> {
        let personality = (self.dialect.has_thread_chain()).then_some(Model::Personality);
        let models = [Model::Direct, Model::Walk].into_iter().chain(personality);
        let levels = |model| [OptLevel::None, OptLevel::Speed].map(|level| Way { model, level });
        models.flat_map(levels).collect()
    }

    pub fn way(&self, choice: u64) -> Way {
        let ways = self.ways();
        ways[choice as usize % ways.len()]
    }

    pub fn check(&self, ways: &[Way]) -> Result<()> {
        ways.iter().try_for_each(|&way| {
            let checked = self.check_in(way.model, way.level, self.nothrow);
            checked.map(drop).context(way)
        })
    }

    pub fn isa(&self, level: OptLevel) -> Result<OwnedTargetIsa> {
        let mut flags = settings::builder();
        flags.set("opt_level", &level.to_string())?;
        if cranelift_sjlj::jit_is_pic() && self.program.functions.len().is_multiple_of(2) {
            flags.enable("is_pic")?;
        }
        for (name, value) in self.dialect.flags() {
            flags.set(name, value)?;
        }
        let isa = cranelift_native::builder().map_err(anyhow::Error::msg)?;
        Ok(isa.finish(settings::Flags::new(flags))?)
    }

    pub fn config(&self, model: Model) -> Config {
        let offset = memory::CHAIN;
        let config = Config::default()
            .model(model)
            .chain(match self.dialect.chain {
                Chain::ThreadLocal => ChainLocation::ThreadLocal,
                Chain::ThreadLocalByCall => ChainLocation::ThreadLocalByCall,
                Chain::Global => ChainLocation::Global,
                Chain::VmContext => ChainLocation::VmContext { offset },
                Chain::PinnedRegister => ChainLocation::PinnedRegister { offset },
            });
        let config = config.stack_maps_use_body(true);
        let config = match self.dialect.has_thread_chain() {
            true => config,
            false => config.poll_word(ChainLocation::ThreadLocal),
        };
        if self.dialect.has_matcher {
            config
                .matcher(MATCHER)
                .spare_matcher(self.dialect.spares_matcher)
        } else {
            config
        }
    }

    pub fn check_in(&self, model: Model, level: OptLevel, nothrow: Nothrow) -> Result<Stats> {
        // SAFETY: the code is this program's.
        self.with_code(model, level, nothrow, |start| unsafe {
            self.compare(start)
        })
    }

    /// Compiles the program, and lends it to `check`.
    pub fn with_code(
        &self,
        model: Model,
        level: OptLevel,
        nothrow: Nothrow,
        check: impl FnOnce(Starter) -> Result<()>,
    ) -> Result<Stats> {
        let mut builder = JITBuilder::with_isa(self.isa(level)?, default_libcall_names());
        builder.symbols(host::symbols());
        let mut module = SjljModule::jit(builder, self.config(model))?;
        for (tag, kind) in special_tags() {
            module.describe_tag(tag, kind);
        }
        let mut functions = Vec::new();
        for function in self.functions() {
            let name = name_of(function);
            let id = module.declare_function(&name, Linkage::Local, &function.signature)?;
            if matches!(nothrow, Nothrow::Assumed) && self.program.nothrow.contains(&name) {
                module.assume_nothrow(id);
            }
            functions.push((id, function));
        }
        let start = functions[0].0;
        match nothrow {
            Nothrow::CalleesFirst => functions.reverse(),
            Nothrow::CallGraph => drop(module.infer_nothrow(functions.iter().copied())),
            Nothrow::Unknown | Nothrow::Assumed => {}
        }
        let mut layouts = Vec::new();
        for (id, function) in functions {
            let mut context = Context::for_function(function.clone());
            module.define_function(id, &mut context)?;
            let code = context.compiled_code().context("no code")?;
            layouts.push((module.body_of(id), collector::Layout::of(code)));
        }
        module.finalize_definitions()?;
        let stats = module.stats();
        collector::install(start, layouts, |id| module.get_finalized_function(id));
        // SAFETY: the code is the starter's, and nothing uses it once it is freed.
        unsafe {
            let result = check(transmute::<*const u8, Starter>(
                module.get_finalized_function(start),
            ));
            module.free_memory();
            result.map(|()| stats)
        }
    }

    /// Runs compiled code on every input, with each choice of hooks, in a process of its own.
    ///
    /// # Safety
    ///
    /// `start` is this program's, and the collector knows its code.
    pub unsafe fn compare(&self, start: Starter) -> Result<()> {
        // SAFETY: the caller's contract, and neither generated code nor the runtime takes a lock.
        unsafe { isolated(|| self.compare_here(start)) }?.success()
    }

    /// The same in this process, which wrong code may crash.
    ///
    /// # Safety
    ///
    /// As for [`Self::compare`], and no other thread throws or sets a hook.
    pub unsafe fn compare_here(&self, start: Starter) -> Result<()> {
        // A shadow stack cannot do without its hook.
        let needs_hooks = self.dialect.features.shadow_stack;
        let choices = [Hooked::No, Hooked::FirstThrows, Hooked::All];
        for hooked in choices
            .into_iter()
            .filter(|&hooked| hooked == Hooked::All || !needs_hooks)
        {
            for (input, expected) in &self.expected {
                // SAFETY: the caller's contract.
                let mut actual = unsafe { self.run(start, *input, hooked) };
                if hooked != Hooked::All {
                    actual.throws.clone_from(&expected.throws);
                }
                if hooked == Hooked::No {
                    actual.first_throws.clone_from(&expected.first_throws);
                }
                actual.memory_at_first_throw = expected.memory_at_first_throw;
                ensure!(
                    actual == *expected,
                    "input {input:#x}, hooks {hooked:?}\nexpected {expected:x?}\n  actual {actual:x?}"
                );
                ensure!(shadow::is_empty(), "input {input:#x} leaves shadow entries");
            }
        }
        Ok(())
    }

    unsafe fn run(&self, start: Starter, input: u64, hooked: Hooked) -> Outcome {
        let mut memory = memory::initial();
        let base = memory.as_mut_ptr();
        // SAFETY: the contract of `compare_here`. Each chain is the one that the code was compiled
        // for, the closure owns nothing, and the hooks accept any exception.
        let result = unsafe {
            let (any, all) = (hooked != Hooked::No, hooked == Hooked::All);
            runtime::set_first_throw_hook(any.then_some(record_first_throw));
            runtime::set_throw_hook(all.then_some(record_throw));
            runtime::set_jump_hook(all.then_some(self.jump_hook));
            let body = || start(base, input);
            match self.dialect.chain {
                Chain::ThreadLocal | Chain::ThreadLocalByCall => runtime::catch(body),
                Chain::Global => runtime::Chain::global().catch(body),
                Chain::VmContext | Chain::PinnedRegister => {
                    let chain = base
                        .byte_offset(memory::CHAIN as isize)
                        .cast::<runtime::Chain>();
                    (*chain).catch(body)
                }
            }
        };
        Outcome {
            memory,
            escaped: result.err(),
            throws: THROWS.take(),
            first_throws: FIRST_THROWS.take(),
            memory_at_first_throw: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Hooked {
    No,
    FirstThrows,
    All,
}

thread_local! {
    static THROWS: RefCell<Vec<Exception>> = const { RefCell::new(Vec::new()) };
    static FIRST_THROWS: RefCell<Vec<Exception>> = const { RefCell::new(Vec::new()) };
}

extern "C" fn record_first_throw(exception: &Exception) {
    FIRST_THROWS.with_borrow_mut(|throws| throws.push(*exception));
}

extern "C" fn record_throw(exception: &Exception) {
    THROWS.with_borrow_mut(|throws| throws.push(*exception));
}

extern "C" fn before_jump(exception: &Exception, frame: *const u8) {
    shadow::trim(frame);
    if THROWS.with_borrow(|throws| throws.last() != Some(exception)) {
        // No outcome has this, so the comparison fails.
        record_throw(&Exception::new(0xbad, exception.payload));
    }
}

pub fn special_tags() -> impl Iterator<Item = (ExceptionTag, TagKind)> {
    let filters = FILTERS.map(|(tag, allowed)| {
        (
            tag,
            TagKind::Filter(
                allowed
                    .iter()
                    .copied()
                    .map(ExceptionTag::from_u32)
                    .collect(),
            ),
        )
    });
    let tags = [
        (CLEANUP_TAG, TagKind::Cleanup),
        (NATIVE_TAG, TagKind::Native),
    ]
    .into_iter()
    .chain(filters);
    tags.map(|(tag, kind)| (ExceptionTag::from_u32(tag), kind))
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            f,
            "; {:?} chain, nothrow: {:?}, {:?}",
            self.dialect.chain, self.nothrow, self.dialect.features
        )?;
        self.functions()
            .try_for_each(|function| writeln!(f, "{function}"))
    }
}
