//! Just enough of a front end to write very large functions in a few lines.

use cranelift_sjlj::codegen::cursor::{Cursor, FuncCursor};
use cranelift_sjlj::codegen::ir::condcodes::IntCC;
use cranelift_sjlj::codegen::ir::{
    AbiParam, Block, BlockArg, ExceptionTableData, ExceptionTableItem, ExceptionTag, ExtFuncData,
    ExternalName, FuncRef, Function, InstBuilder, Signature, TrapCode, Type, UserFuncName, Value,
    types::*,
};
use cranelift_sjlj::codegen::isa::CallConv;
use target_lexicon::Triple;

/// A tag, or `None` for `default`; the handler; and its arguments.
pub type Clause = (Option<u32>, Block, Vec<BlockArg>);

pub const EXN0: BlockArg = BlockArg::TryCallExn(0);

fn signature(params: &[Type], results: &[Type]) -> Signature {
    let abi = |types: &[Type]| types.iter().copied().map(AbiParam::new).collect();
    Signature {
        params: abi(params),
        returns: abi(results),
        call_conv: CallConv::triple_default(&Triple::host()),
    }
}

pub struct Builder<'f> {
    pub at: FuncCursor<'f>,
    pub params: Vec<Value>,
}

/// Builds a function from `arity` words to one.
pub fn function(name: &str, arity: usize, body: impl FnOnce(&mut Builder)) -> Function {
    let signature = signature(&vec![I64; arity], &[I64]);
    let mut function = Function::with_name_signature(UserFuncName::testcase(name), signature);
    let mut builder = Builder {
        at: FuncCursor::new(&mut function),
        params: Vec::new(),
    };
    let entry = builder.block(arity);
    builder.params = builder.enter(entry);
    body(&mut builder);
    function
}

/// `step(count, limit)` returns `count + 1`, or at the limit throws `count` as tag and payload.
pub fn step() -> Function {
    function("step", 2, |b| {
        let (count, limit) = (b.params[0], b.params[1]);
        let (fail, succeed) = (b.block(0), b.block(0));
        let at_limit = b.at.ins().icmp(IntCC::Equal, count, limit);
        b.at.ins().brif(at_limit, fail, [], succeed, []);
        b.enter(fail);
        b.throw(count, count, &[]);
        b.enter(succeed);
        let next = b.at.ins().iadd_imm_u(count, 1);
        b.ret(next);
    })
}

impl Builder<'_> {
    pub fn block(&mut self, arity: usize) -> Block {
        let dfg = &mut self.at.func.dfg;
        let block = dfg.make_block();
        for _ in 0..arity {
            dfg.append_block_param(block, I64);
        }
        block
    }

    /// Continues in `block`, and returns its parameters.
    pub fn enter(&mut self, block: Block) -> Vec<Value> {
        self.at.func.layout.append_block(block);
        self.at.goto_bottom(block);
        self.at.func.dfg.block_params(block).to_vec()
    }

    pub fn constant(&mut self, value: u64) -> Value {
        self.at.ins().iconst(I64, value.cast_signed())
    }

    pub fn ret(&mut self, value: Value) {
        self.at.ins().return_(&[value]);
    }

    fn import(&mut self, name: &str, signature: Signature) -> FuncRef {
        let name = ExternalName::testcase(name);
        let function = &mut *self.at.func;
        let known = function
            .dfg
            .ext_funcs
            .iter()
            .find(|(_, data)| data.name == name);
        known.map(|(callee, _)| callee).unwrap_or_else(|| {
            let signature = function.import_signature(signature);
            function.import_function(ExtFuncData {
                name,
                signature,
                colocated: false,
                patchable: false,
            })
        })
    }

    /// Calls a [`function`], and continues with its result.
    pub fn call(&mut self, name: &str, args: &[Value], clauses: &[Clause]) -> Value {
        let callee = self.import(name, signature(&vec![I64; args.len()], &[I64]));
        self.invoke(callee, args, clauses)[0]
    }

    /// Throws the low half of `tag`.
    pub fn throw(&mut self, tag: Value, payload: Value, clauses: &[Clause]) {
        let callee = self.import("sjlj_throw", signature(&[I32, I64, I64], &[]));
        let tag = self.at.ins().ireduce(I32, tag);
        self.invoke(callee, &[tag, payload, payload], clauses);
        self.at.ins().trap(TrapCode::unwrap_user(1));
    }

    /// A `try_call`, or with no clauses a plain call.
    fn invoke(&mut self, callee: FuncRef, args: &[Value], clauses: &[Clause]) -> Vec<Value> {
        if clauses.is_empty() {
            let call = self.at.ins().call(callee, args);
            return self.at.func.dfg.inst_results(call).to_vec();
        }
        let signature = self.at.func.dfg.ext_funcs[callee].signature;
        let arity = self.at.func.dfg.signatures[signature].returns.len();
        let next = self.block(arity);
        let dfg = &mut self.at.func.dfg;
        let normal = dfg.block_call(
            next,
            &Vec::from_iter((0..arity as u32).map(BlockArg::TryCallRet)),
        );
        let items = clauses.iter().map(|(tag, block, args)| {
            let handler = dfg.block_call(*block, args);
            match *tag {
                Some(tag) => ExceptionTableItem::Tag(ExceptionTag::from_u32(tag), handler),
                None => ExceptionTableItem::Default(handler),
            }
        });
        let table = ExceptionTableData::new(signature, normal, items);
        let table = dfg.exception_tables.push(table);
        self.at.ins().try_call(callee, args, table);
        self.enter(next)
    }
}
