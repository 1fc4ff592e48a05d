//! Times one run of a case, in this process or in a child.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use cranelift_jit::JITModule;

use super::tables;
use crate::workload::{Case, EntryPoint, Workload};

pub trait Runner {
    /// The time that the slowest thread took, and the checksum that all threads returned.
    fn run(&mut self, case: Case, iterations: i64) -> Result<(Duration, i64)>;
}

pub struct InProcess {
    pub entries: HashMap<Workload, EntryPoint>,
    /// The module to unwind with, for code that throws through Cranelift's tables.
    pub tables: Option<&'static JITModule>,
}

impl InProcess {
    pub fn new(entry_point: fn(Workload) -> Option<EntryPoint>) -> Self {
        let entries = Workload::ALL.map(|workload| Some((workload, entry_point(workload)?)));
        Self {
            entries: entries.into_iter().flatten().collect(),
            tables: None,
        }
    }
}

impl Runner for InProcess {
    fn run(&mut self, case: Case, iterations: i64) -> Result<(Duration, i64)> {
        if let Some(module) = self.tables {
            tables::select(module);
        }
        let entry = self.entries[&case.workload];
        let absent_threads = AtomicUsize::new(case.threads);
        let run = || {
            absent_threads.fetch_sub(1, Ordering::AcqRel);
            while absent_threads.load(Ordering::Acquire) > 0 {
                std::hint::spin_loop();
            }
            let start = Instant::now();
            // SAFETY: an entry point takes any positive count and depth, and lets nothing escape.
            let checksum = unsafe { entry(iterations, case.failures, case.depth) };
            (start, Instant::now(), checksum)
        };
        let runs = match case.threads {
            1 => vec![run()],
            count => std::thread::scope(|scope| {
                let spawn = |cpu| {
                    scope.spawn(move || {
                        pin_to_allowed_cpu(cpu);
                        run()
                    })
                };
                let threads: Vec<_> = (0..count).map(spawn).collect();
                threads
                    .into_iter()
                    .map(|thread| thread.join().expect("no panic escapes"))
                    .collect()
            }),
        };
        let (mut start, mut end, checksum) = runs[0];
        for run in runs {
            ensure!(run.2 == checksum, "the threads disagree");
            (start, end) = (start.min(run.0), end.max(run.1));
        }
        Ok((end - start, checksum))
    }
}

/// A round is too short to wait for the scheduler to spread the threads.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn pin_to_allowed_cpu(index: usize) {
    #[cfg(target_os = "linux")]
    // SAFETY: the set is plain data of the size given, and each CPU number is within it.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        assert_eq!(libc::sched_getaffinity(0, size_of_val(&set), &mut set), 0);
        let mut allowed = (0..libc::CPU_SETSIZE as usize).filter(|&cpu| libc::CPU_ISSET(cpu, &set));
        let cpu = allowed.nth(index).expect("there is a CPU for each thread");
        libc::CPU_ZERO(&mut set);
        libc::CPU_SET(cpu, &mut set);
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0);
    }
}

/// A child that answers requests as `driver.c` describes.
pub struct Executable {
    child: Child,
    replies: BufReader<ChildStdout>,
}

impl Executable {
    pub fn start(command: &mut Command) -> Result<Self> {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let replies = BufReader::new(child.stdout.take().context("no pipe from the child")?);
        Ok(Self { child, replies })
    }
}

pub fn request(case: Case, iterations: i64) -> String {
    let Case {
        workload,
        failures,
        depth,
        threads,
    } = case;
    format!(
        "{} {iterations} {failures} {depth} {threads}\n",
        workload.symbol()
    )
}

/// Answers requests on the standard streams, as an executable would.
pub fn serve(runner: &mut dyn Runner) -> Result<()> {
    for line in std::io::stdin().lines() {
        let line = line?;
        let [name, iterations, failures, depth, threads] = Vec::from_iter(line.split(' '))[..]
        else {
            bail!("`{line}` is no request");
        };
        let workload = Workload::ALL.into_iter().find(|w| w.symbol() == name);
        let case = Case {
            workload: workload.with_context(|| format!("`{name}` is no workload"))?,
            failures: failures.parse()?,
            depth: depth.parse()?,
            threads: threads.parse()?,
        };
        let (time, checksum) = runner.run(case, iterations.parse()?)?;
        println!("{} {checksum}", time.as_nanos());
    }
    Ok(())
}

impl Runner for Executable {
    fn run(&mut self, case: Case, iterations: i64) -> Result<(Duration, i64)> {
        let requests = self.child.stdin.as_mut().context("no pipe to the child")?;
        requests.write_all(request(case, iterations).as_bytes())?;
        let mut reply = String::new();
        self.replies.read_line(&mut reply)?;
        let Some((nanoseconds, checksum)) = reply.trim().split_once(' ') else {
            bail!("the executable ended with {}", self.child.wait()?);
        };
        Ok((
            Duration::from_nanos(nanoseconds.parse()?),
            checksum.parse()?,
        ))
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        // Waiting closes the child's input, at which it exits.
        _ = self.child.wait();
    }
}
