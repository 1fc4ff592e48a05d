//! The guide's C and C++, each compiled from its page and run with generated code.
//! `tests/foreign/polls.rs` has the snippet about limits.

use std::fs;
use std::process::Command;

use anyhow::Context;
use libtest_mimic::Trial;

use crate::guide_text::pieces;
use crate::support::{Build, Model, Need, Result, Run, X86_64, fixture, project_root, trial};

pub fn trials() -> [Trial; 2] {
    let needs = [X86_64.needs(Model::Direct), vec![Need::Program("g++")]].concat();
    [
        trial("guide::c::backtrace", &needs, || {
            run("backtraces", "c", "gcc", "in generated, line 18\n")
        }),
        trial("guide::c::border", &needs, || {
            run("cxx", "cpp", "g++", "42 -1 -7\n")
        }),
    ]
}

/// Runs `c/PAGE.LANGUAGE`, which includes the page's snippet in that language as `snippet.h`.
fn run(page: &str, language: &str, compiler: &str, output: &str) -> Result<()> {
    let build = Build::new(&X86_64, Model::Direct)?;
    let text = fs::read_to_string(project_root().join(format!("docs/guide/{page}.md")))?;
    let snippet = pieces(&text, &format!("```{language}"), "```").pop();
    build.write(
        "snippet.h",
        snippet.context("the page has no such snippet")?,
    )?;

    let object = build.compile(fixture("hosts/c/generated.clif"), &["--backtraces"])?;
    let (runtime, program) = (build.path("runtime.o"), build.path("program"));
    let mut tool = build.tool("runtime");
    tool.args(["--backtraces", "-o"]).arg(&runtime);
    tool.run()?.clean()?;
    let mut compiler = Command::new(compiler);
    for folder in [project_root().join("runtime/include"), build.path("")] {
        compiler.arg("-I").arg(folder);
    }
    let source = fixture(format!("hosts/c/{page}.{language}"));
    compiler.args(["-O2", "-Wall", "-o"]).arg(&program);
    compiler.args([source, object, runtime]).run()?.clean()?;
    build.run(&program)?.success()?.stdout_has(output).map(drop)
}
