//! Backtraces in objects, from C, with each runtime on each target.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::ensure;
use cranelift_sjlj::codegen::{Context, isa, settings, settings::Configurable};
use cranelift_sjlj::module::{Linkage, Module, default_libcall_names};
use cranelift_sjlj::{Config, SjljModule, object::ObjectBuilder};
use cranelift_sjlj_runtime::abi::symbol;
use libtest_mimic::Trial;
use object::{Object, ObjectSection, ObjectSymbol};

use crate::runtimes::{RUNTIMES, Runtime, VALGRIND, run_under_valgrind, source};
use crate::support::{
    AARCH64, Build, Model, Need, RISCV64, Result, Run, TARGETS, Target, WINDOWS, X86_64, fixture,
    project_root, tool, trial,
};

const WITHOUT_FRAME_POINTERS: &[&str] = &["-fomit-frame-pointer", "-DOMITS"];
const LLD: [Need; 2] = [Need::Program("clang-16"), Need::Program("ld.lld-16")];
const SIGNED: &str = "target aarch64 has_pauth sign_return_address use_bti\n";

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    let mut add = |name: &str,
                   (target, runtime): (&'static Target, Runtime),
                   needs: &[Need],
                   test: fn(&Build, Runtime) -> Result<()>| {
        let name = format!("backtraces::{name}::{}::{}", target.name, runtime.name());
        let needs = [needs, &runtime.needs(target)].concat();
        trials.push(trial(name, &needs, move || {
            test(&Build::new(target, runtime.model())?, runtime)
        }));
    };
    for runtime in RUNTIMES {
        for target in TARGETS.into_iter().filter(|target| target.runner.is_some()) {
            if runtime.model() == Model::Direct || *target != RISCV64 {
                add("c", (target, runtime), &[], from_c);
            }
        }
        add("valgrind", (&X86_64, runtime), &[VALGRIND], valgrind);
        if runtime.model() == Model::Direct {
            add("signed", (&AARCH64, runtime), &[], signed_return_addresses);
            add("reloading", (&X86_64, runtime), &[], reloading);
            add("forking", (&X86_64, runtime), &[], forking);
            add("own_runtimes", (&X86_64, runtime), &[], own_runtimes);
            add(
                "reordered",
                (&X86_64, runtime),
                &LLD,
                reordered_by_the_linker,
            );
        }
    }
    let emitted = |target| (target, Runtime::Emitted);
    for target in TARGETS {
        add("only_tables", emitted(target), &[], only_tables_are_added);
        if target.is_macos() {
            add("links", emitted(target), &[], links);
        }
    }
    add("unsupported", emitted(&X86_64), &[], unsupported_target);
    add("own_atexit", emitted(&WINDOWS), &[], own_atexit);
    add("replaced", emitted(&X86_64), &[], replaced);
    add("abort_model", emitted(&X86_64), &[], abort_model);
    add("wrong_runtime", emitted(&X86_64), &[], wrong_runtime);
    trials
}

/// `traced.clif`, after `header` and with a prefix on each function's name.
fn text(header: &str, prefix: &str) -> Result<String> {
    let text = fs::read_to_string(fixture("hosts/clif/traced.clif"))?;
    let text = text.replace('%', &format!("%{prefix}"));
    let text = text.replace(&format!("%{prefix}sjlj_"), "%sjlj_");
    Ok(format!(
        "set enable_multi_ret_implicit_sret\n{header}{text}"
    ))
}

fn traced(build: &Build, header: &str, prefix: &str) -> Result<PathBuf> {
    let clif = build.write(&format!("{prefix}traced.clif"), text(header, prefix)?)?;
    build.compile(clif, &["--backtraces"])
}

fn runtime_for(build: &Build, runtime: Runtime) -> Result<Vec<PathBuf>> {
    if runtime != Runtime::Emitted {
        return runtime.inputs(build);
    }
    let (object, mut tool) = (build.path("runtime.o"), build.tool("runtime"));
    tool.args(["--backtraces", "-o"]).arg(&object);
    tool.run()?.clean()?;
    Ok(vec![object])
}

fn inputs(build: &Build, runtime: Runtime, header: &str) -> Result<Vec<PathBuf>> {
    let objects = [
        traced(build, header, "")?,
        traced(build, header, "second_")?,
    ];
    Ok([
        &[source("backtraces.c")][..],
        &objects,
        &runtime_for(build, runtime)?,
    ]
    .concat())
}

fn link_and_run(build: &Build, inputs: &[PathBuf], flags: &[&str]) -> Result<()> {
    build.run(&build.link(inputs, flags)?)?.clean().map(drop)
}

