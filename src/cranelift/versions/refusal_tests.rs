//! What only a later Cranelift can ask for, and is refused. It is a module of `tests/api`.
#![cfg(cranelift_since = "0.139")]

use cranelift_sjlj::codegen::ir::{FuncRef, GlobalValue, StackLimit};
use cranelift_sjlj::{Compiler, Config};

use super::{host, parse};

#[test]
fn a_stack_limit_with_a_handler_is_refused() {
    let mut func = parse(
        "function %f(i64 vmctx) tail {
            gv0 = vmctx
            fn0 = colocated %overflowed(i64 vmctx) tail
        block0(v0: i64):
            return
        }",
    );
    func.stack_limit = StackLimit::Call {
        limit: GlobalValue::from_u32(0),
        func: FuncRef::from_u32(0),
    };
    let compiler = Compiler::new(&*host(&[]), Config::default()).unwrap();
    let error = compiler.describe(&func).err().unwrap().to_string();
    assert!(error.contains("`stack_limit` has a handler"), "{error}");
}

#[test]
fn a_separate_constant_pool_is_refused() {
    let isa = host(&[("separate_constant_pool", "true")]);
    let error = Compiler::new(&*isa, Config::default()).err().unwrap();
    assert!(error.to_string().contains("`separate_constant_pool` off"));
}
