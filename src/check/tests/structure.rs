//! Lowered IR that the checker must reject: a correct function, with one thing changed each time.

use cranelift_reader::parse_functions;

const INLINE: &str = "
function %f(i64) -> i64 system_v {
    ss0 = explicit_slot 40, align = 8, key = 1936354410
    sig0 = () tail
    fn0 = %callee() system_v
block0(v0: i64):
    v1 = stack_addr.i64 ss0
    store v1, v0 ; link
    brif v1, block1, block2
block1:
    call fn0()
    v2 = stack_addr.i64 ss0
    v3 = load.i64 v2
    store v3, v0 ; unlink
    jump block5(v0)
block2:
    try_call_indirect v1(), sig0, block3, [default: block4(exn0)]
block3:
    trap user1
block4(v4: i64):
    jump block5(v4)
block5(v5: i64):
    return v5
}";

const STUB: &str = "
function %f(i64) system_v {
    ss0 = explicit_slot 120, align = 8, key = 1936354410
    fn0 = colocated %sjlj_setjmp(i64, i64) preserve_all
block0(v0: i64):
    v1 = stack_addr.i64 ss0
    store v1, v0
    call fn0(v1, v1)
    v2 = stack_addr.i64 ss0
    v3 = load.i64 v2+40
    brif v3, block1, block2
block1:
    trap user1
block2:
    return
}";

fn check(text: &str) -> Result<(), String> {
    let functions = parse_functions(text).expect("the test's IR parses");
    crate::check::structure(&functions[0]).map_err(|fault| fault.reason)
}

#[track_caller]
fn assert_rejected(correct: &str, (from, to): (&str, &str), reason: &str) {
    assert!(correct.contains(from), "{from:?} is not in the function");
    let found = check(&correct.replace(from, to)).expect_err("the checker accepted it");
    assert!(found.contains(reason), "{found}");
}

#[test]
fn accepts_both_forms_of_setjmp() {
    assert_eq!(check(INLINE), Ok(()));
    assert_eq!(check(STUB), Ok(()));
}

#[test]
fn rejects_a_value_used_in_the_landing() {
    assert_rejected(
        INLINE,
        ("jump block5(v4)", "jump block5(v0)"),
        "v0 is live into the landing block4",
    );
}

#[test]
fn rejects_a_value_used_after_a_join() {
    assert_rejected(
        INLINE,
        ("return v5", "return v1"),
        "v1 is live into the landing block4",
    );
}

#[test]
fn rejects_a_value_passed_to_the_landing() {
    assert_rejected(
        INLINE,
        ("block4(exn0)", "block4(v0)"),
        "v0 is passed to a landing",
    );
}

#[test]
fn rejects_a_value_live_across_the_stub() {
    assert_rejected(
        STUB,
        ("    return", "    trapz v0, user2\n    return"),
        "v0 is live into the landing block2",
    );
}

#[test]
fn rejects_code_that_would_run_twice() {
    assert_rejected(
        STUB,
        ("    v2 = ", "    store v0, v0\n    v2 = "),
        "would run again",
    );
}

#[test]
fn rejects_a_try_call_that_was_left() {
    assert_rejected(INLINE, ("() tail", "() system_v"), "was not lowered");
}

#[test]
fn rejects_a_path_that_does_not_unlink() {
    assert_rejected(
        INLINE,
        ("store v3, v0 ; unlink\n    jump block5(v0)", "return v0"),
        "exits with its context on the chain",
    );
    assert_rejected(
        INLINE,
        ("store v3, v0 ; unlink", ""),
        "entered both linked and unlinked",
    );
}

#[test]
fn rejects_linking_twice_or_never() {
    assert_rejected(
        INLINE,
        ("call fn0()", "store v1, v0"),
        "linked or unlinked twice",
    );
    assert_rejected(
        INLINE,
        ("store v1, v0 ; link", ""),
        "before the context is linked",
    );
}

#[test]
fn accepts_unsaved_registers_only_if_every_landing_throws() {
    let unsaved = INLINE
        .replace(
            "() tail",
            "() system_v\n fn1 = %sjlj_throw(i32, i64, i64) system_v",
        )
        .replace(
            "try_call_indirect v1()",
            "v6 = iconst.i64 0\n try_call_indirect v6()",
        );
    let throw = "v7 = iconst.i32 1\n call fn1(v7, v4, v4)\n jump block5(v4)";
    let correct = unsaved.replace("jump block5(v4)", throw);
    assert_eq!(check(&correct), Ok(()));
    for change in [("call fn1(v7, v4, v4)", ""), ("%sjlj_throw", "%may_return")] {
        assert_rejected(&correct, change, "with registers that nothing saved");
    }
}
