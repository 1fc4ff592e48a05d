//! The short examples do what their comments say.

use std::process::Command;

use anyhow::{Result, ensure};
use cranelift_sjlj::codegen::Context;
use cranelift_sjlj::module::{Linkage, Module, default_libcall_names};
use cranelift_sjlj::object::ObjectBuilder;
use cranelift_sjlj::{Config, SjljModule};
use libtest_mimic::Trial;

use crate::source::target;
use crate::support::{Build, Model, Need, Run, X86_64, examples, project_root, tool, trial};

pub const LINKER: &[Need] = &[Need::Program("cc")];

pub fn example(name: &str) -> Result<Command> {
    let mut command = Command::new(examples()?.join(name));
    command.current_dir(project_root());
    Ok(command)
}

/// This program has Toss's helpers, and so refuses the object. The tool lacks them, and so the linker does.
fn a_promise_about_a_helper_is_refused() -> Result<()> {
    let source = |callee| {
        format!(
            "function %caller(i64) {{\nfn0 = %{callee}(i64)\nblock0(v0: i64):\ncall fn0(v0)\nreturn\n}}"
        )
    };
    for (callee, is_helper) in [("toss_print_text", true), ("toss_drop_array", false)] {
        let builder = ObjectBuilder::new(target("none", true)?, "test", default_libcall_names())?;
        let mut module = SjljModule::object(builder, Config::default())?;
        let func = cranelift_reader::parse_functions(&source(callee))?.remove(0);
        let import = module.declare_function(callee, Linkage::Import, &func.signature)?;
        let caller = module.declare_function("caller", Linkage::Export, &func.signature)?;
        module.assume_nothrow(import);
        module.define_function(caller, &mut Context::for_function(func))?;
        ensure!(module.is_helper(import) == is_helper && module.finish().is_err() == is_helper);

        // Two objects may make the same promise.
        let build = Build::new(&X86_64, Model::Direct)?;
        let mut inputs = Vec::new();
        for name in ["first", "second"] {
            let clif = build.write(
                &format!("{name}.clif"),
                source(callee).replace("caller", name),
            )?;
            inputs.push(build.compile(clif, &["--nothrow", callee])?);
        }
        inputs.push(examples()?.join("libtoss_start.a"));
        let linked = build
            .linker("program", &inputs)
            .arg("-Wl,--unresolved-symbols=ignore-all")
            .run()?;
        match is_helper {
            true => linked
                .failure()?
                .stderr_has("sjlj_helper_promised_not_to_throw.toss_print_text")?,
            false => linked.success()?,
        };
    }
    Ok(())
}

pub fn trials() -> Vec<Trial> {
    vec![
        trial("examples::hello_clif", &[], || {
            let hello = project_root().join("examples/hello.clif");
            tool()
                .arg("run")
                .arg(hello)
                .run()?
                .clean()?
                .stdout_has("-> -84")?;
            Ok(())
        }),
        trial(
            "examples::a_promise_about_a_helper",
            &X86_64.needs(Model::Direct),
            a_promise_about_a_helper_is_refused,
        ),
        trial("examples::jit", &[], || {
            let printed = example("jit")?.run()?.clean()?.stdout;
            let expected = "84 / 2: Ok(42)\n84 / 0: Ok(-84)\n\
                -9223372036854775808 / -1: Err(\"exception with tag 2 (0x0, 0x0)\")\n";
            assert_eq!(printed, expected);
            Ok(())
        }),
        trial("examples::object", LINKER, || {
            let directory = tempfile::tempdir()?;
            example("object")?.current_dir(&directory).run()?.clean()?;
            let mut cc = Command::new("cc");
            cc.args(["answer.o", "-o", "answer"])
                .current_dir(&directory)
                .run()?
                .clean()?;
            Command::new(directory.path().join("answer"))
                .run()?
                .exits_with(42)?;
            Ok(())
        }),
    ]
}