fn from_c(build: &Build, runtime: Runtime) -> Result<()> {
    let mut inputs = inputs(build, runtime, "")?;
    if build.target.is_macos() {
        // Constructors run in the order of the link there, and every frame must have a record.
        inputs[..3].rotate_left(1);
        link_and_run(build, &inputs, &[])?;
    } else {
        link_and_run(build, &inputs, WITHOUT_FRAME_POINTERS)?;
    }
    link_and_run(build, &inputs, &["-O0", "-fno-omit-frame-pointer"])?;
    if build.target.is_linux() && runtime == Runtime::Emitted {
        link_and_run(build, &inputs, &["-static", "-Wl,--gc-sections"])?;
    }
    Ok(())
}

fn valgrind(build: &Build, runtime: Runtime) -> Result<()> {
    run_under_valgrind(
        build,
        &build.link(&inputs(build, runtime, "")?, WITHOUT_FRAME_POINTERS)?,
    )
}

fn signed_return_addresses(build: &Build, runtime: Runtime) -> Result<()> {
    const PACIASP: [u8; 4] = 0xd503_233f_u32.to_le_bytes();
    let inputs = inputs(build, runtime, SIGNED)?;
    ensure!(fs::read(&inputs[1])?.windows(4).any(|word| word == PACIASP));
    link_and_run(build, &inputs, &["-mbranch-protection=pac-ret"])
}

/// Weak definitions that lose keep their own rows, and do not claim the winners' addresses.
fn replaced(build: &Build, runtime: Runtime) -> Result<()> {
    let mut inputs = inputs(build, runtime, "")?;
    inputs.push(weak_and_apart(build, "@ff")?);
    link_and_run(build, &inputs, &[])
}

fn abort_model(_: &Build, runtime: Runtime) -> Result<()> {
    let build = &Build::new(&X86_64, Model::Abort)?;
    link_and_run(build, &inputs(build, runtime, "")?, &["-DABORTS"])
}

fn links(build: &Build, runtime: Runtime) -> Result<()> {
    let main = build.write("main.c", "int main(void) { return 0; }")?;
    let inputs = [
        &[main, weak_and_apart(build, "@00")?],
        &inputs(build, runtime, "")?[1..],
    ]
    .concat();
    let program = fs::read(build.link(&inputs, &["-Wl,-dead_strip"])?)?;
    let program = object::File::parse(&*program)?;
    let constructors = program.section_by_name("__mod_init_func");
    ensure!(constructors.map(|list| list.size()) == Some(3 * 8));
    Ok(())
}

fn library(build: &Build, name: &str, inputs: &[PathBuf], flags: &[&str]) -> Result<PathBuf> {
    let flags = [&["-shared", "-fPIC"], flags].concat();
    build.link_as(&format!("lib{name}.so"), inputs, &flags)
}

fn reloading(build: &Build, runtime: Runtime) -> Result<()> {
    let c = || source("reloading.c");
    for name in ["first", "second"] {
        let inputs = [c(), traced(build, "", &format!("{name}_"))?];
        library(
            build,
            name,
            &inputs,
            &["-DFRAME_SIZE=64", &format!("-DNAME={name}")],
        )?;
    }
    for (name, size) in [
        ("small", "-DFRAME_SIZE=9000"),
        ("large", "-DFRAME_SIZE=9800"),
    ] {
        library(build, name, &[c()], &["-DHOST_ONLY", size])?;
    }
    let inputs = [
        vec![c(), traced(build, "", "")?],
        runtime_for(build, runtime)?,
    ];
    link_and_run(build, &inputs.concat(), &["-rdynamic"])
}

fn forking(build: &Build, runtime: Runtime) -> Result<()> {
    let code = vec![source("forking.c"), traced(build, "", "")?];
    let inputs = [code, runtime_for(build, runtime)?].concat();
    link_and_run(build, &inputs, &["-pthread"])
}

/// The first library has `runtime`, and the second the emitted one.
fn own_runtimes(build: &Build, runtime: Runtime) -> Result<()> {
    let c = || source("own_runtimes.c");
    for (name, runtime) in [("first", runtime), ("second", Runtime::Emitted)] {
        let code = vec![c(), traced(build, "", &format!("{name}_"))?];
        let inputs = [code, runtime_for(build, runtime)?].concat();
        library(
            build,
            name,
            &inputs,
            &["-Wl,-z,defs", &format!("-DNAME={name}")],
        )?;
    }
    link_and_run(build, &[c()], &[])
}

