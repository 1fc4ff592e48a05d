//! Code for `try` and `throw`, and for run-time errors.

use std::error::Error as StdError;

use cranelift_sjlj::builder::{Clause, Fault, ScopeError, Scopes};
use cranelift_sjlj::codegen::ir::types::{I32, I64};
use cranelift_sjlj::codegen::ir::{InstBuilder, Value};
use cranelift_sjlj::frontend::FunctionBuilder;

use super::ast::{Catch, Name, Operand, Position, Try, Type};
use super::function::Translator;
use super::helpers::Helpers;
use super::ownership::retain;
use super::runtime::BuiltIn;
use super::{Error, Result};

impl<'s> Translator<'_, 's> {
    pub fn try_statement(&mut self, statement: &Try<'s>) -> Result {
        let mut clauses = Vec::new();
        for catch in &statement.catches {
            clauses.push(match self.globals.tag(catch.class)? {
                // Every class is an `Error`, so there is nothing to ask the matcher.
                tag if tag.as_u32() == BuiltIn::Error as u32 => Clause::CatchNative,
                tag => Clause::Catch(tag),
            });
        }
        clauses.extend(statement.finally.as_ref().map(|_| Clause::Finally));

        self.scopes.begin_try(&mut self.builder, &clauses)?;
        self.body(&statement.body)?;
        for catch in &statement.catches {
            let payload = self.scopes.begin_catch(&mut self.builder)?.payload;
            self.scoped(|this| this.catch(catch, payload))?;
        }
        if let Some(finally) = &statement.finally {
            self.scopes.begin_finally(&mut self.builder)?;
            self.body(finally)?;
        }
        Ok(self.scopes.end_try(&mut self.builder)?)
    }

    fn catch(&mut self, catch: &Catch<'s>, [value, details]: [Value; 2]) -> Result {
        self.own(details, self.helpers.drop_details)?;
        if let Some(name) = catch.value {
            self.bind(name, value, Type::Int);
        }
        if let Some(name) = catch.array {
            let array = self.call(self.helpers.carried_array, &[details], name.at)?[0];
            let variable = self.bind(name, array, Type::Array);
            self.own_variable(variable, Type::Array)?;
        }
        self.caught.push(details);
        self.body(&catch.body)?;
        self.caught.pop();
        Ok(())
    }

    pub fn throw(
        &mut self,
        class: Name,
        value: &Operand<'s>,
        array: Option<&Operand<'s>>,
        at: Position,
    ) -> Result {
        let class = self.globals.tag(class)?.as_u32();
        let value = self.int(value)?;
        let array = array.map(|it| self.typed(it, Type::Array)).transpose()?;
        self.locate(at);
        let (scopes, b) = (&mut self.scopes, &mut self.builder);
        Ok(throw(scopes, b, self.helpers, class, value, array)?)
    }

    /// The exception gets a new reference. The `catch` cannot give up its own, because a `try`
    /// inside it may catch this throw, and it may then throw again.
    pub fn rethrow(&mut self, at: Position) -> Result {
        let outside = || Error::at(at, "there is nothing to rethrow outside a `catch`");
        retain(&mut self.builder, *self.caught.last().ok_or_else(outside)?);
        Ok(self.scopes.rethrow(&mut self.builder)?)
    }
}

/// The cold path for `Checks`, which throws the fault's class with `value`.
pub fn throw_fault(
    scopes: &mut Scopes,
    helpers: Helpers,
    value: Value,
) -> impl FnMut(&mut FunctionBuilder, Fault) -> Result<(), Box<dyn StdError + Send + Sync>> {
    move |b, fault| {
        let class = match fault {
            Fault::OutOfBounds => BuiltIn::IndexOutOfRange,
            Fault::DivisionByZero => BuiltIn::DivisionByZero,
            _ => BuiltIn::Overflow,
        };
        Ok(throw(scopes, b, helpers, class as u32, value, None)?)
    }
}

/// The exception takes over the reference to `array`.
fn throw(
    scopes: &mut Scopes,
    b: &mut FunctionBuilder,
    helpers: Helpers,
    class: u32,
    value: Value,
    array: Option<Value>,
) -> Result<(), ScopeError> {
    let array = array.unwrap_or_else(|| b.ins().iconst(I64, 0));
    let call = b.ins().call(helpers.new_details, &[array]);
    let details = b.inst_results(call)[0];
    let tag = b.ins().iconst(I32, i64::from(class));
    scopes.throw(b, tag, [value, details])
}
