//! Bugs that give an instruction the wrong value: in spills, arguments, the payload and copies.

use cranelift_codegen::ir::{BlockArg, Inst, InstructionData, Opcode, Value, ValueDef};
use cranelift_sjlj_runtime::abi::symbol;

use super::fixtures::{EARLY_EXIT, LOOP, ONE_TAG, TWO_TRIES, assert_caught, in_both_models};
use crate::Model;
use crate::check::tests::specimen::{Options, Specimen};

fn spill_accesses(specimen: &Specimen) -> Vec<Inst> {
    [Opcode::Load, Opcode::Store]
        .map(|opcode| specimen.spills(opcode))
        .concat()
}

/// Swaps two arguments of every edge that has both.
fn swap_arguments(specimen: &mut Specimen, branch: Inst, a: usize, b: usize) {
    let dfg = &mut specimen.func.stencil.dfg;
    for edge in
        dfg.insts[branch].branch_destination_mut(&mut dfg.jump_tables, &mut dfg.exception_tables)
    {
        let mut args: Vec<BlockArg> = edge.args(&dfg.value_lists).collect();
        if args.len() > a.max(b) {
            args.swap(a, b);
            edge.clear(&mut dfg.value_lists);
            edge.extend(args, &mut dfg.value_lists);
        }
    }
}

#[test]
fn two_live_values_in_one_slot() {
    for correct in in_both_models(TWO_TRIES) {
        assert_caught(&correct, "needs the original's v1", |wrong| {
            let [kept, moved] = [1, 2].map(|value| correct.offset(correct.store_of(value)));
            for access in spill_accesses(&correct) {
                if correct.offset(access) == moved {
                    wrong.set_offset(access, kept);
                }
            }
        });
    }
}

/// The second store comes after the load in one round of the loop, and before it in the next.
#[test]
fn a_slot_that_is_reused_while_a_loop_needs_it() {
    let text = "
    function %f(i64) -> i64 {
        sig0 = (i64) -> i64
        fn0 = %work sig0
    block0(v0: i64):
        v1 = call fn0(v0)
        jump block1(v0)
    block1(v2: i64):
        try_call fn0(v2), sig0, block2(ret0), [default: block3(v1)]
    block2(v3: i64):
        v4 = call fn0(v3)
        try_call fn0(v4), sig0, block1(ret0), [default: block3(v4)]
    block3(v5: i64):
        return v5
    }";
    for correct in in_both_models(text) {
        assert_caught(&correct, "needs the original's v1", |wrong| {
            let kept = correct.offset(correct.store_of(1));
            for access in spill_accesses(&correct) {
                wrong.set_offset(access, kept);
            }
        });
    }
}

#[test]
fn spills_that_overlap_in_part() {
    for correct in in_both_models(TWO_TRIES) {
        assert_caught(&correct, "may hold what", |wrong| {
            for access in spill_accesses(&correct) {
                wrong.set_offset(access, correct.offset(access) / 2);
            }
        });
    }
}

#[test]
fn a_missing_spill_store() {
    for correct in [TWO_TRIES, ONE_TAG, LOOP].map(in_both_models).concat() {
        let stores = correct.spills(Opcode::Store);
        assert!(stores.len() >= 2);
        for store in stores {
            assert_caught(&correct, "needs the original's", |wrong| {
                wrong.remove(store)
            });
        }
    }
}

#[test]
fn a_stale_spill_store() {
    for correct in in_both_models(LOOP) {
        let store = correct.store_of(2);
        let with_address = [correct.source(store, 1), store];
        let call = correct.calls("work")[0];
        assert_caught(&correct, "needs the original's v2", |wrong| {
            wrong.move_before(&with_address, correct.func.layout.next_inst(call).unwrap())
        });
        // Right in the first round only.
        assert_caught(&correct, "needs the original's v2", |wrong| {
            wrong.func.dfg.inst_args_mut(store)[0] = Value::from_u32(0);
            wrong.move_before(&with_address, correct.body(0)[0]);
        });
    }
}

#[test]
fn a_wrong_reload() {
    for correct in [TWO_TRIES, LOOP].map(in_both_models).concat() {
        let loads = correct.spills(Opcode::Load);
        assert!(loads.len() >= 2);
        for load in loads {
            assert_caught(&correct, "needs the original's", |wrong| {
                wrong.set_offset(load, if correct.offset(load) == 0 { 8 } else { 0 })
            });
        }
    }
}

#[test]
fn a_wrong_rebuilt_constant() {
    for correct in in_both_models(TWO_TRIES) {
        assert_caught(&correct, "needs the number 77", |wrong| {
            for inst in correct.added(Opcode::Iconst) {
                if let InstructionData::UnaryImm { imm, .. } = &mut wrong.func.dfg.insts[inst]
                    && imm.bits() == 77
                {
                    *imm = 78.into();
                }
            }
        });
    }
}

#[test]
fn swapped_arguments_for_added_parameters() {
    for correct in in_both_models(LOOP) {
        let mut jumps = correct.added(Opcode::Jump);
        jumps.retain(|&jump| correct.func.dfg.inst_values(jump).count() == 3);
        assert!(jumps.len() >= 2);
        for jump in jumps {
            assert_caught(&correct, "needs the original's", |wrong| {
                swap_arguments(wrong, jump, 1, 2)
            });
        }
    }
}

