//! The command line.

use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{Args, CommandFactory, Parser, ValueEnum};
use cranelift_sjlj::codegen::ir::ExceptionTag;
use cranelift_sjlj::{ChainLocation, Config, Model};
use regex::Regex;

/// Exceptions for Cranelift: runs, lowers and compiles CLIF files that use `try_call`.
///
/// Exits 0 on success, 1 for a failed expectation or bad input, and 2 for bad usage.
/// RUST_LOG=cranelift_sjlj=debug shows each phase's decisions.
#[derive(Parser)]
#[command(name = "cranelift-sjlj", version)]
pub enum Command {
    /// JIT-compile a file, check its `; run:` lines and show its `; print:` lines
    Run {
        #[command(flatten)]
        input: Input,
    },
    /// Print the lowered IR, and the personality model's tables
    Lower {
        #[command(flatten)]
        input: Input,
        #[command(flatten)]
        target: Target,
        /// Say why each function has a context and why each value was spilled
        #[arg(long)]
        explain: bool,
    },
    /// Write an object that exports each function under its name and imports the rest
    Compile {
        #[command(flatten)]
        input: Input,
        #[command(flatten)]
        target: Target,
        /// The object file to write
        #[arg(short, long, value_name = "FILE.o")]
        output: PathBuf,
        /// Add a `main` that checks the file's `; run:` lines
        #[arg(long)]
        with_main: bool,
    },
    /// Write the runtime of the direct or abort model as one object
    Runtime {
        #[command(flatten)]
        options: Options,
        #[command(flatten)]
        target: Target,
        /// The object file to write
        #[arg(short, long, value_name = "RUNTIME.o")]
        output: PathBuf,
    },
    /// Print the runtime's C header, sjlj.h
    Header,
}

impl Command {
    /// Exits, as for any bad usage, if the options do not go together.
    pub fn checked(self) -> Self {
        if let Self::Run { input }
        | Self::Compile {
            input,
            with_main: true,
            ..
        } = &self
            && let Some((what, _)) = [
                ("chain", input.options.chain),
                ("poll word", input.options.poll_word()),
            ]
            .into_iter()
            .find(|(_, at)| {
                !matches!(
                    at,
                    ChainLocation::ThreadLocal
                        | ChainLocation::ThreadLocalByCall
                        | ChainLocation::Global
                )
            })
        {
            let message = format!("run lines can only use a thread-local or global {what}");
            Self::command()
                .error(ErrorKind::ArgumentConflict, message)
                .exit();
        }
        self
    }
}

#[derive(Args)]
pub struct Target {
    /// The target [default: the host, or the file's first if it lists only others]
    #[arg(long = "target", value_name = "TRIPLE")]
    pub triple: Option<String>,
}

#[derive(Args)]
pub struct Options {
    /// How exceptions are implemented
    #[arg(long, default_value = "direct")]
    model: ModelName,
    /// How hard to optimise [default: the file's `set opt_level`, or speed]
    #[arg(long, value_parser = ["none", "speed", "speed_and_size"])]
    pub opt_level: Option<String>,
    /// Where the chain lives: thread-local[-by-call], global, vmctx[:OFFSET] or pinned[:OFFSET]
    #[arg(long, default_value = "thread-local", value_parser = chain)]
    pub chain: ChainLocation,
    /// Record each call's function and source location, for sjlj_capture_backtrace
    #[arg(long)]
    backtraces: bool,
    /// Promise that the runtime is linked into the same executable or library: faster on Windows and macOS
    #[arg(long)]
    runtime_in_same_image: bool,
    /// Write no unwind tables, and so name no personality routine, of which a Mach-O image has room for three
    #[arg(long)]
    pub no_unwind_info: bool,
    /// Where polls find their word, as for --chain. `runtime` serves polls only if given this
    #[arg(long, value_name = "LOCATION", value_parser = chain)]
    poll_word: Option<ChainLocation>,
}

#[derive(Clone, Copy, ValueEnum)]
enum ModelName {
    Direct,
    Walk,
    Personality,
    Abort,
}

impl Options {
    /// The poll word of run lines.
    pub fn poll_word(&self) -> ChainLocation {
        self.poll_word.unwrap_or(self.chain)
    }

