//! The functions that bugs are planted in, and the judgement of the result.

use crate::check::tests::specimen::{MODELS, Options, Specimen};

/// Two pads with a plain call between them. `v1` and `v2` are live into the first at once.
pub(super) const TWO_TRIES: &str = "
function %f(i64, i64, i64) -> i64 {
    sig0 = (i64) -> i64
    fn0 = %work sig0
block0(v0: i64, v1: i64, v2: i64):
    try_call fn0(v0), sig0, block1(ret0), [tag1: block3(v1, v2), tag2: block3(exn0, exn1)]
block1(v3: i64):
    v4 = call fn0(v3)
    v5 = iconst.i64 77
    try_call fn0(v4), sig0, block2(ret0), [tag3: block3(v4, v5)]
block2(v6: i64):
    return v6
block3(v7: i64, v8: i64):
    v9 = isub v7, v8
    return v9
}";

/// Both pads test for one tag. `v0` and `v2` share a slot.
pub(super) const ONE_TAG: &str = "
function %f(i64) -> i64 {
    sig0 = (i64) -> i64
    fn0 = %work sig0
block0(v0: i64):
    try_call fn0(v0), sig0, block1(ret0), [tag1: block1(v0)]
block1(v1: i64):
    v2 = call fn0(v1)
    try_call fn0(v2), sig0, block2(ret0), [tag1: block2(v2)]
block2(v3: i64):
    v4 = imul v3, v3
    return v4
}";

/// The handler rejoins the loop, which needs `v1` and `v2` in registers.
pub(super) const LOOP: &str = "
function %f(i64, i64) -> i64 {
    sig0 = (i64) -> i64
    fn0 = %work sig0
block0(v0: i64, v1: i64):
    jump block1(v0)
block1(v2: i64):
    try_call fn0(v2), sig0, block2(ret0), [default: block2(exn0)]
block2(v3: i64):
    v4 = iadd v2, v3
    v5 = isub v4, v1
    brif v5, block1(v5), block3
block3:
    return v4
}";

/// It can return without a context, so it uses the stub.
pub(super) const EARLY_EXIT: &str = "
function %f(i64) -> i64 {
    sig0 = (i64) -> i64
    fn0 = %work sig0
block0(v0: i64):
    brif v0, block1, block2(v0)
block1:
    try_call fn0(v0), sig0, block2(ret0), [tag1: block2(exn0), tag2: block2(exn1)]
block2(v1: i64):
    return v1
}";

/// A table with these items, among four handlers.
pub(super) fn with_table(items: &str) -> String {
    let handler = |n| format!("block{n}:\n v1{n} = iconst.i64 {n}\n return v1{n}\n");
    format!(
        "function %f(i64, i64) -> i64 {{
            sig0 = (i64) -> i64
            fn0 = %work sig0
        block0(v0: i64, v1: i64):
            try_call fn0(v0), sig0, block5(ret0), [{items}]
        block5(v2: i64):
            return v2
        {}}}",
        String::from_iter((1..5).map(handler))
    )
}

pub(super) const CONTEXTS: &str =
    "context v0, tag3: block1, context v1, tag4: block2, tag8: block3";

#[track_caller]
pub(super) fn assert_caught(correct: &Specimen, reason: &str, plant: impl FnOnce(&mut Specimen)) {
    correct.prove().expect("it is right without the bug");
    let mut wrong = correct.clone();
    plant(&mut wrong);
    assert_eq!(wrong.check_without_proof(), Ok(()), "{}", wrong.func);
    match wrong.prove() {
        Ok(_) => panic!("the proof accepted:\n{}", wrong.func),
        Err(found) => assert!(found.contains(reason), "{found}\n{}", wrong.func),
    }
}

pub(super) fn in_both_models(text: &str) -> [Specimen; 2] {
    MODELS.map(|model| Specimen::new(text, Options::of(model)))
}
