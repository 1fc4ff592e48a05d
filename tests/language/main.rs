//! What a front end sees: the helpers on `FunctionBuilder`, the examples and the example language.

#[path = "../support/mod.rs"]
mod support;

mod examples;
mod jit;
mod misuse;
mod random;
mod scopes;
mod toss;

fn main() {
    let modules = [
        scopes::trials(),
        misuse::trials(),
        random::trials(),
        examples::trials(),
        toss::trials(),
    ];
    support::run_trials(modules.into_iter().flatten())
}
