//! The program that `aarch64.rs` cross-compiles: the tests that are quick under an emulator, one
//! after another. An argument of 0, 1 or 2 chooses a third of them. It is not a module of `main.rs`.

#![allow(dead_code, reason = "the modules are shared with `main.rs`")]

#[macro_use]
mod cases;

mod backtraces;
mod catching;
mod chain_changes;
mod chains;
mod collector;
mod fibers;
mod frames;
mod guide;
mod hooks;
mod jit;
mod kinds;
mod matcher;
mod owned;
mod polls;
mod shadow_stack;
mod system_unwinder;
mod unused_payloads;

use cranelift_sjlj::module::Module;

fn main() {
    let cases = [
        backtraces::CASES,
        catching::CASES,
        chain_changes::CASES,
        chains::CASES,
        collector::CASES,
        fibers::CASES,
        hooks::CASES,
        matcher::CASES,
        polls::CASES,
        polls::careless::CASES,
        unused_payloads::CASES,
        shadow_stack::CASES,
        system_unwinder::CASES,
    ];
    let part = std::env::args().nth(1).map(|part| part.parse().unwrap());
    let (first, stride) = part.map_or((0, 1), |part| (part, 3));
    let cases = cases.iter().chain(guide::MODULES).copied().flatten();
    let cases = cases.skip(first).step_by(stride);
    let mut runs =
        Vec::from_iter(cases.flat_map(|case| case.models.iter().map(move |&model| (case, model))));
    // Its code stays loaded, after which every throw walks.
    runs.sort_by_key(|&(_, model)| model == cranelift_sjlj::Model::Walk);
    for (case, model) in runs {
        println!("{}", case.name(model));
        // Each case counts from zero, as it does in a process of its own.
        owned::drops();
        guide::front_end::events();
        (case.run)(model);
    }
    let module = jit::module(Default::default(), &[], &[]);
    println!("in {}", module.isa().default_call_conv());
}
