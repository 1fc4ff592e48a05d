//! Toss, a small language with exceptions. `README.md` beside this file describes it.

mod compiler;
mod runtime;

use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, anyhow, ensure};
use cranelift_sjlj::codegen::isa::{CallConv, OwnedTargetIsa};
use cranelift_sjlj::codegen::settings::{self, Configurable};
use cranelift_sjlj::jit::JITBuilder;
use cranelift_sjlj::module::{DataId, Module, default_libcall_names};
use cranelift_sjlj::object::ObjectBuilder;
use cranelift_sjlj::{Config, Model, SjljModule};

use compiler::Options;
use runtime::helpers;

const USAGE: &str = "usage: toss [--walk | --personality] run FILE\n       toss [--walk | --personality] build FILE EXECUTABLE";

fn main() -> ExitCode {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let args: Vec<_> = args.iter().map(String::as_str).collect();
    let (model, args) = match &args[..] {
        ["--walk", rest @ ..] => (Model::Walk, rest),
        ["--personality", rest @ ..] => (Model::Personality, rest),
        all => (Model::Direct, all),
    };
    let config = Config::default()
        .model(model)
        .matcher(helpers::MATCHER)
        .matcher_reads_payload(false)
        .backtraces(true);
    let status = match args {
        ["run", path] => run(config, path),
        ["build", path, executable] => build(config, path, executable).map(|()| 0),
        _ => {
            eprintln!("{USAGE}");
            Ok(2)
        }
    };
    let status = status.inspect_err(|error| eprintln!("{error:#}"));
    status.map_or(ExitCode::FAILURE, ExitCode::from)
}

fn run(config: Config, path: &str) -> Result<u8> {
    let mut builder = JITBuilder::with_isa(host_isa(false)?, default_libcall_names());
    builder.symbols(helpers::symbols());
    let mut module = SjljModule::jit(builder, config)?;
    let program = compile(&mut module, path)?;
    module.finalize_definitions()?;

    let (program, _size) = module.get_finalized_data(program);
    // SAFETY: the compiler laid the data out as a `Program`, and it is used only until it is freed.
    let status = unsafe { &*program.cast::<runtime::Program>() }.run_and_print();
    // SAFETY: the program has ended.
    unsafe { module.free_memory() };
    Ok(status)
}

fn build(config: Config, path: &str, executable: &str) -> Result<()> {
    let builder = ObjectBuilder::new(host_isa(true)?, path, default_libcall_names())?;
    let mut module = SjljModule::object(builder, config)?;
    compile(&mut module, path)?;

    // The library has the runtime crate in it, so this is `finish`, not `finish_with_runtime`.
    let object = tempfile::Builder::new().suffix(".o").tempfile()?;
    std::fs::write(&object, module.finish()?.emit()?)?;
    let library = std::env::current_exe()?.with_file_name("libtoss_start.a");
    let hint = "`cargo build --example toss_start` makes it";
    ensure!(library.exists(), "{} is missing; {hint}", library.display());

    let mut linker = Command::new(std::env::var_os("CC").unwrap_or("cc".into()));
    linker.args([
        object.path(),
        &library,
        Path::new("-o"),
        Path::new(executable),
    ]);
    let status = linker.status().context("cannot run the C compiler")?;
    ensure!(status.success(), "cannot link {executable}");
    Ok(())
}

fn compile(module: &mut SjljModule<impl Module>, path: &str) -> Result<DataId> {
    let source = std::fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
    for helper in compiler::declare_nothrow_helpers(module)? {
        module.assume_nothrow(helper);
    }
    let options = Options {
        call_conv: CallConv::Fast,
        polls: true,
        pass: |_| {},
    };
    compiler::compile(module, options, path, &source)
}

fn host_isa(is_pic: bool) -> Result<OwnedTargetIsa> {
    let mut flags = settings::builder();
    flags.set("opt_level", "speed")?;
    flags.set("is_pic", &is_pic.to_string())?;
    let isa = cranelift_native::builder().map_err(|reason| anyhow!(reason))?;
    Ok(isa.finish(settings::Flags::new(flags))?)
}
