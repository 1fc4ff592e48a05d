//! A Rust host with the JIT. Hooks belong to a process and some tests end theirs, so each test runs
//! in a child process.

#[macro_use]
mod cases;
#[path = "../support/mod.rs"]
mod support;

mod aarch64;
mod abort;
mod backtraces;
mod careless;
mod catching;
mod chain_changes;
mod chains;
mod collector;
mod fibers;
mod foreign_cleanups;
#[cfg(unix)]
mod forking;
mod frames;
mod guide;
mod guide_c;
mod guide_links;
mod guide_objects;
mod guide_text;
mod helpers;
mod hooks;
mod jit;
mod kinds;
mod load;
mod matcher;
mod origins;
mod owned;
mod panic_abort;
mod polls;
mod registering;
mod repl;
mod rustc;
mod scoped_hooks;
mod shadow_stack;
#[cfg(all(target_arch = "x86_64", target_os = "linux", target_env = "gnu"))]
mod signals;
#[cfg(all(
    target_arch = "x86_64",
    any(windows, all(target_os = "linux", target_env = "gnu"))
))]
mod stepped;
mod system_unwinder;
#[cfg(all(target_arch = "x86_64", target_os = "linux", target_env = "gnu"))]
mod trap_flag;
mod unused_payloads;
#[cfg(all(target_arch = "x86_64", target_os = "linux", target_env = "gnu"))]
mod unwind_tables;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod unwinders;
mod unwinding;
mod walking;
#[cfg(all(target_arch = "x86_64", windows))]
mod windows_tables;

use std::env;
use std::process::{self, Command};

use anyhow::ensure;
use cranelift_sjlj::Model;
use libtest_mimic::Trial;

use cases::{Case, JUMPING_MODELS};
use support::{Need, Outcome, Result, Run, run_trials, trial};

/// In a child process, the name of its test.
const CHILD: &str = "SJLJ_TEST_CHILD";

fn main() {
    let modules = [
        abort::CASES,
        backtraces::CASES,
        backtraces::load::CASES,
        careless::CASES,
        catching::CASES,
        chain_changes::CASES,
        chains::CASES,
        collector::CASES,
        fibers::CASES,
        #[cfg(unix)]
        forking::CASES,
        foreign_cleanups::CASES,
        helpers::CASES,
        hooks::CASES,
        kinds::CASES,
        origins::CASES,
        scoped_hooks::CASES,
        load::CASES,
        matcher::CASES,
        owned::CASES,
        polls::CASES,
        shadow_stack::CASES,
        #[cfg(all(target_arch = "x86_64", target_os = "linux", target_env = "gnu"))]
        signals::CASES,
        polls::careless::CASES,
        unused_payloads::CASES,
        unwinding::CASES,
        repl::CASES,
        #[cfg(all(target_arch = "x86_64", target_os = "linux", target_env = "gnu"))]
        unwind_tables::CASES,
        #[cfg(all(target_arch = "x86_64", windows))]
        windows_tables::CASES,
        system_unwinder::CASES,
        registering::CASES,
        walking::CASES,
    ];
    let uncaught = Case {
        path: "hosts::hooks::nothing_catches",
        models: JUMPING_MODELS,
        run: hooks::nothing_catches,
    };
    let mut trials = Vec::from(aarch64::trials());
    trials.extend(guide_objects::trials());
    trials.extend(rustc::trials());
    trials.push(guide_text::trial());
    trials.extend(guide_links::trials());
    trials.extend(guide_c::trials());
    for case in modules.iter().chain(guide::MODULES).copied().flatten() {
        trials.extend(isolated(case, |_, child| {
            child.success()?.stdout_has("finished")
        }));
    }
    trials.extend(isolated(&uncaught, |model, child| {
        let cleanup = if model != Model::Personality {
            "cleanup\n"
        } else {
            ""
        };
        ensure!(
            child.stdout == format!("{cleanup}hook: 2\nhook: 77\n"),
            "{child}"
        );
        child.aborts()?.stderr_has("uncaught exception with tag 77")
    }));
    let reported = Case {
        path: "hosts::guide::backtraces::uncaught",
        models: JUMPING_MODELS,
        run: guide::backtraces::an_uncaught_exception_is_reported_from_its_first_throw,
    };
    trials.extend(isolated(&reported, |_, child| {
        let report = "tag 5 (0x5, 0x0)\nin fail, line 2\nin main, line 6\n";
        child.aborts()?.stderr_has(report)
    }));
    for case in abort::ABORTING.iter().chain(scoped_hooks::ABORTING) {
        trials.extend(isolated(case, |_, child| {
            ensure!(child.stdout == "caught 1\n", "{child}");
            child
                .aborts()?
                .stderr_has("without exception support, with tag 2")
        }));
    }
    trials.extend(isolated(&scoped_hooks::MISNESTED, |_, child| {
        child.aborts()?.stderr_has("suspended inside `with_hooks`")
    }));
    for (case, message) in [
        careless::STOPPING,
        foreign_cleanups::STOPPING,
        polls::careless::STOPPING,
        walking::STOPPING,
    ]
    .into_iter()
    .flatten()
    {
        trials.extend(isolated(case, |_, child| {
            (child.aborts()?.stderr_has("cranelift-sjlj: ")?).stderr_has(message)
        }));
    }
    trials.extend(isolated(&careless::SILENT_UNWIND, |_, child| {
        (child.exits_with(101)?)
            .stderr_has("a plain `catch` does not stop `OwnedException::unwind`")
    }));
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    trials.extend(unwinders::trials());
    trials.push(panic_abort::trial());
    run_trials(trials)
}

/// The cases count on 8 MiB, and Windows gives a main thread 1 MiB.
fn with_usual_stack(run: fn(Model), model: Model) {
    if !cfg!(windows) {
        return run(model);
    }
    let thread = std::thread::Builder::new().stack_size(8 << 20);
    thread.spawn(move || run(model)).unwrap().join().unwrap();
}

fn needs(case: &Case) -> &'static [Need] {
    match case.path.trim_start_matches("hosts::") {
        "load::threads_exit_inside_a_try" | "load::throws_run_in_constant_memory" => &[Need::Linux],
        // It reads the names in a backtrace, which Windows keeps in a file of debug information.
        "catching::a_throw_skips_no_panic_guard" => &[Need::Unix],
        "careless::a_throw_leaves_a_helpers_body" => &[Need::DebugBuild],
        _ => &[],
    }
}

/// A trial per model that judges a child process. In that child, this runs the case and exits.
fn isolated(
    case: &Case,
    judge: impl Fn(Model, Outcome) -> Result<Outcome> + Copy + Send + 'static,
) -> impl Iterator<Item = Trial> {
    case.models.iter().map(move |&model| {
        let name = case.name(model);
        if env::var(CHILD).is_ok_and(|wanted| wanted == name) {
            with_usual_stack(case.run, model);
            println!("finished");
            process::exit(0);
        }
        trial(name.clone(), needs(case), move || {
            let mut child = Command::new(env::current_exe()?);
            child
                .env(CHILD, name)
                .current_dir(env!("CARGO_TARGET_TMPDIR"));
            judge(model, child.run()?).map(drop)
        })
    })
}
