//! Very large inputs, each compiled and run in a process of its own with a 2 MiB stack, and on Linux
//! with 2 GiB of memory.
//!
//! A test's name has its size; 100,000 call sites need a release build. This shows what each one
//! costs, and `SJLJ_SCALE_PERCENT` scales every size to show how that grows:
//!
//! ```sh
//! cargo test --release --all-features --test scale -- --nocapture
//! ```

#[path = "../support/allocations.rs"]
mod allocations;
mod builder;
mod growth;
mod long_lived;
mod shapes;

use std::env;
use std::process::{Command, ExitCode};
use std::thread;

use anyhow::{Result, ensure};
use cranelift_sjlj::codegen::Context;
use cranelift_sjlj::jit::JITBuilder;
use cranelift_sjlj::module::{Linkage, Module, default_libcall_names};
use cranelift_sjlj::{Config, Model, SjljModule};
use libtest_mimic::{Arguments, Trial};

use shapes::{Program, SHAPES};

const MEMORY_KIB: usize = 2 << 20;
const STACK_KIB: usize = 2 << 10;

/// Names the test that this process is the capped child of.
const CHILD: &str = "SJLJ_SCALE_CHILD";

fn main() -> Result<ExitCode> {
    let percent = env::var("SJLJ_SCALE_PERCENT").map_or(Ok(100), |text| text.parse())?;
    let mut trials = growth::trials();
    trials.extend(long_lived::trials());
    for shape in SHAPES {
        let size = shape.size * percent / 100;
        for (model_name, model) in [
            ("direct", Model::Direct),
            ("walk", Model::Walk),
            ("personality", Model::Personality),
        ] {
            let name = format!("{}::{size}::{model_name}", shape.name);
            if env::var(CHILD).is_ok_and(|child| child == name) {
                let build = shape.build;
                let run = move || compile_and_run(build(size), model);
                if cfg!(target_os = "linux") {
                    run()?;
                } else {
                    let thread = thread::Builder::new().stack_size(STACK_KIB << 10);
                    thread.spawn(run)?.join().expect("it has printed why")?;
                }
                return Ok(ExitCode::SUCCESS);
            }
            trials.push(Trial::test(name.clone(), move || Ok(run_capped(&name)?)));
        }
    }
    Ok(libtest_mimic::run(&Arguments::from_args(), trials).exit_code())
}

fn run_capped(name: &str) -> Result<()> {
    let mut child = Command::new(env::current_exe()?);
    if cfg!(target_os = "linux") {
        let script = format!(r#"ulimit -v {MEMORY_KIB} && ulimit -s {STACK_KIB} && exec "$0""#);
        child = Command::new("sh");
        child.args(["-c", &script]).arg(env::current_exe()?);
    }
    let output = child.env(CHILD, name).output()?;
    let [cost, errors] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    ensure!(output.status.success(), "{}\n{errors}", output.status);
    if Arguments::from_args().nocapture {
        print!("{name}: {cost}");
    }
    Ok(())
}

fn compile_and_run(program: Program, model: Model) -> Result<()> {
    #[cfg(target_os = "linux")]
    let (started, _) = usage();
    let flags = [("opt_level", "speed"), ("enable_verifier", "false")];
    let builder = JITBuilder::with_flags(&flags, default_libcall_names())?;
    let mut module = SjljModule::jit(builder, Config::default().model(model))?;
    let mut ids = Vec::new();
    for function in &program.functions {
        let name = function.name.to_string();
        ids.push(module.declare_function(&name[1..], Linkage::Local, &function.signature)?);
    }
    module.infer_nothrow(ids.iter().copied().zip(&program.functions));
    let mut code_size = 0;
    for (&id, function) in ids.iter().zip(program.functions) {
        let mut context = Context::for_function(function);
        module.define_function(id, &mut context)?;
        code_size += context
            .compiled_code()
            .map_or(0, |code| code.code_buffer().len());
    }
    module.finalize_definitions()?;

    let code = module.get_finalized_function(ids[0]);
    // SAFETY: that is the signature of every program's first function, and it catches everything.
    let main = unsafe { std::mem::transmute::<*const u8, extern "C" fn(u64) -> u64>(code) };
    for (input, expected) in program.answers {
        let actual = main(input);
        ensure!(
            actual == expected,
            "main({input}) is {actual}, not {expected}"
        );
    }
    #[cfg(target_os = "linux")]
    {
        let (finished, peak_kib) = usage();
        let (time, peak_mib) = (finished - started, peak_kib >> 10);
        print!("{time:.2?} of CPU, {peak_mib} MiB at most, ");
    }
    println!("{code_size} bytes of code");
    Ok(())
}

/// The user time that this process has taken, and its peak resident memory in KiB.
#[cfg(target_os = "linux")]
fn usage() -> (std::time::Duration, i64) {
    // SAFETY: `rusage` is plain data, which the call fills in.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    };
    let micros = usage.ru_utime.tv_sec * 1_000_000 + usage.ru_utime.tv_usec;
    (
        std::time::Duration::from_micros(micros as u64),
        usage.ru_maxrss,
    )
}
