//! Reference counts. An array, a generator and the details of an exception each have one in their first word.
//!
//! | A reference in | Is released |
//! |---|---|
//! | a variable, a temporary, or a `catch` | by a cleanup of its scope |
//! | a result or an exception on its way | by whoever receives it, or when it is displaced |
//! | an argument | by the caller, who only lends it |

use cranelift_sjlj::builder::{Caught, Leaving, Scopes};
use cranelift_sjlj::codegen::ir::condcodes::IntCC;
use cranelift_sjlj::codegen::ir::{FuncRef, InstBuilder, MemFlagsData, Value, types::I64};
use cranelift_sjlj::frontend::{FunctionBuilder, Variable};

use super::Result;
use super::ast::{Expression, Operand, Type};
use super::function::Translator;
use super::helpers::Helpers;

impl<'s> Translator<'_, 's> {
    /// Emits some code in a scope, which ends its variables and releases what it has come to own.
    pub fn scoped<T>(&mut self, emit: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let visible = self.variables.len();
        self.scopes.begin_scope(&mut self.builder)?;
        let result = emit(self)?;
        self.scopes.end_scope(&mut self.builder)?;
        self.variables.truncate(visible);
        Ok(result)
    }

    /// Gives a reference to the innermost scope.
    pub fn own(&mut self, object: Value, drop: FuncRef) -> Result {
        self.scopes.defer(&mut self.builder, move |_, b| {
            release(b, object, drop);
            Ok(())
        })?;
        Ok(())
    }

    /// The same for whichever object `variable` has when control leaves the scope.
    pub fn own_variable(&mut self, variable: Variable, ty: Type) -> Result {
        let Some(drop) = self.helpers.drop_for(ty) else {
            return Ok(());
        };
        self.scopes.defer(&mut self.builder, move |_, b| {
            let object = b.use_var(variable);
            release(b, object, drop);
            Ok(())
        })?;
        Ok(())
    }

    /// A value that lasts to the end of the innermost scope. No expression assigns to a variable,
    /// so a variable's object needs no reference of its own.
    pub fn borrow(&mut self, operand: &Operand<'s>, expected: Type) -> Result<Value> {
        if let Expression::Variable(name) = operand.kind
            && let (variable, ty) = self.variable(name)?
            && ty == expected
        {
            return Ok(self.builder.use_var(variable));
        }
        let temporary = self.typed(operand, expected)?;
        if let Some(drop) = self.helpers.drop_for(expected) {
            self.own(temporary, drop)?;
        }
        Ok(temporary)
    }
}

/// Releases each result and exception that a `finally` replaces with a way out of its own.
pub fn release_displaced(scopes: &mut Scopes, helpers: Helpers, result: Type) {
    scopes.on_displaced(move |_, b, old, _new| {
        match old {
            Leaving::Return(values) if result == Type::Array => {
                release(b, values[0], helpers.drop_array);
            }
            &Leaving::Throw(Caught { tag, payload }) => {
                let is_panic = b.ins().icmp_imm_s(IntCC::Equal, tag, -1);
                if_else(
                    b,
                    is_panic,
                    |b| _ = (b.ins()).call(helpers.drop_panic, &[tag, payload[0], payload[1]]),
                    |b| release(b, payload[1], helpers.drop_details),
                );
            }
            _ => {}
        }
        Ok(())
    });
}

pub fn retain(b: &mut FunctionBuilder, object: Value) {
    let count = b.ins().load(I64, MemFlagsData::trusted(), object, 0);
    let count = b.ins().iadd_imm_s(count, 1);
    b.ins().store(MemFlagsData::trusted(), count, object, 0);
}

/// Gives up a reference. The last one goes to the helper `drop`.
pub fn release(b: &mut FunctionBuilder, object: Value, drop: FuncRef) {
    let count = b.ins().load(I64, MemFlagsData::trusted(), object, 0);
    let others = b.ins().iadd_imm_s(count, -1);
    if_else(
        b,
        others,
        |b| _ = b.ins().store(MemFlagsData::trusted(), others, object, 0),
        |b| _ = b.ins().call(drop, &[object]),
    );
}

fn if_else(
    b: &mut FunctionBuilder,
    condition: Value,
    then: impl Fn(&mut FunctionBuilder),
    otherwise: impl Fn(&mut FunctionBuilder),
) {
    let [yes, no, after] = [(); 3].map(|()| b.create_block());
    b.ins().brif(condition, yes, &[], no, &[]);
    b.seal_block(yes);
    b.switch_to_block(yes);
    then(b);
    b.ins().jump(after, &[]);
    b.seal_block(no);
    b.switch_to_block(no);
    otherwise(b);
    b.ins().jump(after, &[]);
    b.seal_block(after);
    b.switch_to_block(after);
}
