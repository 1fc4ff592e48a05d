//! The same cases, run on the other architectures.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use cranelift_sjlj::codegen::Context;
use cranelift_sjlj::module::{Linkage, Module, default_libcall_names};
use cranelift_sjlj::object::{ObjectBuilder, ObjectModule};
use libtest_mimic::Trial;

use super::cases::Case;
use super::{RISCV64, S390X, target, written};
use crate::support::{Need, Run, trial};

/// Reads `inputs`: a byte for the case, and its operands. Writes `outputs`: the code, and the result.
const DRIVER: &str = r#"
#include <stdio.h>
int main(void) {
    FILE *in = fopen("inputs", "rb"), *out = fopen("outputs", "wb");
    for (int number; (number = fgetc(in)) != EOF;) {
        _Alignas(16) char words[48] = {0};
        if (fread(words, 32, 1, in) != 1) return 1;
        fputc(cases[number](words), out);
        fwrite(words + 32, 16, 1, out);
    }
    return fclose(out);
}
"#;

pub fn trials() -> [Trial; 3] {
    let aarch64 = "aarch64-unknown-linux-gnu";
    [
        ("aarch64", aarch64, "aarch64-linux-gnu-gcc", "qemu-aarch64"),
        ("riscv64", RISCV64, "riscv64-linux-gnu-gcc", "qemu-riscv64"),
        ("s390x", S390X, "s390x-linux-gnu-gcc", "qemu-s390x"),
    ]
    .map(|(name, triple, cc, qemu)| {
        let needs = [cc, qemu].map(Need::Program);
        let name = format!("checked::runs_on::{name}");
        trial(name, &needs, move || runs(triple, cc, qemu))
    })
}

fn runs(triple: &str, cc: &str, qemu: &str) -> Result<()> {
    let cases = [Case::arithmetic(), Case::conversions()].concat();
    let isa = target(triple, &[], "speed")?;
    let mut module = ObjectModule::new(ObjectBuilder::new(isa, "cases", default_libcall_names())?);
    let (mut names, mut inputs, mut runs) = (Vec::new(), Vec::new(), Vec::new());
    for (number, &case) in (0u8..).zip(&cases) {
        let (name, func) = (
            format!("case{number}"),
            written(module.isa(), case, [None; 2])?,
        );
        let id = module.declare_function(&name, Linkage::Export, &func.signature)?;
        module.define_function(id, &mut Context::for_function(func))?;
        names.push(name);
        for operands in case.inputs() {
            inputs.push(number);
            inputs.extend(operands.map(u128::to_le_bytes).as_flattened());
            runs.push((case, operands));
        }
    }

    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let (path, names) = (|name| directory.path().join(name), names.join(", "));
    let table = format!("typedef int f(char *); f {names}, *cases[] = {{{names}}};");
    fs::write(path("driver.c"), table + DRIVER)?;
    fs::write(path("cases.o"), module.finish().emit()?)?;
    fs::write(path("inputs"), inputs)?;
    let link = ["-static", "-O", "driver.c", "cases.o", "-o", "driver"];
    for (program, arguments) in [(cc, &link[..]), (qemu, &["./driver"])] {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(&directory);
        command.run()?.success()?;
    }

    let outputs = fs::read(path("outputs"))?;
    let (outputs, _) = outputs.as_chunks::<17>();
    ensure!(outputs.len() == runs.len(), "some results are missing");
    for (&[code, ref result @ ..], (case, [x, y])) in outputs.iter().zip(runs) {
        let outcome = match code {
            0 => Ok(u128::from_le_bytes(*result)),
            code => Err(u32::from(code) - 1),
        };
        case.check(|_, _| outcome, x, y)?;
    }
    Ok(())
}
