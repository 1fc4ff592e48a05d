//! Mistakes in joining blocks, each made by hand.

use cranelift_codegen::ir::{Block, Function, Value};

use crate::check::Order;
use crate::inspect::insts;

fn checked(arguments: [u32; 2], moved: &[usize]) -> Result<(), String> {
    let text = "function %f(i64, i64) -> i64 {
        block0(v0: i64, v1: i64):
            jump block1(v1, v0)
        block1(v2: i64, v3: i64):
            store v2, v3
            store v3, v2
            return v2
        }";
    let mut func: Function = cranelift_reader::parse_functions(text).unwrap().remove(0);
    let (order, all) = (Order::of(&func), Vec::from_iter(insts(&func)));
    let [first, second] = [0, 1].map(Block::from_u32);
    all.iter().for_each(|&inst| func.layout.remove_inst(inst));
    for &index in moved {
        func.layout.append_inst(all[index], first);
    }
    func.layout.remove_block(second);
    func.dfg.detach_block_params(second);
    for (param, argument) in (2..).zip(arguments) {
        (func.dfg).change_to_alias(Value::from_u32(param), Value::from_u32(argument));
    }
    order.is_kept_in(&func).map_err(|fault| fault.reason)
}

#[test]
fn only_the_right_join_passes() {
    assert_eq!(checked([1, 0], &[1, 2, 3]), Ok(()));
    for (arguments, moved, reason) in [
        ([0, 1], &[1, 2, 3][..], "other arguments"),
        ([1, 0], &[2, 1, 3], "moved it"),
        ([1, 0], &[1, 3], "moved it"),
        ([1, 0], &[1, 2], "lost it"),
    ] {
        let error = checked(arguments, moved).unwrap_err();
        assert!(error.contains(reason), "{error}");
    }
}
