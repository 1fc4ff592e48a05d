//! Bugs in the walk model: in the table of calls, and in what a landing finds.

use cranelift_codegen::ir::{Inst, Opcode};

use super::fixtures::{LOOP, ONE_TAG, TWO_TRIES, assert_caught};
use crate::Model;
use crate::check::tests::specimen::{Options, Specimen};

fn walked(text: &str) -> Specimen {
    Specimen::new(text, Options::of(Model::Walk))
}

fn set_pad(specimen: &mut Specimen, call: Inst, pad: Option<u32>) {
    let pads = &mut specimen.protected_calls.as_mut().unwrap().pads;
    pads.remove(&call);
    pads.extend(pad.map(|pad| (call, pad)));
}

#[test]
fn a_call_with_another_pad_or_none() {
    for correct in [TWO_TRIES, ONE_TAG].map(walked) {
        for call in correct.calls("work") {
            let right = correct
                .protected_calls
                .as_ref()
                .unwrap()
                .pads
                .get(&call)
                .copied();
            for pad in [None, Some(0), Some(1)]
                .into_iter()
                .filter(|&pad| pad != right)
            {
                let reason = if pad.is_none() { "gives it no pad" } else { "" };
                assert_caught(&correct, reason, |wrong| set_pad(wrong, call, pad));
            }
        }
    }
}

#[test]
fn a_missing_spill() {
    for correct in [TWO_TRIES, ONE_TAG, LOOP].map(walked) {
        let stores = correct.spills(Opcode::Store);
        assert!(!stores.is_empty());
        for store in stores {
            assert_caught(&correct, "needs the original's", |wrong| {
                wrong.remove(store)
            });
        }
    }
}

#[test]
fn an_exception_is_passed_on_from_another_frame() {
    let correct = walked(TWO_TRIES);
    for call in correct.calls(cranelift_sjlj_runtime::abi::symbol::WALK_PASS_ON) {
        assert_caught(&correct, "needs the frame pointer", |wrong| {
            let args = wrong.func.dfg.inst_args_mut(call);
            args[0] = args[1];
        });
    }
}

#[test]
fn the_payloads_words_change_places() {
    let correct = walked(TWO_TRIES);
    let entrance = correct.protected_calls.as_ref().unwrap().entrance;
    let jump = correct.func.layout.next_inst(entrance).unwrap();
    assert_caught(&correct, "needs exn", |wrong| {
        let swapped = Vec::from_iter(wrong.func.dfg.inst_values(jump).rev());
        wrong
            .func
            .dfg
            .overwrite_inst_values(jump, swapped.into_iter());
    });
}

/// This one is the structural check's.
#[test]
fn it_resumes_with_registers_that_nothing_saved() {
    let mut specimen = walked(TWO_TRIES);
    specimen.check_without_proof().unwrap();
    let saving = specimen.added(Opcode::TryCallIndirect)[0];
    let block = specimen.func.layout.inst_block(saving).unwrap();
    (specimen.body(block.as_u32()).into_iter()).for_each(|inst| specimen.remove(inst));
    specimen.func.layout.remove_block(block);
    let complaint = specimen.check_without_proof().unwrap_err();
    assert!(complaint.contains("nothing saved"), "{complaint}");
}
