//! Android objects, linked with the runtime crate as it is on Android.
//!
//! There is no Android here. The crate's source has the names of the two systems exchanged, so that a
//! build for Linux takes the other's branches. That shows nothing of Bionic.

use std::fs;
use std::path::PathBuf;

use anyhow::ensure;
use cranelift_sjlj_runtime::abi::symbol;
use libtest_mimic::Trial;
use object::{Object, ObjectSymbol, SymbolKind};

use crate::runtimes::source;
use crate::support::{Build, Model, Result, Run, RuntimeCrate, X86_64, fixture, tool, trial};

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
    (linked.stderr_has(symbol::THREAD_HEAD)?)
        .stderr_has(symbol::THREAD_POLL_WORD)
        .map(drop)
}

fn runtime_as_on_android(build: &Build) -> Result<PathBuf> {
    let library = build.path("libruntime.a");
    let runtime =
        RuntimeCrate::new(X86_64.triple).edited(build.path("android"), exchange_systems)?;
    runtime.static_library(&library)?;
    Ok(library)
}

fn exchange_systems(text: &str) -> String {
    const NAMES: [&str; 2] = ["target_os = \"linux\"", "target_os = \"android\""];
    let parts = text.split(NAMES[0]);
    Vec::from_iter(parts.map(|part| part.replace(NAMES[1], NAMES[0]))).join(NAMES[1])
}
