//! The pieces of code that a cleanup has too, and which so must borrow nothing.

use std::mem::offset_of;

use cranelift_sjlj::builder::{Clause, Leaving, ScopeError, Scopes};
use cranelift_sjlj::codegen::ir::types::{I32, I64};
use cranelift_sjlj::codegen::ir::{FuncRef, InstBuilder, MemFlagsData, Value};
use cranelift_sjlj::frontend::{FunctionBuilder, Variable};

use super::interpreter::Memory;
use super::program::{Around, Call, GLUE_DEPTH, Mark, Release, STIR};
use super::slip::{Mistake, Slip};

type Result<T = ()> = std::result::Result<T, ScopeError>;

#[derive(Clone)]
pub struct Emitter {
    pub state: Variable,
    /// The address of the [`Memory`].
    pub memory: Value,
    pub frame: Value,
    pub thrower: FuncRef,
    pub interrupt: FuncRef,
    pub poll: FuncRef,
    pub functions: Vec<FuncRef>,
    pub slip: Slip,
}

fn mix(b: &mut FunctionBuilder, hash: Value, salt: Value) -> Value {
    let hash = b.ins().bxor(hash, salt);
    let hash = b.ins().imul_imm_s(hash, STIR as i64);
    b.ins().rotl_imm_u(hash, 17)
}

impl Emitter {
    pub fn stir(&self, b: &mut FunctionBuilder, salt: Value) -> Value {
        let state = b.use_var(self.state);
        let state = mix(b, state, salt);
        b.def_var(self.state, state);
        self.update(b, offset_of!(Memory, stored), |_, _| state);
        state
    }

    pub fn call(&self, scopes: &mut Scopes, b: &mut FunctionBuilder, call: Call) -> Result {
        let state = b.use_var(self.state);
        match call {
            Call::Thrower { tag, is_indirect } => {
                let args = [b.ins().iconst(I32, i64::from(tag)), state];
                if is_indirect {
                    let address = b.ins().func_addr(I64, self.thrower);
                    let signature = b.func.dfg.ext_funcs[self.thrower].signature;
                    if self.slip.makes(Mistake::PlainCall) {
                        b.ins().call_indirect(signature, address, &args);
                    } else {
                        scopes.call_indirect(b, signature, address, &args)?;
                    }
                } else {
                    self.call_directly(scopes, b, self.thrower, &args)?;
                }
            }
            Call::Poll { tag } => {
                let tag = b.ins().iconst(I32, i64::from(tag));
                b.ins().call(self.interrupt, &[tag, state]);
                self.call_directly(scopes, b, self.poll, &[])?;
            }
            Call::Suspend { tag } => {
                let sent = scopes.suspend(b, self.frame, &[state])?[0];
                let state = self.stir(b, sent);
                let [throws, goes_on] = [(); 2].map(|()| b.create_block());
                let low = b.ins().band_imm_u(sent, 3);
                b.ins().brif(low, goes_on, &[], throws, &[]);
                b.seal_block(throws);
                b.switch_to_block(throws);
                let (tag, inverse) = (b.ins().iconst(I32, i64::from(tag)), b.ins().bnot(state));
                scopes.throw(b, tag, [state, inverse])?;
                b.seal_block(goes_on);
                b.switch_to_block(goes_on);
            }
            Call::Invoke(function) => {
                let results =
                    self.call_directly(scopes, b, self.functions[function], &[state, self.memory])?;
                b.def_var(self.state, results[0]);
            }
        }
        Ok(())
    }

    fn call_directly(
        &self,
        scopes: &mut Scopes,
        b: &mut FunctionBuilder,
        callee: FuncRef,
        args: &[Value],
    ) -> Result<Vec<Value>> {
        if !self.slip.makes(Mistake::PlainCall) {
            return scopes.call(b, callee, args);
        }
        let call = b.ins().call(callee, args);
        Ok(b.inst_results(call).to_vec())
    }

