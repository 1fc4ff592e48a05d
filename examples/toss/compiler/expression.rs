//! Code for expressions.

use cranelift_sjlj::builder::Sign;
use cranelift_sjlj::codegen::ir::condcodes::IntCC;
use cranelift_sjlj::codegen::ir::{InstBuilder, MemFlagsData, Value, types::I64};

use super::ast::{Expression, Name, Operand, Operator, Position, Type};
use super::exception::throw_fault;
use super::function::Translator;
use super::ownership::retain;
use super::{Error, Result};

// The offsets in an array, as `runtime/array.rs` lays it out.
const LENGTH: i32 = 8;
const ELEMENTS: i64 = 16;

impl<'s> Translator<'_, 's> {
    pub fn int(&mut self, operand: &Operand<'s>) -> Result<Value> {
        self.typed(operand, Type::Int)
    }

    pub fn typed(&mut self, operand: &Operand<'s>, expected: Type) -> Result<Value> {
        match self.expression(operand)? {
            (value, ty) if ty == expected => Ok(value),
            (_, found) => {
                let message = format!("expected {}, found {}", expected.name(), found.name());
                Err(Error::at(operand.at, message))
            }
        }
    }

    /// An object comes with a reference, which must get an owner before anything can throw.
    pub fn expression(&mut self, operand: &Operand<'s>) -> Result<(Value, Type)> {
        let at = operand.at;
        let int = match &operand.kind {
            Expression::Variable(name) => {
                let (variable, ty) = self.variable(*name)?;
                let value = self.builder.use_var(variable);
                if ty != Type::Int {
                    retain(&mut self.builder, value);
                }
                return Ok((value, ty));
            }
            Expression::NewArray(length) => {
                let length = self.int(length)?;
                let array = self.call(self.helpers.new_array, &[length], at)?[0];
                return Ok((array, Type::Array));
            }
            Expression::Call(name, args) => {
                return self.scoped(|this| this.call_function(*name, args));
            }
            Expression::Number(number) => self.number(*number),
            Expression::Length(array) => self.scoped(|this| {
                let array = this.borrow(array, Type::Array)?;
                Ok(this.length(array))
            })?,
            Expression::Index(array, index) => self.scoped(|this| {
                let element = this.element(array, index, at)?;
                Ok((this.builder.ins()).load(I64, MemFlagsData::trusted(), element, 0))
            })?,
            Expression::Binary(operator, left, right) => self.binary(*operator, left, right, at)?,
        };
        Ok((int, Type::Int))
    }

    /// The address of an element, which is valid to the end of the innermost scope.
    pub fn element(
        &mut self,
        array: &Operand<'s>,
        index: &Operand<'s>,
        at: Position,
    ) -> Result<Value> {
        let (array, index) = (self.borrow(array, Type::Array)?, self.int(index)?);
        let length = self.length(array);
        self.locate(at);
        let throw = throw_fault(&mut self.scopes, self.helpers, index);
        (self.checks).in_bounds(&mut self.builder, index, length, throw)?;

        let offset = self.builder.ins().imul_imm_s(index, 8);
        let element = self.builder.ins().iadd(array, offset);
        Ok(self.builder.ins().iadd_imm_s(element, ELEMENTS))
    }

    /// The load is not `readonly`: the memory may be freed and used again while this function runs.
    fn length(&mut self, array: Value) -> Value {
        (self.builder.ins()).load(I64, MemFlagsData::trusted(), array, LENGTH)
    }

    fn call_function(&mut self, name: Name, args: &[Operand<'s>]) -> Result<(Value, Type)> {
        let callee = self.globals.function(name)?;
        let (expected, found) = (callee.params.len(), args.len());
        if expected != found {
            let message = format!("`{}` takes {expected} arguments, not {found}", name.text);
            return Err(Error::at(name.at, message));
        }
        let mut values = Vec::new();
        for (arg, &ty) in args.iter().zip(&callee.params) {
            values.push(self.borrow(arg, ty)?);
        }
        let function = self.import(callee.id);
        Ok((self.call(function, &values, name.at)?[0], callee.result))
    }

    fn binary(
        &mut self,
        operator: Operator,
        left: &Operand<'s>,
        right: &Operand<'s>,
        at: Position,
    ) -> Result<Value> {
        let x = self.int(left)?;
        if let Operator::And | Operator::Or = operator {
            return self.short_circuit(operator, x, right);
        }
        let y = self.int(right)?;
        let ins = self.builder.ins();
        let truth = match operator {
            Operator::Add => return Ok(ins.iadd(x, y)),
            Operator::Subtract => return Ok(ins.isub(x, y)),
            Operator::Multiply => return Ok(ins.imul(x, y)),
            Operator::BitAnd => return Ok(ins.band(x, y)),
            Operator::BitXor => return Ok(ins.bxor(x, y)),
            Operator::ShiftRight => return Ok(ins.sshr(x, y)),
            Operator::Divide | Operator::Remainder => {
                return self.divide(operator, x, y, at);
            }
            Operator::Equal => ins.icmp(IntCC::Equal, x, y),
            Operator::NotEqual => ins.icmp(IntCC::NotEqual, x, y),
            Operator::Less => ins.icmp(IntCC::SignedLessThan, x, y),
            Operator::LessOrEqual => ins.icmp(IntCC::SignedLessThanOrEqual, x, y),
            Operator::Greater => ins.icmp(IntCC::SignedGreaterThan, x, y),
            Operator::GreaterOrEqual => ins.icmp(IntCC::SignedGreaterThanOrEqual, x, y),
            Operator::And | Operator::Or => unreachable!("these short-circuit"),
        };
        Ok(self.builder.ins().uextend(I64, truth))
    }

    fn divide(&mut self, operator: Operator, x: Value, y: Value, at: Position) -> Result<Value> {
        self.locate(at);
        let (b, throw) = (
            &mut self.builder,
            throw_fault(&mut self.scopes, self.helpers, x),
        );
        Ok(match operator {
            Operator::Divide => self.checks.div(b, Sign::Signed, x, y, throw)?,
            _ => self.checks.rem(b, Sign::Signed, x, y, throw)?,
        })
    }

    /// `x && right` or `x || right`.
    fn short_circuit(
        &mut self,
        operator: Operator,
        x: Value,
        right: &Operand<'s>,
    ) -> Result<Value> {
        let [open, after] = [(); 2].map(|()| self.builder.create_block());
        let result = self.builder.append_block_param(after, I64);
        match operator {
            Operator::And => self.builder.ins().brif(x, open, &[], after, &[x.into()]),
            _ => self.builder.ins().brif(x, after, &[x.into()], open, &[]),
        };
        self.enter(open);
        let y = self.int(right)?;
        self.builder.ins().jump(after, &[y.into()]);
        self.enter(after);
        Ok(result)
    }
}
