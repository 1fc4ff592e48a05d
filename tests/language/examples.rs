//! The short examples do what their comments say.

use std::process::Command;

use anyhow::Result;
use libtest_mimic::Trial;

use crate::support::{Need, Run, examples, project_root, tool, trial};

pub const LINKER: &[Need] = &[Need::Unix, Need::Program("cc")];

pub fn example(name: &str) -> Result<Command> {
    let mut command = Command::new(examples()?.join(name));
    command.current_dir(project_root());
    Ok(command)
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
