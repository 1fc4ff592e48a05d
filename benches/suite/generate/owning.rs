//! A program of a reference-counted language, as its front end would build it with and without `Scopes`.

use anyhow::Result;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{
    AbiParam, Block, FuncRef, Function, InstBuilder, MemFlagsData, Signature, Value,
};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_module::{FuncId, Linkage, Module};
use cranelift_sjlj::builder::Scopes;

/// A function makes from one to this many objects. After each it computes, and calls one or two earlier functions.
pub const MOST_OWNED: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Errors {
    /// There are none, and releases are emitted by hand.
    None,
    /// A flag in memory is tested after each call, and leads into a shared ladder of releases.
    Flag,
    Scopes,
}

pub struct Owning {
    /// `make` and `free`.
    pub helpers: [FuncId; 2],
    pub functions: Vec<FuncId>,
}

impl Owning {
    pub fn declare(module: &mut dyn Module, count: usize) -> Result<Self> {
        let signature = signature(module);
        let mut declare = |name: &str, linkage| module.declare_function(name, linkage, &signature);
        Ok(Self {
            helpers: [
                declare("make", Linkage::Import)?,
                declare("free", Linkage::Import)?,
            ],
            functions: (0..count)
                .map(|index| declare(&format!("f{index}"), Linkage::Export))
                .collect::<Result<_, _>>()?,
        })
    }

    pub fn build(
        &self,
        module: &mut dyn Module,
        (index, errors): (usize, Errors),
        func: &mut Function,
        scratch: &mut FunctionBuilderContext,
    ) -> Result<()> {
        func.signature = signature(module);
        let earlier = |index: Option<usize>| index.map_or(self.helpers[0], |it| self.functions[it]);
        let before = index.checked_sub(1);
        let [make, free, near, far] = [
            self.helpers[0],
            self.helpers[1],
            earlier(before),
            earlier(before.map(|it| it / 2)),
        ]
        .map(|id| module.declare_func_in_func(id, func));
        let mut b = FunctionBuilder::new(func, scratch);
        let entry = b.create_block();
        b.append_block_params_for_function_params(entry);
        enter(&mut b, entry);
        let scopes = (errors == Errors::Scopes).then(|| Scopes::new(module, &mut b));
        let mut body = Body {
            machine: b.block_params(entry)[0],
            scopes: scopes.transpose()?,
            b,
            errors,
            free,
            owned: Vec::new(),
            failures: Vec::new(),
        };
        if let Some(scopes) = &mut body.scopes {
            scopes.begin_scope(&mut body.b)?;
        }
        let mut sum = body.b.block_params(entry)[1];
        // Functions that were all alike would flatter whichever compiler fits the branch predictor.
        let mut rng = fastrand::Rng::with_seed(index as u64);
        for _ in 0..rng.usize(1..=MOST_OWNED) {
            let object = body.call(make, sum)?;
            body.own(object)?;
            for &callee in &[near, far][rng.usize(..2)..] {
                let mut argument = sum;
                for _ in 0..rng.u8(1..4) {
                    let field = (body.b.ins()).load(
                        I64,
                        MemFlagsData::trusted(),
                        object,
                        8 * rng.i32(1..6),
                    );
                    argument = match rng.u8(..3) {
                        0 => body.b.ins().iadd(argument, field),
                        1 => body.b.ins().imul(argument, field),
                        _ => body.b.ins().smax(argument, field),
                    };
                }
                let result = body.call(callee, argument)?;
                sum = body.b.ins().iadd(sum, result);
            }
        }
        body.return_(sum)?.finalize(module.target_config());
        Ok(())
    }
}

/// Every function takes the virtual machine, which has the flag, and a word.
fn signature(module: &dyn Module) -> Signature {
    Signature {
        params: vec![AbiParam::new(I64); 2],
        returns: vec![AbiParam::new(I64)],
        ..module.make_signature()
    }
}

struct Body<'a> {
    b: FunctionBuilder<'a>,
    scopes: Option<Scopes>,
    errors: Errors,
    machine: Value,
    free: FuncRef,
    owned: Vec<Value>,
    /// For each number of owned values, where a failure goes.
    failures: Vec<Block>,
}

impl<'a> Body<'a> {
    fn call(&mut self, callee: FuncRef, argument: Value) -> Result<Value> {
        let (b, args) = (&mut self.b, [self.machine, argument]);
        if let Some(scopes) = &mut self.scopes {
            return Ok(scopes.call(b, callee, &args)?[0]);
        }
        let call = b.ins().call(callee, &args);
        if self.errors == Errors::Flag {
            self.failures
                .resize_with(self.owned.len() + 1, || b.create_block());
            let flag = b.ins().load(I32, MemFlagsData::trusted(), self.machine, 0);
            let next = b.create_block();
            b.ins()
                .brif(flag, self.failures[self.owned.len()], &[], next, &[]);
            enter(b, next);
        }
        Ok(b.inst_results(call)[0])
    }

    fn own(&mut self, object: Value) -> Result<()> {
        let (free, machine) = (self.free, self.machine);
        self.owned.push(object);
        if let Some(scopes) = &mut self.scopes {
            scopes.defer(&mut self.b, move |_, b| {
                release(b, free, [machine, object]);
                Ok(())
            })?;
        }
        Ok(())
    }

    fn return_(mut self, result: Value) -> Result<FunctionBuilder<'a>> {
        let b = &mut self.b;
        if let Some(mut scopes) = self.scopes {
            scopes.return_(b, &[result])?;
            scopes.end_scope(b)?;
            scopes.finish()?;
            return Ok(self.b);
        }
        (self.owned.iter().rev()).for_each(|&object| release(b, self.free, [self.machine, object]));
        b.ins().return_(&[result]);
        while let Some(block) = self.failures.pop() {
            b.set_cold_block(block);
            enter(b, block);
            match self.failures.last() {
                Some(&next) => {
                    release(
                        b,
                        self.free,
                        [self.machine, self.owned[self.failures.len() - 1]],
                    );
                    b.ins().jump(next, &[])
                }
                None => b.ins().return_(&[self.machine]),
            };
        }
        Ok(self.b)
    }
}

fn enter(b: &mut FunctionBuilder, block: Block) {
    b.seal_block(block);
    b.switch_to_block(block);
}

fn release(b: &mut FunctionBuilder, free: FuncRef, args @ [_, object]: [Value; 2]) {
    let [last, next] = [(); 2].map(|()| b.create_block());
    let count = b.ins().load(I64, MemFlagsData::trusted(), object, 0);
    let count = b.ins().iadd_imm_s(count, -1);
    b.ins().store(MemFlagsData::trusted(), count, object, 0);
    b.ins().brif(count, next, &[], last, &[]);
    enter(b, last);
    b.ins().call(free, &args);
    b.ins().jump(next, &[]);
    enter(b, next);
}
