//! Bugs in what the function context holds at a call, and in how it is linked.

use cranelift_codegen::ir::{Inst, Opcode};

use super::fixtures::{
    EARLY_EXIT, LOOP, ONE_TAG, TWO_TRIES, assert_caught, in_both_models, with_table,
};
use crate::check::tests::specimen::{MODELS, Options, Specimen};
use crate::{ChainLocation, Model};

fn call_site_stores(specimen: &Specimen) -> Vec<Inst> {
    specimen.accesses(Opcode::Store, specimen.frame.call_site())
}

#[test]
fn a_wrong_call_site_number() {
    for correct in in_both_models(TWO_TRIES) {
        let stores = call_site_stores(&correct);
        assert_eq!(stores.len(), 3);
        for &store in &stores {
            for &other in stores.iter().filter(|&&other| other != store) {
                assert_caught(&correct, "call fn0", |wrong| {
                    wrong.set_number(store, 0, correct.number(other, 0))
                });
            }
        }
    }
}

#[test]
fn a_missing_call_site_number() {
    for correct in in_both_models(TWO_TRIES) {
        for store in call_site_stores(&correct) {
            assert_caught(&correct, "call fn0", |wrong| wrong.remove(store));
        }
    }
}

/// The number is right on entry, but a landing overwrites it.
#[test]
fn a_call_site_number_that_is_missing_only_after_a_landing() {
    let correct = Specimen::new(LOOP, Options::of(Model::Personality));
    assert_caught(&correct, "needs the call-site number 1", |wrong| {
        wrong.remove(*call_site_stores(&correct).last().unwrap())
    });
}

#[test]
fn a_protected_call_while_unlinked() {
    for correct in in_both_models(TWO_TRIES) {
        assert_caught(&correct, "the context is not linked", |wrong| {
            let mut unlink = wrong.body(2);
            let marker = wrong.calls("sjlj_return");
            unlink.retain(|inst| !marker.contains(inst) && wrong.opcode(*inst) != Opcode::Return);
            wrong.move_before(&unlink, wrong.calls("work")[2]);
        });
    }
}

#[test]
fn a_jump_buffer_that_is_not_filled() {
    for correct in in_both_models(TWO_TRIES) {
        if !correct.frame.is_two_phase() {
            continue;
        }
        let stores =
            (correct.frame.jump_buffer()).map(|cell| correct.accesses(Opcode::Store, cell)[0]);
        let reasons = ["frame pointer", "not been given a landing", "stack pointer"];
        for (store, reason) in stores.into_iter().zip(reasons) {
            assert_caught(&correct, reason, |wrong| wrong.remove(store));
        }
        assert_caught(&correct, "frame pointer", |wrong| {
            wrong.set_offset(stores[0], correct.offset(stores[2]));
            wrong.set_offset(stores[2], correct.offset(stores[0]));
        });
    }
}

#[test]
fn a_landing_that_is_not_stored() {
    for source in [TWO_TRIES, EARLY_EXIT] {
        for correct in (in_both_models(source).into_iter()).filter(|it| !it.frame.is_two_phase()) {
            let store = correct.accesses(Opcode::Store, correct.frame.landing())[0];
            assert_caught(&correct, "landing", |wrong| wrong.remove(store));
            assert_caught(&correct, "landing", |wrong| {
                let dfg = &mut wrong.func.dfg;
                let negation = dfg.value_def(dfg.inst_args(store)[0]).unwrap_inst();
                dfg.inst_args_mut(store)[0] = dfg.inst_args(negation)[0];
            });
        }
    }
}

#[test]
fn a_stub_that_is_given_the_wrong_area() {
    for correct in in_both_models(EARLY_EXIT) {
        assert_caught(&correct, "its contract", |wrong| {
            let call = wrong.calls("sjlj_setjmp")[0];
            wrong.func.dfg.inst_args_mut(call).swap(0, 1);
        });
        assert_caught(&correct, "its contract", |wrong| {
            wrong.func.sized_stack_slots[correct.frame.slot].size -= 8
        });
    }
}

#[test]
fn a_pinned_register_that_is_lost() {
    for model in MODELS {
        let correct = Specimen::new(TWO_TRIES, Options::of(model).with_pinned_register());
        let reads = correct.added(Opcode::GetPinnedReg);
        assert_eq!(reads.len(), 2);
        let restore = correct.added(Opcode::SetPinnedReg)[0];
        assert_caught(&correct, "pinned register", |wrong| wrong.remove(restore));
        for &read in &reads {
            let store = correct.store_of(correct.func.dfg.first_result(read).as_u32());
            assert_caught(&correct, "pinned register", |wrong| wrong.remove(store));
        }
        // The plain call may set it.
        assert_caught(&correct, "pinned register", |wrong| {
            wrong.move_before(&reads[1..], wrong.calls("work")[1])
        });
    }
}

#[test]
fn a_link_on_another_chain() {
    let text = TWO_TRIES.replace("(i64, i64, i64)", "(i64 vmctx, i64, i64)");
    let chains = [
        ChainLocation::VmContext { offset: 16 },
        ChainLocation::PinnedRegister { offset: 16 },
    ];
    for chain in chains {
        let mut options = Options::of(Model::Direct).with_pinned_register();
        options.config = options.config.chain(chain);
        let correct = Specimen::new(&text, options);
        let sums = correct.added(Opcode::Iadd);
        assert!(!sums.is_empty());
        for sum in sums {
            assert_caught(&correct, "chain's address", |wrong| {
                wrong.set_number(sum, 1, 24)
            });
        }
    }
}

/// It writes the head of its chain, so it links around each call, also after a landing.
#[test]
fn mistakes_in_a_function_that_changes_its_chain() {
    let text = ONE_TAG
        .replace("%f(i64)", "%f(i64 vmctx)")
        .replace("block1(v1: i64):", "block1(v1: i64):\n store v1, v0");
    let mut options = Options::of(Model::Direct);
    options.config = options.config.chain(ChainLocation::VmContext { offset: 0 });
    let correct = Specimen::new(&text, options);
    let kept_chain = correct.frame.word(correct.frame.size() as usize);
    assert_caught(&correct, "needs the chain's address", |wrong| {
        wrong.remove(wrong.accesses(Opcode::Store, kept_chain)[0])
    });
    let links = correct.accesses(Opcode::Store, correct.frame.previous());
    assert_eq!(links.len(), 2);
    assert_caught(&correct, "needs the older link", |wrong| {
        wrong.remove(links[0])
    });
}

/// Each store to a slot in these functions is needed, whatever it is for.
#[test]
fn any_missing_store() {
    let mut removed = 0;
    for text in [TWO_TRIES, ONE_TAG, EARLY_EXIT, &with_table("tag8: block1")] {
        for options in MODELS.map(|model| Options::of(model).with_matcher().with_pinned_register())
        {
            let correct = Specimen::new(text, options);
            for store in correct.added(Opcode::Store) {
                if correct.opcode(correct.source(store, 1)) == Opcode::StackAddr {
                    assert_caught(&correct, "", |wrong| wrong.remove(store));
                    removed += 1;
                }
            }
        }
    }
    assert!(removed > 60, "{removed}");
}
