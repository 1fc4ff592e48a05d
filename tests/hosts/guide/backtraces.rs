//! "Backtraces".

use cranelift_sjlj::Model;
use cranelift_sjlj::builder::Clause;

use super::front_end::{define, import, link};
use crate::frames::catch;

cases![an_error_knows_where_it_was_made];

// The guide begins.
use cranelift_sjlj::Config;
use cranelift_sjlj::codegen::ir::SourceLoc;
use cranelift_sjlj::frontend::FunctionBuilder;

fn config() -> Config {
    Config::default().backtraces(true)
}

/// Call this before you emit each statement or call.
fn now_at(builder: &mut FunctionBuilder, line: u32) {
    builder.set_srcloc(SourceLoc::new(line));
}
// The guide ends.

// The guide begins.
use cranelift_sjlj::runtime::{Backtrace, Exception, Frame, throwing};

/// What the first payload word of this language's exceptions points to.
struct Error {
    message: &'static str,
    backtrace: Backtrace,
}

extern "C" fn divide(a: i64, b: i64) -> i64 {
    let by_zero = || {
        let (message, backtrace) = ("division by zero", Backtrace::capture());
        let error = Box::into_raw(Box::new(Error { message, backtrace }));
        Exception::new(1, [error as usize, 0])
    };
    // SAFETY: this frame owns nothing, and only generated code calls it.
    unsafe { throwing(|| a.checked_div(b).ok_or_else(by_zero)) }
}
// The guide ends.

// The guide begins.
fn describe(backtrace: &Backtrace) -> String {
    let mut text = String::new();
    for call in backtrace
        .frames()
        .iter()
        .filter_map(|frame| frame.resolve())
    {
        text += &match call.source_loc {
            Some(line) => format!("in {}, line {line}\n", call.function),
            None => format!("in {}\n", call.function),
        };
    }
    if backtrace.is_truncated() {
        text += "...\n";
    }
    text
}
// The guide ends.

// The guide begins.
use cranelift_sjlj::runtime::Hooks;
use std::{cell::RefCell, collections::HashMap};

#[derive(Default)]
struct Origins(RefCell<HashMap<Exception, Backtrace>>);

impl Hooks for Origins {
    fn first_throw(&self, exception: &Exception) {
        self.0.borrow_mut().insert(*exception, Backtrace::capture());
    }

    fn uncaught(&self, exception: &Exception) {
        if let Some(origin) = self.0.borrow().get(exception) {
            eprint!("uncaught {exception}\n{}", describe(origin));
        }
    }
}
// The guide ends.

// The guide begins.
use std::cell::Cell;

thread_local!(static LAST_THROW: Cell<[Frame; 4]> = Cell::default());

extern "C" fn remember(_: &Exception) {
    let mut frames = [Frame::default(); 4];
    Backtrace::capture_into(&mut frames);
    LAST_THROW.set(frames);
}
// The guide ends.

fn an_error_knows_where_it_was_made(model: Model) {
    let module = &mut crate::jit::module(config().model(model), &[], &[("divide", divide as _)]);
    let divide = import(module, "divide", 2, 1);
    let invert = define(module, "invert", 1, |f| {
        let one = f.int(1);
        now_at(&mut f.b, 2);
        let results = f.call(divide, &[one, f.params[0]])?;
        f.return_(&results)
    });
    let main = define(module, "main", 1, |f| {
        now_at(&mut f.b, 6);
        let results = f.call(invert, &[f.params[0]])?;
        f.return_(&results)
    });
    // SAFETY: this is its signature, the hook accepts any exception, and `divide` boxed the error.
    let error = unsafe {
        let main: extern "C" fn(u64) -> u64 = link(module, main);
        cranelift_sjlj::runtime::set_throw_hook(Some(remember));
        let thrown = catch(|| main(0)).unwrap_err();
        cranelift_sjlj::runtime::set_throw_hook(None);
        Box::from_raw(thrown.payload[0] as *mut Error)
    };
    assert_eq!(error.message, "division by zero");
    assert_eq!(
        describe(&error.backtrace),
        "in invert, line 2\nin main, line 6\n"
    );
    let remembered = LAST_THROW.get();
    assert_eq!(remembered[..2], *error.backtrace.frames());
    assert_eq!(remembered[2].resolve(), None);
}

/// It ends the process, with a report on the standard error.
pub fn an_uncaught_exception_is_reported_from_its_first_throw(model: Model) {
    let module = &mut crate::jit::module(config().model(model), &[], &[]);
    let fail = define(module, "fail", 1, |f| {
        now_at(&mut f.b, 2);
        f.throw(f.params[0], f.params[0])
    });
    // Its cleanup throws and catches another exception before the first goes on.
    let main = define(module, "main", 1, |f| {
        now_at(&mut f.b, 6);
        f.begin_try(&[Clause::Finally])?;
        let results = f.call(fail, &[f.params[0]])?;
        f.return_(&results)?;
        f.begin_finally()?;
        now_at(&mut f.b, 8);
        f.begin_try(&[Clause::CatchNative])?;
        let other = f.int(9);
        f.call(fail, &[other])?;
        f.begin_catch()?;
        f.end_try()?;
        f.end_last_try()
    });
    // SAFETY: this is its signature, and nothing catches, so no frame is skipped.
    let main: extern "C" fn(u64) -> u64 = unsafe { link(module, main) };
    cranelift_sjlj::runtime::with_hooks(&Origins::default(), || main(5));
}
