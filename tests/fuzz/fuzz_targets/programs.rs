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

use arbitrary::Unstructured;
use random::{case::Case, generate, host, isolate, oracle};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(case) = Case::generate(Unstructured::new(bytes))
        && let Err(error) = case.check()
    {
        panic!("{case}\n{error:?}");
    }
});
