//! Just enough of a front end: functions of 64-bit words, written through `Scopes`.

use std::cell::RefCell;

use cranelift_sjlj::builder::{Clause, ScopeError, Scopes};
use cranelift_sjlj::codegen::Context;
use cranelift_sjlj::codegen::ir::types::{I32, I64};
use cranelift_sjlj::codegen::ir::{
    AbiParam, ExceptionTag, FuncRef, Function, InstBuilder, Signature, TrapCode, Value,
};
use cranelift_sjlj::frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_sjlj::jit::JITModule;
use cranelift_sjlj::module::{FuncId, Linkage, Module};
use cranelift_sjlj::runtime::Exception;
use cranelift_sjlj::{Config, Model, SjljModule};

use crate::frames::catch;
use crate::jit::{self, Imports};

pub type Written = Result<(), ScopeError>;

/// A function that is being written.
pub struct Writer<'a> {
    pub b: FunctionBuilder<'a>,
    pub scopes: Scopes,
    pub module: &'a mut dyn Module,
    pub params: Vec<Value>,
}

impl Writer<'_> {
    pub fn int(&mut self, value: u64) -> Value {
        self.b.ins().iconst(I64, value.cast_signed())
    }

    pub fn add(&mut self, value: Value, amount: u64) -> Value {
        let amount = self.int(amount);
        self.b.ins().iadd(value, amount)
    }

    pub fn callee(&mut self, id: FuncId) -> FuncRef {
        self.module.declare_func_in_func(id, self.b.func)
    }

    pub fn call(&mut self, id: FuncId, args: &[Value]) -> Result<Vec<Value>, ScopeError> {
        let callee = self.callee(id);
        self.scopes.call(&mut self.b, callee, args)
    }

    /// Records an event, in a [`jit`] module.
    pub fn note(&mut self, event: Value) -> Written {
        let note = import(self.module, "note", 1, 0);
        self.call(note, &[event]).map(drop)
    }

    pub fn note_int(&mut self, event: u64) -> Written {
        let event = self.int(event);
        self.note(event)
    }

    /// Throws the word `tag`, with the payload `[first, 0]`.
    pub fn throw(&mut self, tag: Value, first: Value) -> Written {
        let (tag, zero) = (self.b.ins().ireduce(I32, tag), self.int(0));
        self.scopes.throw(&mut self.b, tag, [first, zero])
    }

    pub fn return_(&mut self, values: &[Value]) -> Written {
        self.scopes.return_(&mut self.b, values)
    }

    pub fn begin_try(&mut self, clauses: &[Clause]) -> Written {
        self.scopes.begin_try(&mut self.b, clauses)
    }

    /// Gives the payload's first word.
    pub fn begin_catch(&mut self) -> Result<Value, ScopeError> {
        Ok(self.scopes.begin_catch(&mut self.b)?.payload[0])
    }

    pub fn begin_finally(&mut self) -> Written {
        self.scopes.begin_finally(&mut self.b)
    }

    pub fn end_try(&mut self) -> Written {
        self.scopes.end_try(&mut self.b)
    }

    /// Ends a statement that no part runs off the end of.
    pub fn end_last_try(&mut self) -> Written {
        self.end_try()?;
        self.b.ins().trap(TrapCode::unwrap_user(1));
        Ok(())
    }
}

pub fn catching(tag: u32) -> Clause {
    Clause::Catch(ExceptionTag::from_u32(tag))
}

pub fn words(module: &dyn Module, params: usize, results: usize) -> Signature {
    Signature {
        params: vec![AbiParam::new(I64); params],
        returns: vec![AbiParam::new(I64); results],
        ..module.make_signature()
    }
}

pub fn import(module: &mut dyn Module, name: &str, params: usize, results: usize) -> FuncId {
    let signature = words(module, params, results);
    module
        .declare_function(name, Linkage::Import, &signature)
        .unwrap()
}

