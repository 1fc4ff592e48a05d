//! Builds the peers that are executables, with the system's compilers.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fmt, fs};

use anyhow::{Result, ensure};
use cranelift_sjlj::{ChainLocation, Model};

use super::{cranelift, epilogue};
use crate::generate::{self, Handling, Offset};
use crate::report::Report;

/// Clang 19 miscompiles typed catches under `-fsjlj-exceptions`.
pub const CLANG: &str = "clang++-16";

/// The error for a tool that is not installed. It leaves a peer out; any other error ends the run.
#[derive(Debug)]
pub struct Missing(pub String);

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Missing {}

/// `None`, and a line in the report, if `result` failed for want of a tool.
pub fn unless_missing<T>(result: Result<T>, what: &str, report: &mut Report) -> Result<Option<T>> {
    match result.map_err(anyhow::Error::downcast::<Missing>) {
        Ok(value) => Ok(Some(value)),
        Err(Ok(missing)) => {
            report.not_measured(what, missing);
            Ok(None)
        }
        Err(Err(error)) => Err(error.context(what.to_owned())),
    }
}

/// A path in the directory that keeps what the suite builds, for reading with `objdump`.
pub fn scratch(name: &str) -> Result<PathBuf> {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("bench");
    fs::create_dir_all(&directory)?;
    Ok(directory.join(name))
}

pub fn write_scratch(name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
    let path = scratch(name)?;
    fs::write(&path, contents)?;
    Ok(path)
}

pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("benches/suite/foreign")
        .join(name)
}

/// Runs a tool to its end, and returns what it printed.
pub fn run(command: &mut Command) -> Result<String> {
    let output = match command.output() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let tool = command.get_program().display();
            return Err(Missing(format!("`{tool}` is not installed")).into());
        }
        output => output?,
    };
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed:\n{errors}");
    Ok(String::from_utf8(output.stdout)?)
}

/// Has `compiler` make the file `name`.
pub fn compile(
    compiler: &str,
    name: &str,
    inputs: &[PathBuf],
    flags: &[impl AsRef<OsStr>],
) -> Result<PathBuf> {
    let output = scratch(name)?;
    run(Command::new(compiler)
        .args(inputs)
        .args(flags)
        .arg("-o")
        .arg(&output))?;
    Ok(output)
}

/// An executable for each offset, from the objects that `own` makes for it and the `shared` ones.
fn link_all(
    (compiler, flags): (&str, &[&str]),
    name: &str,
    shared: &[PathBuf],
    offsets: &[Offset],
    own: impl Fn(&str, Offset) -> Result<Vec<PathBuf>>,
) -> Result<Vec<PathBuf>> {
    let driver = c_object("driver")?;
    let link = |offset: Offset| {
        let name = format!("{name}-{}", offset.0);
        let inputs = [&own(&name, offset)?, shared, std::slice::from_ref(&driver)].concat();
        compile(compiler, &name, &inputs, &[flags, &["-pthread"]].concat())
    };
    offsets.iter().copied().map(link).collect()
}

fn c_object(name: &str) -> Result<PathBuf> {
    let input = source(&format!("{name}.c"));
    compile("cc", &format!("{name}.o"), &[input], &["-c", "-O2"])
}

/// The generated workloads as position-independent executables.
pub fn generated(
    name: &str,
    handling: Handling,
    config @ (model, _): (Model, ChainLocation),
    offsets: &[Offset],
) -> Result<Vec<PathBuf>> {
    let runtime = match model {
        Model::Walk | Model::Personality => runtime_library(None)?,
        _ => write_scratch("runtime.o", cranelift::runtime(generate::host()?)?)?,
    };
    link_all(
        ("cc", &["-pie"]),
        name,
        &[runtime],
        offsets,
        |name, offset| {
            let code = cranelift::object(generate::host()?, handling, config, offset)?;
            let code = epilogue::shorten_in_object(code)?;
            Ok(vec![write_scratch(&format!("{name}.o"), code)?])
        },
    )
}

/// The runtime crate. For another target than this machine it takes Debian's compiler, which has the standard library.
pub fn runtime_library(triple: Option<&str>) -> Result<PathBuf> {
    const DEBIANS_RUSTC: &str = "/usr/bin/rustc";
    let directory = scratch(triple.map_or("runtime", |_| "cross-runtime"))?;
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args([
        "rustc",
        "--release",
        "--package=cranelift-sjlj-runtime",
        "--crate-type=staticlib",
    ]);
    if let Some(triple) = triple {
        if !Path::new("/usr/lib/rustlib").join(triple).exists() {
            return Err(Missing(format!("Debian's Rust for {triple} is not installed")).into());
        }
        cargo
            .args(["--ignore-rust-version", "--target", triple])
            .env("RUSTC", DEBIANS_RUSTC);
    }
    run(cargo
        .arg("--target-dir")
        .arg(&directory)
        .current_dir(env!("CARGO_MANIFEST_DIR")))?;
    Ok(directory
        .join(triple.unwrap_or_default())
        .join("release/libcranelift_sjlj_runtime.a"))
}

