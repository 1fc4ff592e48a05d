//! The workloads in Rust, with `Result` and with panics.

use std::convert::Infallible;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use crate::workload::{ALWAYS, EntryPoint, Workload};

/// A way to fail. The code is written with `?`, which costs nothing when `Error` has no values.
pub trait Failure {
    type Error;
    type Caught;
    fn throw(payload: i64) -> Result<i64, Self::Error>;
    fn catch(body: impl FnOnce() -> Result<i64, Self::Error>) -> Result<i64, Self::Caught>;
    fn payload(caught: &mut Self::Caught) -> &mut i64;
    fn rethrow(caught: Self::Caught) -> Result<i64, Self::Error>;
}

pub struct Results;

impl Failure for Results {
    type Error = i64;
    type Caught = i64;

    fn throw(payload: i64) -> Result<i64, i64> {
        Err(payload)
    }

    fn catch(body: impl FnOnce() -> Result<i64, i64>) -> Result<i64, i64> {
        body()
    }

    fn payload(caught: &mut i64) -> &mut i64 {
        caught
    }

    fn rethrow(caught: i64) -> Result<i64, i64> {
        Err(caught)
    }
}

/// Unwinds with `resume_unwind`, which skips the panic hook.
pub struct Panics;

impl Failure for Panics {
    type Error = Infallible;
    type Caught = Box<dyn std::any::Any + Send>;

    #[cold]
    #[inline(never)]
    fn throw(payload: i64) -> Result<i64, Infallible> {
        resume_unwind(Box::new(payload))
    }

    fn catch(body: impl FnOnce() -> Result<i64, Infallible>) -> Result<i64, Self::Caught> {
        catch_unwind(AssertUnwindSafe(body)).map(|Ok(value)| value)
    }

    fn payload(caught: &mut Self::Caught) -> &mut i64 {
        caught.downcast_mut().expect("only `throw` panics here")
    }

    fn rethrow(caught: Self::Caught) -> Result<i64, Infallible> {
        resume_unwind(caught)
    }
}

pub fn entry_point<F: Failure>(workload: Workload) -> Option<EntryPoint> {
    macro_rules! entry {
        (|$count:ident, $failures:ident, $depth:pat_param| $body:expr) => {{
            extern "C" fn run<F: Failure>($count: i64, $failures: i64, $depth: i64) -> i64 {
                $body
            }
            Some(run::<F> as EntryPoint)
        }};
    }
    match workload {
        Workload::Enter => entry!(|n, failures, _| inputs(n, failures).map(guarded::<F>).sum()),
        Workload::EarlyExit => entry!(|n, failures, _| inputs(n, failures).map(early::<F>).sum()),
        Workload::Loop => entry!(|n, failures, _| try_in_loop::<F>(inputs(n, failures))),
        Workload::Descend => {
            entry!(|n, failures, depth| inputs(n, failures).map(|x| catcher::<F>(x, depth)).sum())
        }
        Workload::Cleanup => entry!(|n, failures, depth| {
            inputs(n, failures)
                .map(|x| last_catcher::<F>(x, depth))
                .sum()
        }),
        Workload::Relay => entry!(|n, failures, depth| {
            let outermost = relay(relay(relay(relay(catcher::<F>))));
            inputs(n, failures).map(|x| outermost(x, depth)).sum()
        }),
        Workload::Sqrt => entry!(|n, failures, _| sqrt::<F>(n, failures)),
        Workload::Fib => entry!(|n, failures, _| {
            let limit = |i| if fails(i, failures) { 13 } else { 16 };
            (0..n).map(|i| fib_or_zero::<F>(15, limit(i))).sum()
        }),
        Workload::Finally | Workload::BoxedFib | Workload::Trees => None,
    }
}

fn inputs(count: i64, failures: i64) -> impl Iterator<Item = i64> {
    (0..count).map(move |i| i ^ (failures / -ALWAYS))
}

fn fails(i: i64, failures: i64) -> bool {
    i * 617 % 1000 < failures
}

#[inline(always)]
fn checked<F: Failure>(x: i64) -> Result<i64, F::Error> {
    if x < 0 { F::throw(x) } else { Ok(x + 1) }
}

#[inline(always)]
fn or_payload<F: Failure>(body: impl FnOnce() -> Result<i64, F::Error>) -> i64 {
    F::catch(body).unwrap_or_else(|mut caught| *F::payload(&mut caught))
}