    pub fn config(&self) -> Config {
        let config = (Config::default().backtraces(self.backtraces))
            .runtime_in_same_image(self.runtime_in_same_image);
        let config = self.poll_word.into_iter().fold(config, Config::poll_word);
        config.chain(self.chain).model(match self.model {
            ModelName::Direct => Model::Direct,
            ModelName::Walk => Model::Walk,
            ModelName::Personality => Model::Personality,
            ModelName::Abort => Model::Abort,
        })
    }
}

#[derive(Args)]
pub struct Input {
    /// The CLIF file
    #[arg(value_name = "FILE.clif")]
    pub path: PathBuf,
    #[command(flatten)]
    pub options: Options,
    /// Print counts of what the lowering did, on standard error
    #[arg(long)]
    pub stats: bool,
    /// Promise that the imports whose names contain a match never throw (repeatable)
    #[arg(long, value_name = "REGEX")]
    pub nothrow: Vec<Regex>,
    /// Let this function decide whether a tag matches
    #[arg(long, value_name = "SYMBOL")]
    matcher: Option<String>,
    /// With `=false`, ask the matcher about every exception, panics and foreign ones too
    #[arg(long, requires = "matcher", value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    spare_matcher: Option<Option<bool>>,
    /// Say that the matcher looks only at the tags, so that it is asked about owned Rust values too
    #[arg(long, requires = "matcher")]
    matcher_ignores_payload: bool,
    /// Let this tag's handlers take all but panics and foreign exceptions (repeatable)
    #[arg(long, value_name = "TAG", value_parser = tag)]
    pub native: Vec<ExceptionTag>,
    /// Treat this tag's handlers as cleanups (repeatable)
    #[arg(long, value_name = "TAG", value_parser = tag)]
    pub cleanup: Vec<ExceptionTag>,
    /// Let this tag's handlers take every exception but those listed (repeatable)
    #[arg(long, value_name = "TAG=A,B", value_parser = filter)]
    pub filter: Vec<(ExceptionTag, Vec<ExceptionTag>)>,
    /// Show this tag to your personality routine as a symbol's address (repeatable)
    #[arg(long, value_name = "TAG=SYMBOL", value_parser = type_info)]
    pub type_info: Vec<(ExceptionTag, String)>,
    /// Use your own personality routine, for one function or all (repeatable)
    #[arg(long, value_name = "[FUNCTION=]SYMBOL")]
    pub personality: Vec<String>,
}

impl Input {
    pub fn config(&self) -> Config {
        self.matcher.iter().fold(
            self.options.config().stack_maps_use_body(true),
            |config, matcher| {
                config
                    .matcher(matcher)
                    .spare_matcher(self.spare_matcher.flatten().unwrap_or(true))
                    .matcher_reads_payload(!self.matcher_ignores_payload)
            },
        )
    }
}

fn chain(text: &str) -> Result<ChainLocation, String> {
    let (kind, offset) = text.split_once(':').unwrap_or((text, "0"));
    let offset = offset
        .parse()
        .map_err(|error| format!("bad offset: {error}"))?;
    match (text, kind) {
        ("thread-local", _) => Ok(ChainLocation::ThreadLocal),
        ("thread-local-by-call", _) => Ok(ChainLocation::ThreadLocalByCall),
        ("global", _) => Ok(ChainLocation::Global),
        (_, "vmctx") => Ok(ChainLocation::VmContext { offset }),
        (_, "pinned") => Ok(ChainLocation::PinnedRegister { offset }),
        _ => {
            Err("expected thread-local[-by-call], global, vmctx[:OFFSET] or pinned[:OFFSET]".into())
        }
    }
}

fn tag(text: &str) -> Result<ExceptionTag, String> {
    let number = text.strip_prefix("tag").unwrap_or(text).parse().ok();
    number
        .and_then(ExceptionTag::with_number)
        .ok_or(format!("{text:?} is not a tag, such as 7 or tag7"))
}

fn filter(text: &str) -> Result<(ExceptionTag, Vec<ExceptionTag>), String> {
    let (name, allowed) = text.split_once('=').ok_or("expected TAG=A,B")?;
    Ok((
        tag(name)?,
        allowed
            .split_terminator(',')
            .map(tag)
            .collect::<Result<_, _>>()?,
    ))
}

fn type_info(text: &str) -> Result<(ExceptionTag, String), String> {
    let (name, symbol) = text.split_once('=').ok_or("expected TAG=SYMBOL")?;
    Ok((tag(name)?, symbol.to_owned()))
}
