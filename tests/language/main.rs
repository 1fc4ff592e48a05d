//! What a front end sees: the helpers on `FunctionBuilder`, the examples and the example language.

#[path = "../support/allocations.rs"]
mod allocations;
#[path = "../support/mod.rs"]
mod support;
#[path = "../../src/cranelift/versions/for_tests.rs"]
mod versions;

mod checked;
mod cleanups;
mod copies;
mod examples;
mod generators;
mod growth;
mod jit;
mod ladders;
mod locals;
mod mistakes;
mod misuse;
mod moving;
mod promises;
mod random;
mod refusals;
mod scopes;
mod source;
mod toss;
mod work;

fn main() {
    work::run_if_child();
    let modules = [
        scopes::trials(),
        cleanups::trials(),
        ladders::trials(),
        checked::trials(),
        copies::trials(),
        generators::trials(),
        growth::trials(),
        work::trials(),
        misuse::trials(),
        mistakes::trials(),
        promises::trials(),
        refusals::trials(),
        random::trials(),
        examples::trials(),
        toss::trials(),
    ];
    support::run_trials(modules.into_iter().flatten())
}
