//! The abort model in the JIT: a program does what it does in the others until its first throw.

use std::sync::atomic::{AtomicPtr, Ordering};

use anyhow::{Context, Result, ensure};
use cranelift_sjlj::Model;
use cranelift_sjlj::codegen::settings::OptLevel;
use cranelift_sjlj::runtime::{self, Exception, abi::message};

use crate::case::{Starter, Way};
use crate::generate::memory::{self, Memory};
use crate::isolate::isolated;
use crate::oracle::Outcome;
use crate::seeds;
use crate::tally::Tally;

pub const TRIAL: &str = "abort::jit";
pub const USUAL_COUNT: u64 = 80;

pub fn jit() -> Result<()> {
    let mut tally = Tally::default();
    for seed in seeds::from_environment(USUAL_COUNT)? {
        let case = seeds::case(seed)?;
        let level = [OptLevel::Speed, OptLevel::None][seed as usize % 2];
        let check = |start| {
            let mut expected = case.expected.iter();
            expected.try_for_each(|(input, outcome)| {
                compare(start, *input, outcome).with_context(|| format!("input {input:#x}"))
            })
        };
        let model = Model::Abort;
        case.with_code(model, level, case.nothrow, check)
            .with_context(|| format!("{case}\nseed {seed}, opt_level={level}"))?;
        tally.case(&case, &[Way { model, level }]);
    }
    tally.print();
    Ok(())
}

fn compare(start: Starter, input: u64, expected: &Outcome) -> Result<()> {
    let run = || {
        let mut memory = memory::initial();
        let base = &raw mut memory;
        MEMORY.store(base, Ordering::Relaxed);
        // SAFETY: the hook accepts any exception, and the starter gets the memory that it needs.
        unsafe {
            runtime::set_throw_hook(Some(print_state));
            start(base.cast(), input);
        }
        eprint!("{memory:x?}");
        Ok(())
    };
    // SAFETY: the only other thread waits for this one, and holds no lock on the standard error.
    let ending = unsafe { isolated(run) }?;
    let (ended_rightly, output) = match expected.memory_at_first_throw {
        None => (ending.status.success(), format!("{:x?}", expected.memory)),
        Some(memory) => {
            let thrown = expected.throws[0];
            let message = format!("{}{}{}", message::PREFIX, message::ABORT_MODEL, thrown.tag);
            (
                ending.is_abort(),
                format!("{thrown:x?} {memory:x?}\n{message}\n"),
            )
        }
    };
    ensure!(
        ended_rightly && ending.stderr == output,
        "expected {output}\n  actual {}\n{}",
        ending.stderr,
        ending.status
    );
    Ok(())
}

static MEMORY: AtomicPtr<Memory> = AtomicPtr::new(std::ptr::null_mut());

extern "C" fn print_state(exception: &Exception) {
    // SAFETY: it is the memory of the run that is throwing.
    let memory = unsafe { *MEMORY.load(Ordering::Relaxed) };
    eprintln!("{exception:x?} {memory:x?}");
}
