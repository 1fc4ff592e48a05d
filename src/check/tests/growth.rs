//! The proof's steps grow no faster than the function, on the shapes that invite a product.

use super::specimen::{MODELS, Options, Specimen};

/// Large enough that the payload waits in the context, and that values stay in their slots.
const SIZE: usize = 300;

/// A function of `v0` whose entry block goes on with `body`.
fn function(body: &str) -> String {
    format!(
        "function %f(i64) -> i64 {{
            sig0 = (i64) -> i64
            fn0 = %work sig0
            fn1 = %use(i64)
        block0(v0: i64):
            {body}
        }}"
    )
}

fn lines(size: usize, line: impl Fn(usize) -> String) -> String {
    (1..=size).map(|n| line(n) + "\n").collect()
}

/// Defines `size` values, from `first + 1` on.
fn values(first: usize, size: usize) -> String {
    lines(size, |n| format!("v{} = call fn0(v0)", first + n))
}

/// Uses those values, and returns.
fn uses(first: usize, size: usize) -> String {
    lines(size, |n| format!("call fn1(v{})", first + n)) + "return v0\n"
}

/// Four times the size may take a little more than four times the steps, for the binary searches.
#[track_caller]
fn assert_linear(options: impl Fn(Options) -> Options, body: impl Fn(usize) -> String) {
    for model in MODELS {
        let [small, large] = [SIZE, 4 * SIZE].map(|size| {
            let specimen = Specimen::new(&function(&body(size)), options(Options::of(model)));
            specimen.prove().unwrap()
        });
        assert!(small >= SIZE as u64, "{model:?}: only {small} steps");
        assert!(large < 5 * small, "{model:?}: {small} steps, then {large}");
    }
}

#[test]
fn a_handler_for_each_call() {
    assert_linear(Options::with_pinned_register, |size| {
        let one_try = |n| {
            let (before, handler, join, sum) = (2 * n - 2, 2 * n - 1, 2 * n, 2 * size + n);
            format!(
                "try_call fn0(v{before}), sig0, block{join}(ret0), [tag{n}: block{handler}(exn1)]
                block{handler}(v{handler}: i64):
                    v{sum} = iadd v{before}, v{handler}
                    jump block{join}(v{sum})
                block{join}(v{join}: i64):"
            )
        };
        lines(size, one_try) + &format!("return v{}", 2 * size)
    });
}

#[test]
fn many_values_live_into_many_pads() {
    assert_linear(
        |options| options,
        |size| {
            let join = 2 * size + 1;
            let call = |n| {
                let handler = size + n;
                format!("try_call fn0(v0), sig0, block{n}, [default: block{handler}]\nblock{n}:")
            };
            let handler = |n| format!("block{}:\njump block{join}", size + n);
            let handlers = lines(size, handler) + &format!("block{join}:\n") + &uses(0, size);
            values(0, size) + &lines(size, call) + "return v0\n" + &handlers
        },
    );
}

/// Each slot is used twice, and its first value lives across a block of many calls.
#[test]
fn many_shared_slots() {
    assert_linear(
        |options| options,
        |size| {
            let (first, second) = (values(0, size), values(size, size));
            let calls = lines(size, |_| "call fn1(v0)".into());
            format!(
                "{first} try_call fn0(v0), sig0, block1, [default: block4]
                block1: {calls} try_call fn0(v0), sig0, block2, [default: block4]
                block4: {}
                block2: {second} try_call fn0(v0), sig0, block3, [default: block5]
                block3: return v0
                block5: {}",
                uses(0, size).replace("return v0", "jump block2"),
                uses(size, size),
            )
        },
    );
}

/// Every gap between two tags leads to the same long list of arguments.
#[test]
fn scattered_tags_and_a_wide_default() {
    for with_matcher in [false, true] {
        let options = |options: Options| match with_matcher {
            true => options.with_matcher(),
            false => options,
        };
        assert_linear(options, |size| {
            let tags = lines(size, |n| format!("tag{}: block1,", 1000 * n));
            let params = lines(size, |n| format!("v{}: i64,", n + 1));
            let args = "exn0, ".repeat(size);
            format!(
                "try_call fn0(v0), sig0, block1, [{tags} default: block2({args} exn1)]
                block1: return v0
                block2({params} v1: i64): return v1"
            )
        });
    }
}

/// There are two ways past each filter, so the paths double with each.
#[test]
fn a_row_of_filters() {
    assert_linear(Options::with_matcher, |size| {
        let filters = lines(size, |_| "context v0, tag8: block1,".into());
        format!(
            "try_call fn0(v0), sig0, block1, [{filters} tag3: block1]
            block1: return v0"
        )
    });
}
