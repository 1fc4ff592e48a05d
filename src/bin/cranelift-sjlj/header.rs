//! The `test`, `set` and `target` lines at the top of a file, and the ISA that they ask for.
//!
//! `cranelift-reader` would read them too, but it cannot say which flags a file left alone, fails on
//! targets that are not built in, and lets `test run` change the default calling convention.

use anyhow::{Context, Result, anyhow, bail};
use cranelift_reader::{Location, ParseOptionError, parse_options};
use cranelift_sjlj::codegen::isa::{self, OwnedTargetIsa};
use cranelift_sjlj::codegen::settings::{self, Configurable};
use cranelift_sjlj::{ChainLocation, jit_is_pic, object_flags};
use target_lexicon::{
    Aarch64Architecture, Architecture, BinaryFormat, HOST, OperatingSystem, Triple,
};

use crate::args::Options;
use crate::source;

/// What the code is for.
pub enum Purpose {
    Jit,
    /// An object for the named target, or the default one.
    Object(Option<String>),
}

struct Line {
    /// `file:line`.
    place: String,
    words: Vec<String>,
}

#[derive(Default)]
pub struct Header {
    sets: Vec<Line>,
    targets: Vec<(Triple, Line)>,
}

impl Header {
    /// Takes in a line that comes before the first function. False if it is not a header line.
    pub fn accept(&mut self, line: &str, place: String) -> Result<bool> {
        let mut words = source::code(line).split_whitespace().map(String::from);
        match words.next().as_deref() {
            Some("test") => {}
            Some("set") => self.sets.push(Line {
                place,
                words: words.collect(),
            }),
            Some("target") => {
                let triple =
                    parse_triple(&words.next().unwrap_or_default()).context(place.clone())?;
                self.targets.push((
                    triple,
                    Line {
                        place,
                        words: words.collect(),
                    },
                ));
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub fn isa(&self, purpose: &Purpose, options: &Options) -> Result<OwnedTargetIsa> {
        let line_for = |wanted: &Triple| {
            self.targets
                .iter()
                .find(|(triple, _)| family(triple) == family(wanted))
                .map(|(_, line)| line)
        };
        let triple = match (purpose, self.targets.first()) {
            (Purpose::Object(Some(name)), _) => parse_triple(name)?,
            (Purpose::Object(None), Some((first, _))) if line_for(&HOST).is_none() => first.clone(),
            (Purpose::Jit, Some((_, line))) if line_for(&HOST).is_none() => {
                bail!(
                    "{}: the file's targets do not include this machine, {}",
                    line.place,
                    HOST.architecture
                )
            }
            _ => HOST,
        };

        let is_jit = matches!(purpose, Purpose::Jit);
        let mut flags = settings::builder();
        flags.set("opt_level", "speed")?;
        flags.enable("enable_llvm_abi_extensions")?;
        flags.enable("enable_multi_ret_implicit_sret")?;
        flags.set("probestack_strategy", "inline")?;
        if triple.operating_system == OperatingSystem::Windows {
            flags.enable("enable_probestack")?;
        }
        let is_pinned = |place| matches!(place, ChainLocation::PinnedRegister { .. });
        if is_pinned(options.chain) || is_pinned(options.poll_word()) {
            flags.enable("enable_pinned_reg")?;
        }
        for (name, value) in object_flags(&triple) {
            flags.set(name, value)?;
        }
        self.sets
            .iter()
            .try_for_each(|line| line.apply(&mut flags))?;
        if let Some(level) = &options.opt_level {
            flags.set("opt_level", level)?;
        }
        if options.no_unwind_info {
            flags.set("unwind_info", "false")?;
        }

        let mut builder = if is_jit {
            flags.set("is_pic", &jit_is_pic().to_string())?;
            flags.set("use_colocated_libcalls", "false")?;
            cranelift_native::builder()
                .map_err(|reason| anyhow!("unsupported target {HOST}: {reason}"))?
        } else {
            back_end(&triple).with_context(|| format!("unsupported target {triple}"))?
        };
        // The JIT uses what this processor has, and must not use more.
        if let Some(line) = line_for(&triple).filter(|_| !is_jit) {
            line.apply(&mut builder)?;
        }
        builder
            .finish(settings::Flags::new(flags))
            .with_context(|| format!("unsupported target {triple}"))
    }
}

impl Line {
    fn apply(&self, settings: &mut dyn Configurable) -> Result<()> {
        parse_options(
            self.words.iter().map(String::as_str),
            settings,
            Location::default(),
        )
        .map_err(|error| {
            let reason = match error {
                ParseOptionError::Generic(error) => error.message,
                ParseOptionError::UnknownFlag { name, .. } => format!("unknown flag {name}"),
                ParseOptionError::UnknownValue { name, value, .. } => {
                    format!("unknown setting {name}={value}")
                }
            };
            anyhow!("{}: {reason}", self.place)
        })
    }
}

/// Refuses the targets on which Cranelift would panic, now or when it writes the object.
fn back_end(triple: &Triple) -> Result<isa::Builder> {
    if matches!(triple.architecture, Architecture::Aarch64(kind) if kind != Aarch64Architecture::Aarch64)
    {
        bail!("Cranelift's aarch64 is 64-bit and little-endian");
    }
    let builder = isa::lookup(triple.clone()).map_err(|reason| anyhow!("{reason}"))?;
    match (triple.architecture, triple.binary_format) {
        (_, BinaryFormat::Elf)
        | (
            Architecture::X86_64 | Architecture::Aarch64(_),
            BinaryFormat::Macho | BinaryFormat::Coff,
        ) => Ok(builder),
        (architecture, format) => {
            bail!("its object format is {format}, which Cranelift cannot write for {architecture}")
        }
    }
}

/// A bare architecture, as test files name it, means that architecture under this host's system.
fn parse_triple(name: &str) -> Result<Triple> {
    let triple: Triple = name
        .parse()
        .map_err(|reason| anyhow!("unknown target {name:?}: {reason}"))?;
    Ok(if name.contains('-') {
        triple
    } else {
        Triple {
            architecture: triple.architecture,
            ..HOST
        }
    })
}

/// `riscv64gc` and `riscv64` are one back end.
fn family(triple: &Triple) -> std::mem::Discriminant<Architecture> {
    std::mem::discriminant(&triple.architecture)
}
