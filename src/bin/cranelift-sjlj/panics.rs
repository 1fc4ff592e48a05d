//! Panics as errors. Whoever contains one knows what was running, and so whose fault it is.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};

use anyhow::anyhow;

#[derive(Default)]
pub struct Panic {
    message: String,
    /// The place in the Rust source.
    location: String,
}

thread_local! {
    static LATEST: Cell<Option<Panic>> = const { Cell::new(None) };
}

/// From now on a panic is kept for [`contain`], and is not printed.
pub fn record() {
    panic::set_hook(Box::new(|info| {
        log::debug!("{info}");
        LATEST.set(Some(Panic {
            message: info.payload_as_str().unwrap_or_default().to_owned(),
            location: info.location().map(ToString::to_string).unwrap_or_default(),
        }));
    }));
}

/// The caller must not go on to use anything that `work` was changing.
pub fn contain<T>(work: impl FnOnce() -> T) -> Result<T, Panic> {
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|_| LATEST.take().unwrap_or_default())
}

impl Panic {
    /// For a panic in `cranelift-reader`, which is how it refuses some input.
    pub fn in_reader(self, place: &str) -> anyhow::Error {
        // The text of an `unwrap` or an `assert` says nothing about the file.
        let is_prose = |c: char| c.is_ascii_alphanumeric() || c == ' ';
        if !self.message.is_empty() && self.message.chars().all(is_prose) {
            anyhow!("{place}: Cranelift cannot read this line: {}", self.message)
        } else {
            anyhow!("{place}: Cranelift cannot read this line")
        }
    }

    /// For a panic that nothing expected.
    pub fn into_bug(self) -> anyhow::Error {
        anyhow!(
            "this is a bug in cranelift-sjlj: a panic at {}: {}",
            self.location,
            self.message
        )
    }
}

/// No input is known to cause one, so the tests of the command line cannot.
#[test]
fn unexpected_panic_is_our_bug_and_has_its_place() {
    record();
    let (outcome, line) = (contain(|| panic!("7 is odd")), line!());
    drop(panic::take_hook());
    let text = outcome.unwrap_err().into_bug().to_string();
    let start = format!(
        "this is a bug in cranelift-sjlj: a panic at {}:{line}:",
        file!()
    );
    assert!(
        text.starts_with(&start) && text.ends_with(": 7 is odd"),
        "{text}"
    );
}