fn cpp_object(compiler: &str, name: &str, flag: &str, Offset(offset): Offset) -> Result<PathBuf> {
    let flags = format!(
        "-c -O2 -std=c++17 -fno-math-errno -fno-optimize-sibling-calls {flag} \
         -falign-functions={} -fpatchable-function-entry={offset},{offset}",
        Offset::LINE,
    );
    let flags: Vec<_> = flags.split_whitespace().collect();
    compile(
        compiler,
        &format!("{name}.o"),
        &[source("workloads.cpp")],
        &flags,
    )
}

/// The C++ workloads with the platform's unwinder.
pub fn gcc(offsets: &[Offset]) -> Result<Vec<PathBuf>> {
    link_all(("g++", &[]), "gcc", &[], offsets, |name, offset| {
        Ok(vec![cpp_object("g++", name, "", offset)?])
    })
}

pub fn ocaml(offsets: &[Offset]) -> Result<Vec<PathBuf>> {
    let workloads = fs::read_to_string(source("workloads.ml"))?;
    let build = |Offset(offset)| {
        // OCaml aligns to 16 bytes, so each tiny function moves all the others by that much.
        let padding = (0..offset / 16).map(|index| format!("let padding{index} x = x\n"));
        let input = write_scratch("workloads.ml", padding.collect::<String>() + &workloads)?;
        let arguments = ["-O3", "-unsafe", "-I", "+unix", "unix.cmxa"].map(OsStr::new);
        let arguments = [&arguments[..], &[input.as_os_str()]].concat();
        compile("ocamlopt", &format!("ocaml-{offset}"), &[], &arguments)
    };
    offsets.iter().copied().map(build).collect()
}

/// Debian's libunwind and libc++abi are built for DWARF, so their SjLj parts come from source.
pub fn llvm_source() -> Result<PathBuf, Missing> {
    let absent = || Missing("`LLVM_SOURCE` does not name LLVM 16's source tree".into());
    std::env::var_os("LLVM_SOURCE")
        .map(PathBuf::from)
        .ok_or_else(absent)
}

/// The C++ workloads with clang's SjLj lowering. They can throw only with [`llvm_source`].
pub fn clang_sjlj(offsets: &[Offset]) -> Result<Vec<PathBuf>> {
    let runtime = match llvm_source() {
        Ok(llvm) => llvm_runtime(&llvm)?.to_vec(),
        Err(_) => vec![c_object("register_only")?],
    };
    // Clang keeps 32 bits of an exception's address, so the heap must be low.
    link_all(
        (CLANG, &["-no-pie"]),
        "clang-sjlj",
        &runtime,
        offsets,
        |name, offset| Ok(vec![cpp_object(CLANG, name, "-fsjlj-exceptions", offset)?]),
    )
}

fn llvm_runtime(llvm: &Path) -> Result<[PathBuf; 2]> {
    let abi_parts = "abort_message cxa_default_handlers cxa_exception cxa_exception_storage \
        cxa_handlers cxa_personality fallback_malloc private_typeinfo stdlib_exception stdlib_typeinfo";
    let includes = abi_parts
        .split(' ')
        .map(|part| format!("#include <{part}.cpp>\n"));
    let abi = write_scratch("libcxxabi.cpp", includes.collect::<String>())?;
    write_scratch("__config_site", "")?;

    let headers = "libunwind/include libcxxabi/include libcxxabi/src libcxx/include libcxx/src";
    let headers = headers
        .split(' ')
        .map(|directory| llvm.join(directory))
        .chain([scratch("")?]);
    let flags = "-c -O2 -w -fexceptions -fsjlj-exceptions -nostdinc++ -DNDEBUG -DHAS_THREAD_LOCAL \
        -D_LIBCXXABI_BUILDING_LIBRARY -D_LIBCPP_BUILDING_LIBRARY -DLIBCXXABI_SILENT_TERMINATE";
    let mut flags: Vec<_> = flags.split(' ').map(String::from).collect();
    let unwinder = [llvm.join("libunwind/src/Unwind-sjlj.c")];
    let mut headers = headers.map(|directory| format!("-I{}", directory.display()));
    flags.extend(headers.next());
    let unwinder = compile("clang-16", "libunwind.o", &unwinder, &flags)?;
    flags.extend(headers.chain(["-std=c++20".into()]));
    Ok([unwinder, compile(CLANG, "libcxxabi.o", &[abi], &flags)?])
}
