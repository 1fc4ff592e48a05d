//! Bugs planted in real lowered code. Only the proof may notice them: the structural check and
//! Cranelift's verifier must pass, and nothing runs.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::CondCode;
use cranelift_codegen::ir::{BlockArg, Inst, InstructionData, Opcode, Value};
use cranelift_sjlj_runtime::abi::{PersonalityContext, RESERVED_TAG, TagEntry, symbol};
use cranelift_sjlj_runtime::lsda::Lsda;

use super::specimen::{MODELS, Options, Specimen};
use crate::{ChainLocation, Model};

/// Two pads with a plain call between them. `v1` and `v2` are live into the first at once.
const TWO_TRIES: &str = "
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
const ONE_TAG: &str = "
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
const LOOP: &str = "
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
const EARLY_EXIT: &str = "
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
fn with_table(items: &str) -> String {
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

const CONTEXTS: &str = "context v0, tag3: block1, context v1, tag4: block2, tag8: block3";

#[track_caller]
fn assert_caught(correct: &Specimen, reason: &str, plant: impl FnOnce(&mut Specimen)) {
    correct.prove().expect("it is right without the bug");
    let mut wrong = correct.clone();
    plant(&mut wrong);
    assert_eq!(wrong.check_without_proof(), Ok(()), "{}", wrong.func);
    match wrong.prove() {
        Ok(_) => panic!("the proof accepted:\n{}", wrong.func),
        Err(found) => assert!(found.contains(reason), "{found}\n{}", wrong.func),
    }
}

fn in_both_models(text: &str) -> [Specimen; 2] {
    MODELS.map(|model| Specimen::new(text, Options::of(model)))
}

fn call_site_stores(specimen: &Specimen) -> Vec<Inst> {
    specimen.accesses(Opcode::Store, specimen.frame.call_site())
}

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
        let stores =
            (correct.frame.jump_buffer()).map(|cell| correct.accesses(Opcode::Store, cell)[0]);
        let reasons = ["frame pointer", "has not been filled", "stack pointer"];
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

/// With this many pads the dispatch stores the payload, and the pads load it.
#[test]
fn a_payload_that_is_not_kept_in_the_context() {
    let call = |n| format!("try_call fn0(), sig0, block{n}, [tag{n}: block999(exn1)]\nblock{n}:\n");
    let text = format!(
        "function %f(i64) -> i64 {{
            sig0 = ()
            fn0 = %work sig0
        block0(v0: i64):
            {} return v0
        block999(v1: i64):
            return v1
        }}",
        String::from_iter((1..300).map(call))
    );
    let correct = Specimen::new(&text, Options::of(Model::Direct));
    for word in [0, 1] {
        let cell = correct.frame.word(correct.frame.size() as usize + 8 * word);
        assert_caught(&correct, &format!("needs exn{word}"), |wrong| {
            wrong.remove(wrong.accesses(Opcode::Store, cell)[0])
        });
    }
}

