//! The JIT's tables under other unwinders, which are loaded ahead of the system's libgcc.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::env;
use std::process::{self, Command};

use cranelift_sjlj::Model;
use libtest_mimic::Trial;

use crate::frames::Frames;
use crate::jit::module;
use crate::support::{Installed, LIBUNWIND, Run, UNWINDERS, trial};
use crate::system_unwinder::{a_panic_passes, define_line};

/// It is set in the child.
const CHILD: &str = "SJLJ_TEST_COUNTS_GROUPS";

pub fn trials() -> Vec<Trial> {
    if env::var_os(CHILD).is_some() {
        in_the_child();
        process::exit(0);
    }
    let under = |unwinder: Installed| {
        let mut child = Command::new(env::current_exe()?);
        child.env("LD_PRELOAD", unwinder.path());
        anyhow::Ok(child)
    };
    let name = "unwinders::libunwind_removes_functions_together";
    let mut trials = vec![trial(name, &[LIBUNWIND.need()], move || {
        under(LIBUNWIND)?.env(CHILD, "").run()?.success().map(drop)
    })];
    trials.extend(UNWINDERS.map(|unwinder| {
        trial(
            format!("unwinders::{}", unwinder.name),
            &[unwinder.need()],
            move || {
                for tests in [
                    "system_unwinder::",
                    "foreign_cleanups::",
                    "walking::frames_of_every_model",
                    "backtraces::host_frames",
                ] {
                    let ran = under(unwinder)?.arg(tests).run()?;
                    ran.success()?.stdout_has(tests)?;
                }
                Ok(())
            },
        )
    }));
    trials
}

/// For each group that one scan of the unwinder's removes, how many functions it has. Images have groups too.
fn group_sizes() -> BTreeMap<usize, usize> {
    type Visit = extern "C" fn(usize, usize, usize, usize);
    thread_local!(static SIZES: RefCell<BTreeMap<usize, usize>> = RefCell::default());
    extern "C" fn count(_start: usize, _end: usize, _fde: usize, group: usize) {
        SIZES.with_borrow_mut(|sizes| *sizes.entry(group).or_default() += 1);
    }
    // SAFETY: that is its type in `libunwind_ext.h`.
    let iterate: Option<extern "C" fn(Visit)> = unsafe {
        let name = c"unw_iterate_dwarf_unwind_cache";
        std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()))
    };
    iterate.expect("the library is loaded")(count);
    SIZES.take()
}

fn in_the_child() {
    let _frames = Frames::new(Model::Direct);
    let before = group_sizes();
    assert!(
        matches!(Vec::from_iter(before.values())[..], [&(5..)]),
        "{before:?}"
    );

    let mut module = module(Default::default(), &[], &[]);
    let lines = [(); 3].map(|()| define_line(&mut module));
    let with_lines = group_sizes();
    assert!(with_lines.len() == 4 && lines.into_iter().all(a_panic_passes));
    // SAFETY: its lines are not used again.
    unsafe { module.free_memory() };
    let mut left = group_sizes();
    left.retain(|group, _| with_lines.contains_key(group));
    assert_eq!(left, before);
}
