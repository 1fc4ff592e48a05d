//! Bugs in the way from the landing to the right clause.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::CondCode;
use cranelift_codegen::ir::{Inst, InstructionData, Opcode};
use cranelift_sjlj_runtime::abi::{PersonalityContext, RESERVED_TAG};

use super::fixtures::{CONTEXTS, ONE_TAG, TWO_TRIES, assert_caught, in_both_models, with_table};
use crate::Model;
use crate::check::tests::specimen::{MODELS, Options, Specimen};

/// The added comparison with this number, of the tag or the selector.
fn test_for(specimen: &Specimen, number: u64) -> Inst {
    let keys = specimen.accesses(Opcode::Load, specimen.frame.key());
    let mut tests = specimen.added(Opcode::Icmp).into_iter();
    tests
        .find(|&test| {
            keys.contains(&specimen.source(test, 0)) && specimen.number(test, 1) == number
        })
        .expect("there is such a test")
}

fn with_each_kind_of_matching(model: Model) -> [Options; 3] {
    let plain = Options::of(model);
    [
        plain.clone().with_matcher(),
        plain.clone().with_spared_matcher(),
        plain,
    ]
}

#[test]
fn a_wrong_tag_test() {
    for correct in in_both_models(TWO_TRIES) {
        // The first clause has both tag 1 and selector 1.
        let test = test_for(&correct, 1);
        assert_caught(&correct, "call fn0", |wrong| wrong.set_number(test, 1, 5));
        assert_caught(&correct, "call fn0", |wrong| {
            if let InstructionData::IntCompare { cond, .. } = &mut wrong.func.dfg.insts[test] {
                *cond = cond.complement();
            }
        });
    }
}

#[test]
fn a_wrong_common_tag() {
    let correct = Specimen::new(ONE_TAG, Options::of(Model::Direct));
    assert_eq!(correct.accesses(Opcode::Load, correct.frame.key()).len(), 2);
    assert_caught(&correct, "call fn0", |wrong| {
        wrong.set_number(test_for(&correct, 1), 1, 2)
    });
}

#[test]
fn a_wrong_jump_table() {
    let text = with_table("tag3: block1, tag4: block2, tag5: block3, tag6: block4, tag7: block1");
    for correct in in_both_models(&text) {
        assert_caught(&correct, "not to block", |wrong| {
            let table = wrong.func.dfg.jump_tables.values_mut().last().unwrap();
            table.as_mut_slice().swap(1, 2);
        });
    }
}

/// The lowered code and the tables are right, but for a table with its clauses in another order.
#[test]
fn a_wrong_clause_order() {
    let orders = [
        ("tag3: block1, tag3: block2", "tag3: block2, tag3: block1"),
        ("tag3: block1, tag8: block2", "tag8: block2, tag3: block1"),
        ("tag3: block1, tag9: block2", "tag9: block2, tag3: block1"),
        (
            "tag3: block1, default: block2",
            "default: block2, tag3: block1",
        ),
    ];
    for (a, b) in orders.into_iter().flat_map(|(a, b)| [(a, b), (b, a)]) {
        for options in MODELS.map(Options::of) {
            for options in [options.clone(), options.with_matcher()] {
                let [correct, other] =
                    [a, b].map(|t| Specimen::new(&with_table(t), options.clone()));
                assert_caught(&correct, "", |wrong| {
                    (wrong.func, wrong.tables) = (other.func, other.tables)
                });
            }
        }
    }
}

/// By equality these two orders are the same, but a matcher may say yes to both tags.
#[test]
fn questions_in_the_wrong_order() {
    for options in MODELS.map(|model| Options::of(model).with_matcher()) {
        let [correct, other] = ["tag3: block1, tag4: block2", "tag4: block2, tag3: block1"]
            .map(|items| Specimen::new(&with_table(items), options.clone()));
        assert_caught(&correct, "", |wrong| {
            (wrong.func, wrong.tables) = (other.func, other.tables)
        });
    }
}

#[test]
fn a_native_clause_that_takes_too_much_or_too_little() {
    for options in MODELS.into_iter().flat_map(with_each_kind_of_matching) {
        let lower = |items| Specimen::new(&with_table(items), options.clone());
        let correct = lower("tag60: block1");
        for other in ["default: block1", "tag8: block1", "tag3: block1"].map(lower) {
            assert_caught(&correct, "", |wrong| {
                (wrong.func, wrong.tables) = (other.func, other.tables)
            });
        }
    }
}

#[test]
fn a_wrong_test_for_the_reserved_tag() {
    let text = with_table("tag3: block1, tag60: block2, tag9: block3");
    for options in with_each_kind_of_matching(Model::Direct) {
        let correct = Specimen::new(&text, options);
        let test = test_for(&correct, RESERVED_TAG.into());
        assert_caught(&correct, "", |wrong| {
            wrong.set_number(test, 1, u64::from(RESERVED_TAG) - 1)
        });
        assert_caught(&correct, "", |wrong| {
            let branch = wrong.func.layout.next_inst(test).unwrap();
            let InstructionData::Brif { blocks, .. } = &mut wrong.func.dfg.insts[branch] else {
                panic!("a branch follows the test")
            };
            blocks.reverse();
        });
    }
}

#[test]
fn a_matcher_that_is_spared_or_not_against_the_configuration() {
    let text = with_table("tag3: block1, tag8: block2");
    for (model, reasons) in [
        (Model::Direct, ["known to be native", "not known"]),
        (Model::Personality, ["does not list"; 2]),
    ] {
        let [asked, spared, _] = with_each_kind_of_matching(model).map(|o| Specimen::new(&text, o));
        for (right, other, reason) in [(&spared, &asked, reasons[0]), (&asked, &spared, reasons[1])]
        {
            assert_caught(right, reason, |wrong| {
                (wrong.func, wrong.tables) = (other.func.clone(), other.tables.clone());
            });
        }
    }
}

#[test]
fn a_wrong_context_for_the_matcher() {
    let [direct, personality] =
        MODELS.map(|model| Specimen::new(&with_table(CONTEXTS), Options::of(model).with_matcher()));
    let questions = direct.calls("matcher");
    assert_eq!(questions.len(), 4);
    for question in questions {
        assert_caught(&direct, "needs the original's v", |wrong| {
            let load = direct.source(question, 0);
            wrong.set_offset(load, direct.offset(load) ^ 8);
        });
    }

    let [first, second] = [0, 1].map(|value| personality.store_of(value));
    assert_caught(&personality, "needs the original's v1", |wrong| {
        wrong.remove(second)
    });
    assert_caught(&personality, "needs the original's v0", |wrong| {
        wrong.set_offset(first, personality.offset(second));
        wrong.set_offset(second, personality.offset(first));
    });
    assert_caught(&personality, "needs the matcher", |wrong| {
        let field = wrong.frame.word(offset_of!(PersonalityContext, matcher));
        wrong.remove(wrong.accesses(Opcode::Store, field)[0]);
    });
}
