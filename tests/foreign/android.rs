//! Android objects, linked with the runtime crate as it is on Android.
//!
//! There is no Android here. The crate's source has the names of the two systems exchanged, so that a
//! build for Linux takes the other's branches. That shows nothing of Bionic.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};
use libtest_mimic::Trial;
use object::{Object, ObjectSymbol, SymbolKind};

use crate::runtimes::source;
use crate::support::{
    Build, Model, Result, Run, X86_64, fixture, project_root, rustc_for, tool, trial,
};

const ANDROID: [&str; 2] = ["x86_64-linux-android", "aarch64-linux-android"];
/// It has tries and polls.
const PROGRAM: &str = "foreign/clif/registers.clif";

pub fn trials() -> Vec<Trial> {
    let needs = X86_64.needs(Model::Personality);
    vec![
        trial("android::has_no_thread_local", &[], has_no_thread_local),
        trial(
            "android::links_with_the_crate",
            &needs,
            links_with_the_crate,
        ),
    ]
}

fn compile(build: &Build, triple: &str, model: Model) -> Result<PathBuf> {
    let object = build.path(format!("{triple}-{}.o", model.name()));
    let mut tool = tool();
    tool.args(["compile", "--target", triple, "--model", model.name()]);
    tool.args(["--backtraces", "--runtime-in-same-image", "-o"]);
    tool.args([&object, &fixture(PROGRAM)]).run()?.clean()?;
    Ok(object)
}

fn has_no_thread_local() -> Result<()> {
    let build = Build::new(&X86_64, Model::Direct)?;
    for triple in ANDROID {
        for model in [Model::Direct, Model::Personality, Model::Abort] {
            let bytes = fs::read(compile(&build, triple, model)?)?;
            let file = object::File::parse(&*bytes)?;
            let found = file.symbols().find(|it| it.kind() == SymbolKind::Tls);
            ensure!(found.is_none(), "{triple}, {model:?}: {found:?}");
        }
    }
    Ok(())
}

fn links_with_the_crate() -> Result<()> {
    let build = Build::new(&X86_64, Model::Direct)?;
    let runtime = runtime_as_on_android(&build)?;
    let sources = [source("first_use.c"), source("plug_in.c")];
    let inputs = |object| [&sources[..], &[object, runtime.clone()]].concat();
    for model in [Model::Direct, Model::Personality] {
        let program = build.link(&inputs(compile(&build, ANDROID[0], model)?), &[])?;
        build.run(&program)?.clean()?;
    }
    // An object that does want the thread-locals finds neither.
    let for_linux = inputs(compile(&build, X86_64.triple, Model::Direct)?);
    let linked = build.linker("program", &for_linux).run()?.failure()?;
    (linked.stderr_has("sjlj_v1_thread_head")?)
        .stderr_has("sjlj_v1_thread_poll_word")
        .map(drop)
}

fn runtime_as_on_android(build: &Build) -> Result<PathBuf> {
    let library = build.path("libruntime.a");
    for name in ["src", "include"] {
        exchange_systems(
            &project_root().join("runtime").join(name),
            &build.path(name),
        )?;
    }
    Command::new(rustc_for(X86_64.triple).context("no Rust compiler")?)
        .arg(build.path("src/lib.rs"))
        .args(["--edition=2024", "--crate-type=staticlib"])
        .args(["--cfg=can_jump", "--cfg=feature=\"std\""])
        .args(["--target", X86_64.triple, "-o"])
        .arg(&library)
        .run()?
        .clean()?;
    Ok(library)
}

fn exchange_systems(from: &Path, to: &Path) -> Result<()> {
    const NAMES: [&str; 2] = ["target_os = \"linux\"", "target_os = \"android\""];
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() {
            exchange_systems(&from, &to)?;
            continue;
        }
        let text = fs::read_to_string(from)?;
        let parts = text
            .split(NAMES[0])
            .map(|it| it.replace(NAMES[1], NAMES[0]));
        fs::write(to, Vec::from_iter(parts).join(NAMES[1]))?;
    }
    Ok(())
}