#[inline(never)]
fn leaf<F: Failure>(x: i64) -> Result<i64, F::Error> {
    checked::<F>(x)
}

#[inline(never)]
fn guarded<F: Failure>(x: i64) -> i64 {
    or_payload::<F>(|| Ok(leaf::<F>(x)? + 1))
}

#[inline(never)]
fn early<F: Failure>(x: i64) -> i64 {
    if x & 1023 != 0 {
        x
    } else {
        or_payload::<F>(|| Ok(leaf::<F>(x)? + 1))
    }
}

fn try_in_loop<F: Failure>(inputs: impl Iterator<Item = i64>) -> i64 {
    let [mut a, mut b, mut c, mut d] = [1_i64, 2, 3, 4];
    for x in inputs {
        [a, b, c, d] = match F::catch(|| leaf::<F>(x)) {
            Ok(result) => [a.wrapping_add(result), b ^ a, c.wrapping_add(b), d ^ c],
            Err(mut caught) => [
                a ^ *F::payload(&mut caught),
                b.wrapping_add(a),
                c ^ b,
                d.wrapping_add(c),
            ],
        };
    }
    a ^ b ^ c ^ d
}

#[inline(never)]
fn descend<F: Failure>(x: i64, depth: i64) -> Result<i64, F::Error> {
    if depth == 1 {
        checked::<F>(x)
    } else {
        Ok(1 - descend::<F>(x, depth - 1)?)
    }
}

#[inline(never)]
fn catcher<F: Failure>(x: i64, depth: i64) -> i64 {
    or_payload::<F>(|| Ok(descend::<F>(x, depth)? + 1))
}

/// Wraps `callee` in a function that no other level shares.
fn relay(callee: impl Fn(i64, i64) -> i64 + Copy) -> impl Fn(i64, i64) -> i64 + Copy {
    #[inline(never)]
    fn level(callee: impl Fn(i64, i64) -> i64, x: i64, depth: i64) -> i64 {
        1 - callee(x, depth)
    }
    move |x, depth| level(callee, x, depth)
}

#[inline(never)]
fn rethrower<F: Failure>(x: i64, depth: i64) -> Result<i64, F::Error> {
    let body = || {
        if depth == 1 {
            leaf::<F>(x)
        } else {
            Ok(1 - rethrower::<F>(x, depth - 1)?)
        }
    };
    F::catch(body).or_else(|mut caught| {
        *F::payload(&mut caught) += 1;
        F::rethrow(caught)
    })
}

#[inline(never)]
fn last_catcher<F: Failure>(x: i64, depth: i64) -> i64 {
    or_payload::<F>(|| Ok(rethrower::<F>(x, depth)? + 1))
}

#[inline(never)]
fn roots<F: Failure>(numbers: &mut [f64; 100]) -> Result<i64, F::Error> {
    for number in numbers {
        if *number < 0.0 {
            return F::throw(0);
        }
        *number = number.sqrt();
    }
    Ok(1)
}

#[inline(never)]
fn passes<F: Failure>(numbers: &mut [f64; 100]) -> i64 {
    (0..10)
        .map(|_| or_payload::<F>(|| roots::<F>(numbers)))
        .sum()
}

fn sqrt<F: Failure>(count: i64, failures: i64) -> i64 {
    let mut numbers = [4.0; 100];
    let finished = (0..count).map(|i| {
        numbers[10] = if fails(i, failures) { -1.0 } else { 1.0 };
        passes::<F>(&mut numbers)
    });
    finished.sum::<i64>() + numbers[99] as i64
}

#[inline(never)]
fn fib<F: Failure>(n: i64, limit: i64) -> Result<i64, F::Error> {
    if limit == 0 {
        return F::throw(0);
    }
    if n <= 2 {
        return Ok(1);
    }
    let (left, mut right) = (fib::<F>(n - 2, limit - 1)?, fib::<F>(n - 1, limit - 1)?);
    // Or the second call becomes a loop. SAFETY: there is no instruction.
    unsafe { std::arch::asm!("/* {} */", inout(reg) right, options(nostack, preserves_flags)) };
    Ok(left + right)
}

#[inline(never)]
fn fib_or_zero<F: Failure>(n: i64, limit: i64) -> i64 {
    or_payload::<F>(|| fib::<F>(n, limit))
}
