//! The random programs' check, with the fuzzer making the generator's choices.

#![no_main]

#[path = "../../random"]
#[expect(
    dead_code,
    unused_imports,
    reason = "some of it serves only the other tests"
)]
mod random {
    pub mod case;
    pub mod generate;
    pub mod host;
    pub mod isolate;
    pub mod oracle;
}

use random::{case::Case, generate, host, isolate, oracle};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((case, way)) = Case::of_input(input) else {
        return;
    };
    // libFuzzer reports a crash or an endless loop, and would not see the coverage of a fork.
    // SAFETY: the code is this program's, and only this thread runs any.
    let compare = |start| unsafe { case.compare_here(start) };
    if let Err(error) = case.with_code(way.model, way.level, case.nothrow, compare) {
        panic!("{case}\n{way}\n{error:?}");
    }
});