#[test]
fn two_live_values_in_one_slot() {
    for correct in in_both_models(TWO_TRIES) {
        assert_caught(&correct, "needs the original's v1", |wrong| {
            let [kept, moved] = [1, 2].map(|value| correct.offset(correct.store_of(value)));
            for access in [Opcode::Load, Opcode::Store]
                .map(|op| correct.spills(op))
                .concat()
            {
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
            for access in [Opcode::Load, Opcode::Store]
                .map(|op| correct.spills(op))
                .concat()
            {
                wrong.set_offset(access, kept);
            }
        });
    }
}

#[test]
fn spills_that_overlap_in_part() {
    for correct in in_both_models(TWO_TRIES) {
        assert_caught(&correct, "may hold what", |wrong| {
            for access in [Opcode::Load, Opcode::Store]
                .map(|op| correct.spills(op))
                .concat()
            {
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
    for call in direct.calls("sjlj_v1_pass_on") {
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

fn with_each_kind_of_matching(model: Model) -> [Options; 3] {
    let plain = Options::of(model);
    [
        plain.clone().with_matcher(),
        plain.clone().with_spared_matcher(),
        plain,
    ]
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
fn a_wrong_entry_for_the_reserved_tag() {
    let options = Options::of(Model::Personality).with_matcher();
    let correct = Specimen::new(&with_table("tag60: block1"), options);
    let lsda = Lsda::parse(&correct.tables[..]).unwrap();
    let changes: [fn(&mut TagEntry); 2] =
        [|entry| entry.tag -= 1, |entry| entry.ask_matcher = true];
    for change in changes {
        let mut entry = TagEntry::decode(lsda.type_entry(1).unwrap()).unwrap();
        change(&mut entry);
        assert_caught(&correct, "does not list", |wrong| {
            wrong.tables[lsda.type_offset(1).unwrap()..][..8]
                .copy_from_slice(&entry.encode().to_le_bytes())
        });
    }
}

#[test]
fn a_matcher_that_is_spared_or_not_against_the_configuration() {
    let text = with_table("tag3: block1, tag8: block2");
    for (model, reasons) in [
        (Model::Direct, ["known to be native", "not known"]),
        (Model::Personality, ["needs the matcher"; 2]),
    ] {
        let [asked, spared, _] = with_each_kind_of_matching(model).map(|o| Specimen::new(&text, o));
        assert_caught(&spared, reasons[0], |wrong| wrong.func = asked.func.clone());
        assert_caught(&asked, reasons[1], |wrong| wrong.func = spared.func.clone());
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

#[test]
fn a_wrong_type_entry() {
    let options = Options::of(Model::Personality).with_matcher();
    let correct = Specimen::new(&with_table(CONTEXTS), options);
    let lsda = Lsda::parse(&correct.tables[..]).unwrap();
    let changes: [(fn(&mut TagEntry), _); 4] = [
        (|entry| entry.tag += 1, "does not list"),
        (|entry| entry.ask_matcher = false, "does not list"),
        (|entry| entry.context_offset = 0, "does not list"),
        (|entry| entry.context_offset ^= 8, "needs the original's v"),
    ];
    for id in 1..=4 {
        for (change, reason) in changes {
            let mut entry = TagEntry::decode(lsda.type_entry(id).unwrap()).unwrap();
            change(&mut entry);
            assert_caught(&correct, reason, |wrong| {
                wrong.tables[lsda.type_offset(id).unwrap()..][..8]
                    .copy_from_slice(&entry.encode().to_le_bytes())
            });
        }
    }
}

/// Rows, actions and types: only the call sites' encoding byte and the padding mean nothing.
#[test]
fn a_wrong_byte_anywhere_in_the_tables() {
    let correct = Specimen::new(TWO_TRIES, Options::of(Model::Personality));
    let (header, rows, actions) = (5, 2 * 2, 3 * 2);
    let types = Lsda::parse(&correct.tables[..]).unwrap().type_offset(3);
    let tags = (types.unwrap()..correct.tables.len()).step_by(8);
    for byte in [0, 1, 2, 4]
        .into_iter()
        .chain(header..header + rows + actions)
        .chain(tags)
    {
        assert_caught(&correct, "", |wrong| wrong.tables[byte] ^= 1);
    }
}

#[test]
fn mistakes_with_a_personality_routine_of_the_users() {
    let mut options = Options::of(Model::Personality);
    options.personality = Some("routine");
    let correct = Specimen::new(&with_table("tag7: block1, default: block2"), options);
    assert_caught(&correct, "does not list", |wrong| {
        wrong.type_infos[0].1 = "eight".into()
    });
    assert_caught(&correct, "does not list", |wrong| {
        wrong.type_infos[0].0 -= 8
    });
    assert_caught(&correct, "never unpacked", |wrong| {
        wrong.remove(wrong.calls(symbol::LAND)[0])
    });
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

#[test]
fn a_common_reload_of_the_other_place() {
    let text = include_str!("../../../tests/files/lower/common-reloads.clif");
    for correct in in_both_models(text) {
        let [first, second] = correct.spills(Opcode::Load)[..] else {
            panic!("only the dispatch loads:\n{}", correct.func)
        };
        assert_caught(&correct, "may hold what", |wrong| {
            wrong.set_offset(first, correct.offset(second))
        });
    }
}

/// With this many pads the payload waits in the context, and so passes through two cells.
#[test]
fn the_other_word_of_the_payload_in_a_funnel() {
    let call = |n| {
        let table = format!("block{n}(ret0), [default: block1000(v{}, exn0)]", n - 1);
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
        String::from_iter((1..300).map(call))
    );
    let correct = Specimen::new(&text, Options::of(Model::Direct));
    let stores = correct.spills(Opcode::Store);
    let sources = stores.iter().filter_map(|&store| {
        let dfg = &correct.func.dfg;
        dfg.value_def(dfg.inst_args(store)[0]).inst()
    });
    let spill_loads = correct.spills(Opcode::Load);
    let load = sources
        .filter(|&inst| correct.opcode(inst) == Opcode::Load)
        .find(|load| !spill_loads.contains(load))
        .expect("a pad copies the payload");
    assert_caught(&correct, "needs exn0", |wrong| {
        wrong.set_offset(load, correct.offset(load) + 8)
    });
}
