//! Correct functions whose own code looks like what the lowering adds.

use super::specimen::{MODELS, Options, Specimen};

fn assert_accepted(text: &str) {
    for options in MODELS.map(Options::of) {
        for options in [
            options.clone(),
            options.with_matcher().with_pinned_register(),
        ] {
            let specimen = Specimen::new(text, options);
            assert_eq!(specimen.check_without_proof(), Ok(()), "{}", specimen.func);
            assert_eq!(specimen.prove().err(), None, "{}", specimen.func);
        }
    }
}

#[test]
fn a_context_of_its_own() {
    assert_accepted(
        "function %f(i64) -> i64 {
            ss0 = explicit_slot 128, align = 8
            sig0 = (i64) -> i64
            fn0 = %work sig0
            fn1 = %_Unwind_SjLj_Register(i64)
            fn2 = %_Unwind_SjLj_Unregister(i64)
        block0(v0: i64):
            v1 = stack_addr.i64 ss0
            v2 = iconst.i32 1
            store v2, v1+8
            call fn1(v1)
            try_call fn0(v0), sig0, block1(ret0), [tag1: block2(exn0)]
        block1(v4: i64):
            call fn2(v1)
            call fn1(v1)
            try_call fn0(v4), sig0, block2(ret0), [default: block2(v4)]
        block2(v5: i64):
            call fn2(v1)
            return v5
        }",
    );
}

/// The handlers get copies of this return, straight after their own loads and unlinks.
#[test]
fn a_return_that_looks_like_an_unlink() {
    assert_accepted(
        "function %f(i64, i64) -> i64 {
            ss0 = explicit_slot 8
            sig0 = (i64) -> i64
            fn0 = %work sig0
        block0(v0: i64, v1: i64):
            v2 = stack_addr.i64 ss0
            try_call fn0(v0), sig0, block1(ret0), [tag1: block1(exn0), tag2: block1(v1)]
        block1(v3: i64):
            v4 = load.i64 notrap aligned v2
            store notrap aligned v4, v3
            return v4
        }",
    );
}

#[test]
fn tags_at_the_ends_of_the_range_and_repeated_clauses() {
    assert_accepted(
        "function %f(i64) -> i64 {
            sig0 = (i64) -> i64
            fn0 = %work sig0
        block0(v0: i64):
            try_call fn0(v0), sig0, block1(ret0), [
                tag0: block2(exn0), tag4294967294: block2(exn1), tag4294967293: block2(v0),
                tag4294967292: block1(v0), tag4294967291: block1(exn0), tag0: block1(exn1),
                tag2147483648: block2(v0), tag8: block2(v0), tag1: block1(v0), tag8: block1(v0),
                tag9: block1(exn1), tag2: block2(v0), default: block2(exn0) ]
        block1(v1: i64):
            try_call fn0(v1), sig0, block2(ret0), [tag8: block1(v0), tag2: block2(v1)]
        block2(v2: i64):
            return v2
        }",
    );
}
