//! Two calls with one exception table, which the text format cannot express.

use cranelift_sjlj::Model;
use cranelift_sjlj::codegen::ir::{Block, ExceptionTable, InstructionData};

use super::*;

/// Calls `first` if its argument is not 0 and `second` otherwise, with `args`. Returns 1 if the
/// call returns, and 2 if it throws.
fn sharing([first, second]: [&str; 2], signature: &str, args: &str) -> Function {
    let mut func = parse(&format!(
        "function %shares(i64) -> i64 {{
            sig0 = {signature}
            fn0 = %{first} sig0
            fn1 = %{second} sig0
        block0(v0: i64):
            v1 = iconst.i64 1
            v2 = iconst.i64 2
            v3 = iconst.i32 7
            brif v0, block1, block2
        block1:
            try_call fn0({args}), sig0, block3(v1), [tag7: block3(v2)]
        block2:
            try_call fn1({args}), sig0, block3(v1), [tag7: block3(v2)]
        block3(v4: i64):
            return v4
        }}"
    ));
    let call = func.layout.last_inst(Block::from_u32(2)).unwrap();
    let InstructionData::TryCall { exception, .. } = &mut func.dfg.insts[call] else {
        panic!("the block ends in a try_call");
    };
    *exception = ExceptionTable::from_u32(0);
    func
}

/// `func` may call `quiet`, which has this text, and which nothing is known about.
fn expect(quiet: &str, func: &Function, results: [i64; 2]) {
    for model in [Model::Direct, Model::Personality] {
        let mut module = jit_with(&[], Config::default().model(model));
        declare(&mut module, &parse(quiet), Linkage::Export);
        let id = declare(&mut module, func, Linkage::Export);
        let mut ctx = Context::for_function(func.clone());
        module.define_function(id, &mut ctx).unwrap();
        define(&mut module, quiet).unwrap();
        let found = [1, 0].map(|argument| run(&mut module, id, argument));
        assert_eq!(found, results.map(Ok), "{model:?}");
    }
}

#[test]
fn a_poll_leaves_the_table_to_its_other_call() {
    let quiet = "function %quiet() {\nblock0:\nreturn\n}";
    for other in ["sjlj_poll", "quiet"] {
        expect(quiet, &sharing(["sjlj_poll", other], "()", ""), [1, 1]);
    }
}

#[test]
fn a_throw_leaves_the_table_to_its_other_call() {
    let signature = "(i32, i64, i64) tail";
    let quiet =
        format!("function %quiet{signature} {{\nblock0(v0: i32, v1: i64, v2: i64):\nreturn\n}}");
    for throw in ["sjlj_throw", "sjlj_rethrow"] {
        let func = sharing([throw, "quiet"], signature, "v3, v0, v0");
        expect(&quiet, &func, [2, 1]);
    }
}

#[test]
fn ordinary_calls_may_share_a_table() {
    let quiet = "function %quiet() {\nblock0:\nreturn\n}";
    expect(quiet, &sharing(["quiet"; 2], "()", ""), [1, 1]);
}