/// Declares a function and writes its IR.
pub fn write(
    module: &mut dyn Module,
    name: &str,
    signature: Signature,
    body: impl FnOnce(&mut Writer) -> Written,
) -> (FuncId, Function) {
    let id = module
        .declare_function(name, Linkage::Export, &signature)
        .unwrap();
    let (mut function, mut scratch) = (Function::new(), FunctionBuilderContext::new());
    function.signature = signature;
    let mut b = FunctionBuilder::new(&mut function, &mut scratch);
    let entry = b.create_block();
    b.append_block_params_for_function_params(entry);
    b.switch_to_block(entry);
    b.seal_block(entry);
    let mut writer = Writer {
        params: b.block_params(entry).to_vec(),
        scopes: Scopes::new(module, &mut b).unwrap(),
        b,
        module,
    };
    body(&mut writer).unwrap();
    writer.scopes.finish().unwrap();
    writer.b.seal_all_blocks();
    writer.b.finalize(writer.module.target_config());
    (id, function)
}

pub fn install(module: &mut dyn Module, (id, function): (FuncId, Function)) -> FuncId {
    module
        .define_function(id, &mut Context::for_function(function))
        .unwrap();
    id
}

/// Defines a function of `params` words that returns one.
pub fn define(
    module: &mut dyn Module,
    name: &str,
    params: usize,
    body: impl FnOnce(&mut Writer) -> Written,
) -> FuncId {
    let signature = words(module, params, 1);
    let written = write(module, name, signature, body);
    install(module, written)
}

/// Writes `fail(tag) { throw tag(7); }`.
pub fn write_fail(module: &mut dyn Module) -> (FuncId, Function) {
    let signature = words(module, 1, 1);
    write(module, "fail", signature, |f| {
        let seven = f.int(7);
        f.throw(f.params[0], seven)
    })
}

/// Writes `name(x) { try { return callee(x); } catch 1(word) { return word + 100; } }`.
pub fn write_guard(module: &mut dyn Module, name: &str, callee: FuncId) -> (FuncId, Function) {
    let signature = words(module, 1, 1);
    write(module, name, signature, |f| {
        f.begin_try(&[catching(1)])?;
        let results = f.call(callee, &[f.params[0]])?;
        f.return_(&results)?;
        let word = f.begin_catch()?;
        let result = f.add(word, 100);
        f.return_(&[result])?;
        f.end_last_try()
    })
}

thread_local!(static EVENTS: RefCell<Vec<u64>> = const { RefCell::new(Vec::new()) });

pub extern "C" fn note(event: u64) {
    EVENTS.with_borrow_mut(|events| events.push(event));
}

/// What has been noted since the last call.
pub fn events() -> Vec<u64> {
    EVENTS.take()
}

/// A module that has [`note`] besides `imports`.
pub fn jit(model: Model, imports: Imports) -> SjljModule<JITModule> {
    let imports = [imports, &[("note", note as *const u8)]].concat();
    jit::module(Config::default().model(model), &[], &imports)
}

/// Links the module, and gives one of its functions.
///
/// # Safety
///
/// `F` is a function pointer with that function's signature.
pub unsafe fn link<F: Copy>(module: &mut SjljModule<JITModule>, id: FuncId) -> F {
    module.finalize_definitions().unwrap();
    // SAFETY: the caller's contract.
    unsafe { std::mem::transmute_copy(&module.get_finalized_function(id)) }
}

/// Checks a function from [`write_guard`] whose callee is from [`write_fail`].
pub fn check_guard(module: &mut SjljModule<JITModule>, id: FuncId) {
    // SAFETY: this is its signature.
    let guard: extern "C" fn(u64) -> u64 = unsafe { link(module, id) };
    assert_eq!(catch(|| guard(1)), Ok(107));
    assert_eq!(catch(|| guard(2)), Err(Exception::new(2, [7, 0])));
}