#[test]
fn swapped_handler_arguments() {
    for correct in in_both_models(TWO_TRIES) {
        let mut jumps = correct.added(Opcode::Jump);
        jumps.retain(|&jump| correct.func.dfg.inst_values(jump).count() == 2);
        assert!(jumps.len() >= 3);
        for jump in jumps {
            assert_caught(&correct, "needs", |wrong| swap_arguments(wrong, jump, 0, 1));
        }
    }
}

#[test]
fn swapped_payload_words() {
    let [direct, personality] = in_both_models(TWO_TRIES);
    assert_caught(&direct, "needs exn", |wrong| {
        swap_arguments(wrong, direct.added(Opcode::TryCallIndirect)[0], 0, 1)
    });
    for call in direct.calls(symbol::PASS_ON) {
        assert_caught(&direct, "needs exn0", |wrong| {
            wrong.func.dfg.inst_args_mut(call).swap(1, 2)
        });
    }
    assert_caught(&personality, "needs exn0", |wrong| {
        let [first, second] = wrong.frame.payload();
        wrong.set_offset(wrong.accesses(Opcode::Load, first)[0], second.offset);
    });

    let stub = Specimen::new(EARLY_EXIT, Options::of(Model::Direct));
    assert_caught(&stub, "needs exn", |wrong| {
        for jump in stub.added(Opcode::Jump) {
            swap_arguments(wrong, jump, 0, 1);
        }
    });
}

#[test]
#[cfg(target_arch = "x86_64")]
#[cfg_attr(windows, ignore = "no return is copied there")]
fn a_wrong_copy_of_a_return() {
    use cranelift_codegen::ir::InstBuilder;

    let text = "
    function %f(i64) -> i64 {
        sig0 = (i64) -> i64
        fn0 = %work sig0
    block0(v0: i64):
        try_call fn0(v0), sig0, block2(ret0), [default: block1]
    block1:
        jump block2(v0)
    block2(v3: i64):
        v4 = imul v3, v3
        return v4
    }";
    for correct in in_both_models(text) {
        let product = correct.added(Opcode::Imul)[0];
        let operand = correct.func.dfg.inst_args(product)[0];
        assert_caught(&correct, "no copy of block2", |wrong| {
            wrong.func.replace(product).iadd(operand, operand);
        });
        assert_caught(&correct, "needs the original's v4", |wrong| {
            wrong
                .func
                .dfg
                .inst_args_mut(correct.added(Opcode::Return)[0])[0] = operand;
        });
    }
}

#[test]
fn a_change_to_the_original_code() {
    for correct in in_both_models(LOOP) {
        let difference = correct.find(|inst| correct.opcode(inst) == Opcode::Isub)[0];
        assert_caught(&correct, "needs the original's", |wrong| {
            wrong.func.dfg.inst_args_mut(difference).swap(0, 1)
        });
        assert_caught(&correct, "the original has", |wrong| {
            if let InstructionData::Binary { opcode, .. } = &mut wrong.func.dfg.insts[difference] {
                *opcode = Opcode::Iadd;
            }
        });
    }
}

#[test]
fn a_common_reload_of_the_other_place() {
    let text = include_str!("../../../../tests/files/lower/common-reloads.clif");
    for correct in in_both_models(text) {
        let [first, second] = correct.spills(Opcode::Load)[..] else {
            panic!("only the dispatch loads:\n{}", correct.func)
        };
        assert_caught(&correct, "may hold what", |wrong| {
            wrong.set_offset(first, correct.offset(second))
        });
    }
}

#[test]
fn the_other_word_of_the_payload_on_the_way_to_a_merge_block() {
    let call = |n| {
        let (value, word) = (n - 1, n % 2);
        let table = format!("block{n}(ret0), [default: block1000(v{value}, exn{word})]");
        format!("try_call fn0(v0), sig0, {table}\nblock{n}(v{n}: i64):\n")
    };
    let text = format!(
        "function %f(i64) -> i64 {{
            sig0 = (i64) -> i64
            fn0 = %work sig0
        block0(v0: i64):
            {}return v0
        block1000(v1000: i64, v1001: i64):
            v1002 = isub v1000, v1001
            return v1002
        }}",
        String::from_iter((1..30).map(call))
    );
    let correct = Specimen::new(&text, Options::of(Model::Direct));
    let dfg = &correct.func.dfg;
    // Only the dispatch has two parameters of which the first is stored.
    let payload = |store: Inst| {
        let ValueDef::Param(block, 0) = dfg.value_def(dfg.inst_args(store)[0]) else {
            return None;
        };
        Some((store, *dfg.block_params(block).get(1)?))
    };
    let (store, second) = (correct.spills(Opcode::Store).into_iter())
        .find_map(payload)
        .expect("a pad stores the payload");
    assert_caught(&correct, "needs exn0", |wrong| {
        wrong.func.dfg.inst_args_mut(store)[0] = second
    });
}