/// `traced.clif` as the tool cannot compile it: weak, and with a section for each function.
fn weak_and_apart(build: &Build, location_prefix: &str) -> Result<PathBuf> {
    let mut flags = settings::builder();
    flags.enable("is_pic")?;
    flags.enable("enable_multi_ret_implicit_sret")?;
    let isa = isa::lookup_by_name(build.target.triple)?.finish(settings::Flags::new(flags))?;
    let options = cranelift_reader::ParseOptions {
        default_calling_convention: isa.default_call_conv(),
        ..Default::default()
    };
    let mut builder = ObjectBuilder::new(isa, "weak", default_libcall_names())?;
    builder.per_function_section(true);
    let mut module = SjljModule::object(builder, Config::default().backtraces(true))?;
    let text = fs::read_to_string(fixture("hosts/clif/traced.clif"))?;
    let text = text.replace("@00", location_prefix);
    let mut functions = Vec::new();
    for (func, _) in cranelift_reader::parse_test(&text, options)?.functions {
        let name = func.name.to_string().replace('%', "");
        let id = module.declare_function(&name, Linkage::Preemptible, &func.signature)?;
        functions.push((id, func));
    }
    for (id, func) in functions {
        module.define_function(id, &mut Context::for_function(func))?;
    }
    build.write("weak.o", module.finish()?.emit()?)
}

/// The linker reverses the functions, so the table's rows are out of order.
fn reordered_by_the_linker(build: &Build, runtime: Runtime) -> Result<()> {
    let mut inputs = inputs(build, runtime, "")?;
    inputs[1] = weak_and_apart(build, "@00")?;
    let (program, mut clang) = (build.path("program"), Command::new("clang-16"));
    clang.args(["-fuse-ld=lld", "-Wl,--shuffle-sections=.text*=-1", "-I"]);
    clang.arg(project_root().join("runtime/include"));
    clang.args(inputs).arg("-o").arg(&program).run()?.clean()?;

    let bytes = fs::read(&program)?;
    let file = object::File::parse(&*bytes)?;
    let address = |name| file.symbol_by_name(name).map(|symbol| symbol.address());
    ensure!(
        address("captures") < address("descend"),
        "nothing has moved"
    );
    build.run(&program)?.clean().map(drop)
}

/// The code is the same, and an object that does not ask has no trace of backtraces.
fn only_tables_are_added(build: &Build, _: Runtime) -> Result<()> {
    let plain = build.compile(build.write("plain.clif", text("", "")?)?, &[])?;
    let [plain, traced, runtime] = [plain, traced(build, "", "")?, build.runtime()?].map(fs::read);
    let (plain, traced, runtime) = (plain?, traced?, runtime?);
    let code = |bytes| -> Result<Vec<u8>> {
        let file = object::File::parse(bytes)?;
        let text = file.section_by_name(".text").map(|text| text.data());
        Ok(text.transpose()?.unwrap_or_default().to_vec())
    };
    let plain_code = code(&*plain)?;
    ensure!(!plain_code.is_empty() && code(&*traced)?.starts_with(&plain_code));
    let mentions =
        |bytes: &[u8], name: &str| bytes.windows(name.len()).any(|it| it == name.as_bytes());
    for name in ["sjlj_own.call_table", "register_calls"] {
        ensure!(mentions(&traced, name) && !mentions(&plain, name) && !mentions(&runtime, name));
    }
    Ok(())
}

fn wrong_runtime(build: &Build, _: Runtime) -> Result<()> {
    let inputs = [traced(build, "", "")?, build.runtime()?];
    let mut linker = build.linker("library.so", &inputs);
    let linked = linker.args(["-shared", "-Wl,-z,defs"]).run()?;
    linked
        .failure()?
        .stderr_has(symbol::REGISTER_CALLS)
        .map(drop)
}

fn refusal(build: &Build, triple: &str, clif: &str, reason: &str) -> Result<()> {
    let mut tool = tool();
    tool.args([
        "compile",
        "--backtraces",
        "--model",
        "abort",
        "--target",
        triple,
    ]);
    tool.arg(build.write("refused.clif", clif)?);
    let ran = tool.arg("-o").arg(build.path("refused.o")).run()?;
    ran.exits_with(1)?.stderr_has(reason).map(drop)
}

const ATEXIT: &str = "function %atexit() {\nfn0 = %f()\nblock0:\ncall fn0()\nreturn\n}";

fn unsupported_target(build: &Build, _: Runtime) -> Result<()> {
    refusal(
        build,
        "s390x-unknown-linux-gnu",
        ATEXIT,
        "backtraces need a target",
    )
}

fn own_atexit(build: &Build, _: Runtime) -> Result<()> {
    refusal(
        build,
        build.target.triple,
        ATEXIT,
        "the table of calls needs the C library's",
    )
}