    pub fn release(
        &self,
        scopes: &mut Scopes,
        b: &mut FunctionBuilder,
        release: Release,
        value: Value,
    ) -> Result {
        let value = match release.is_of_variable {
            true => b.use_var(self.state),
            false => value,
        };
        self.record(b, Mark::Release, &[value]);
        let count = |b: &mut FunctionBuilder, count| b.ins().iadd_imm_s(count, 1);
        self.update(b, offset_of!(Memory, releases), count);
        let two = b.ins().iconst(I64, 2);
        self.stir(b, two);
        let Some(call) = release.call else {
            return Ok(());
        };
        let emitter = self.clone();
        let afterwards = move |_: &mut Scopes, b: &mut FunctionBuilder| {
            let three = b.ins().iconst(I64, 3);
            emitter.stir(b, three);
            Ok(())
        };
        match release.around_call {
            Around::Nothing => self.call(scopes, b, call),
            Around::CatchAll => {
                scopes.begin_try(b, &[Clause::CatchAll])?;
                self.call(scopes, b, call)?;
                scopes.begin_catch(b)?;
                scopes.end_try(b)
            }
            Around::Finally => {
                scopes.begin_try(b, &[Clause::Finally])?;
                self.call(scopes, b, call)?;
                scopes.begin_finally(b)?;
                afterwards(scopes, b)?;
                scopes.end_try(b)
            }
            Around::Glue => self.glue(scopes, b, call, GLUE_DEPTH),
            Around::Scope => {
                scopes.begin_scope(b)?;
                scopes.defer(b, afterwards)?;
                self.call(scopes, b, call)?;
                scopes.end_scope(b)
            }
        }
    }

    fn glue(
        &self,
        scopes: &mut Scopes,
        b: &mut FunctionBuilder,
        call: Call,
        depth: usize,
    ) -> Result {
        scopes.begin_scope(b)?;
        if depth > 1 {
            let emitter = self.clone();
            scopes.defer(b, move |scopes, b| emitter.glue(scopes, b, call, depth - 1))?;
        }
        let three = b.ins().iconst(I64, 3);
        self.stir(b, three);
        self.call(scopes, b, call)?;
        scopes.end_scope(b)
    }

    pub fn record_leaving(&self, b: &mut FunctionBuilder, leaving: &Leaving) {
        match leaving {
            Leaving::End(values) => self.record(b, Mark::End, values),
            Leaving::Jump(_, values) => self.record(b, Mark::Jump, values),
            Leaving::Return(values) => self.record(b, Mark::Return, values),
            Leaving::Throw(caught) => {
                let tag = b.ins().uextend(I64, caught.tag);
                // The words of an unwind cannot be foretold.
                let (is_native, zero) = (b.ins().bnot(caught.tag), b.ins().iconst(I64, 0));
                let [first, second] =
                    (caught.payload).map(|it| b.ins().select(is_native, it, zero));
                self.record(b, Mark::Throw, &[tag, first, second]);
            }
            other => panic!("the programs do not leave by {other:?}"),
        }
    }

    fn record(&self, b: &mut FunctionBuilder, mark: Mark, values: &[Value]) {
        let mark = b.ins().iconst(I64, mark as i64 + 1);
        self.update(b, offset_of!(Memory, ledger), |b, ledger| {
            let words = [&mark].into_iter().chain(values);
            words.fold(ledger, |hash, &word| mix(b, hash, word))
        });
    }

    fn update(
        &self,
        b: &mut FunctionBuilder,
        field: usize,
        change: impl FnOnce(&mut FunctionBuilder, Value) -> Value,
    ) {
        let (flags, field) = (MemFlagsData::trusted(), field as i32);
        let old = b.ins().load(I64, flags, self.memory, field);
        let new = change(b, old);
        b.ins().store(flags, new, self.memory, field);
    }
}
