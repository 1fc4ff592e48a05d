//! "Hosts".

use cranelift_sjlj::Model;
use cranelift_sjlj::builder::Clause;

use super::front_end::{catching, define, events, import, jit, link};
use crate::catching::{panic_of, panic_with};

cases![
    helpers_throw_into_generated_code,
    a_panic_crosses_generated_code
];

// The guide begins.
use cranelift_sjlj::runtime::{Exception, catch, throwing};

const NOT_A_DIGIT: u32 = 1;

extern "C" fn digit_at(number: u64, index: usize) -> u64 {
    let body = || {
        let text = number.to_string(); // Dropped before the throw.
        let digit = text.as_bytes().get(index);
        let digit = digit.ok_or(Exception::new(NOT_A_DIGIT, [index, 0]))?;
        Ok(u64::from(digit - b'0'))
    };
    // SAFETY: this frame owns nothing but `body`.
    unsafe { throwing(body) }
}

fn run(generated: extern "C" fn(u64) -> u64, argument: u64) -> Result<u64, Exception> {
    // SAFETY: the closure owns nothing.
    unsafe { catch(|| generated(argument)) }
}
// The guide ends.

fn helpers_throw_into_generated_code(model: Model) {
    let module = &mut jit(model, &[("digit_at", digit_at as _)]);
    let helper = import(module, "digit_at", 2, 1);
    let digit = define(module, "digit", 1, |f| {
        let number = f.int(42);
        let results = f.call(helper, &[number, f.params[0]])?;
        f.return_(&results)
    });
    let guarded = define(module, "guarded", 1, |f| {
        f.begin_try(&[catching(NOT_A_DIGIT)])?;
        let results = f.call(digit, &[f.params[0]])?;
        f.return_(&results)?;
        let index = f.begin_catch()?;
        let result = f.add(index, 100);
        f.return_(&[result])?;
        f.end_last_try()
    });
    // SAFETY: `run` takes this signature.
    let [digit, guarded] = [digit, guarded].map(|id| unsafe { link(module, id) });
    assert_eq!(run(digit, 1), Ok(2));
    assert_eq!(run(digit, 5), Err(Exception::new(NOT_A_DIGIT, [5, 0])));
    assert_eq!(run(guarded, 0), Ok(4));
    assert_eq!(run(guarded, 5), Ok(105));
}

/// It runs each `finally`, and only a `CatchAll` stops it.
fn a_panic_crosses_generated_code(model: Model) {
    extern "C" fn broken() {
        crate::frames::throwing(|| panic_with(3))
    }
    let module = &mut jit(model, &[("broken", broken as _)]);
    let broken = import(module, "broken", 0, 0);
    let clauses = [("typed", catching(NOT_A_DIGIT)), ("all", Clause::CatchAll)];
    let [typed, all] = clauses.map(|(name, clause)| {
        let id = define(module, name, 1, |f| {
            f.begin_try(&[clause, Clause::Finally])?;
            f.call(broken, &[])?;
            f.begin_catch()?;
            f.note_int(1)?;
            f.begin_finally()?;
            f.note_int(2)?;
            f.end_try()?;
            f.return_(&[f.params[0]])
        });
        // SAFETY: `run` takes this signature.
        unsafe { link(module, id) }
    });
    assert_eq!((panic_of(|| run(typed, 9)), events()), (Some(3), vec![2]));
    assert_eq!((run(all, 9), events()), (Ok(9), vec![1, 2]));
}
