//! Builds the peers that are executables, with the system's compilers.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fmt, fs};

use anyhow::{Result, ensure};
use cranelift_sjlj::Model;

use super::cranelift;
use crate::generate::{self, FUNCTION_ALIGNMENT, Handling};
use crate::report::Report;

/// Later versions miscompile typed catches under `-fsjlj-exceptions`.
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

fn link(compiler: &str, name: &str, mut inputs: Vec<PathBuf>, flags: &[&str]) -> Result<PathBuf> {
    inputs.push(compile(
        "cc",
        "driver.o",
        &[source("driver.c")],
        &["-c", "-O2"],
    )?);
    compile(compiler, name, &inputs, &[flags, &["-pthread"]].concat())
}

pub fn floor_object() -> Result<PathBuf> {
    compile("cc", "floor.o", &[source("floor.s")], &["-c"])
}

/// The generated workloads as a position-independent executable.
pub fn generated(name: &str, handling: Handling, model: Model, floor: bool) -> Result<PathBuf> {
    let object = cranelift::object(generate::host()?, handling, model, floor)?;
    let runtime = match model {
        Model::Personality => runtime_library()?,
        _ => write_scratch("runtime.o", cranelift::runtime(generate::host()?)?)?,
    };
    let mut inputs = vec![write_scratch(&format!("{name}.o"), object)?, runtime];
    if floor {
        inputs.push(floor_object()?);
    }
    link("cc", name, inputs, &["-pie"])
}

fn runtime_library() -> Result<PathBuf> {
    let target = scratch("runtime")?;
    run(Command::new(env!("CARGO"))
        .args([
            "rustc",
            "--release",
            "-p",
            "cranelift-sjlj-runtime",
            "--crate-type",
            "staticlib",
        ])
        .arg("--target-dir")
        .arg(&target)
        .current_dir(env!("CARGO_MANIFEST_DIR")))?;
    Ok(target.join("release/libcranelift_sjlj_runtime.a"))
}

fn cpp_object(compiler: &str, name: &str, flags: &[&str]) -> Result<PathBuf> {
    let align = format!("-falign-functions={FUNCTION_ALIGNMENT}");
    let common = [
        "-c",
        "-O2",
        "-std=c++17",
        "-fno-math-errno",
        "-fno-optimize-sibling-calls",
    ];
    let flags = [&common[..], &[&align], flags].concat();
    compile(
        compiler,
        &format!("{name}.o"),
        &[source("workloads.cpp")],
        &flags,
    )
}

/// The C++ workloads with the platform's unwinder.
pub fn cpp(compiler: &str, name: &str, flags: &[&str]) -> Result<PathBuf> {
    link(
        compiler,
        name,
        vec![cpp_object(compiler, name, flags)?],
        &[],
    )
}

pub fn ocaml() -> Result<PathBuf> {
    // The compiler writes next to its input.
    let copy = write_scratch("workloads.ml", fs::read(source("workloads.ml"))?)?;
    let arguments = ["-O3", "-unsafe", "-I", "+unix", "unix.cmxa"].map(OsStr::new);
    compile(
        "ocamlopt",
        "ocaml",
        &[],
        &[&arguments[..], &[copy.as_os_str()]].concat(),
    )
}

/// Debian's libunwind and libc++abi are built for DWARF, so their SjLj parts come from source.
pub fn llvm_source() -> Result<PathBuf, Missing> {
    let absent = || Missing("`LLVM_SOURCE` does not name LLVM 16's source tree".into());
    std::env::var_os("LLVM_SOURCE")
        .map(PathBuf::from)
        .ok_or_else(absent)
}

/// The C++ workloads with clang's SjLj lowering. They can throw only with [`llvm_source`].
pub fn clang_sjlj() -> Result<PathBuf> {
    let mut inputs = vec![cpp_object(CLANG, "clang-sjlj", &["-fsjlj-exceptions"])?];
    match llvm_source() {
        Ok(llvm) => inputs.extend(llvm_runtime(&llvm)?),
        Err(_) => {
            let stand_in = [source("register_only.c")];
            inputs.push(compile("cc", "register_only.o", &stand_in, &["-c", "-O2"])?);
        }
    }
    // Clang keeps 32 bits of an exception's address, so the heap must be low.
    link(CLANG, "clang-sjlj", inputs, &["-no-pie"])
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
