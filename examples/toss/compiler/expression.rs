//! Code for expressions. The common case of an operation is inline; the runtime gets the rest,
//! and throws.

use cranelift_sjlj::codegen::ir::condcodes::IntCC;
use cranelift_sjlj::codegen::ir::{Block, InstBuilder, MemFlagsData, TrapCode, Value, types::I64};

use super::ast::{Expression, Name, Operand, Operator, Position, Type};
use super::function::Translator;
use super::{Error, Result};

impl<'s> Translator<'_, 's> {
    pub fn int(&mut self, operand: &Operand<'s>) -> Result<Value> {
        self.typed(operand, Type::Int)
    }

    pub fn typed(&mut self, operand: &Operand<'s>, expected: Type) -> Result<Value> {
        match self.expression(operand)? {
            (value, ty) if ty == expected => Ok(value),
            (_, Type::Int) => Err(Error::at(operand.at, "expected an array, found an integer")),
            (_, Type::Array) => Err(Error::at(operand.at, "expected an integer, found an array")),
        }
    }

    pub fn expression(&mut self, operand: &Operand<'s>) -> Result<(Value, Type)> {
        let at = operand.at;
        let int = match &operand.kind {
            Expression::Variable(name) => {
                let (variable, ty) = self.variable(*name)?;
                return Ok((self.builder.use_var(variable), ty));
            }
            Expression::NewArray(length) => {
                let length = self.int(length)?;
                return Ok((
                    self.call_helper("toss_new_array", &[length], at)?,
                    Type::Array,
                ));
            }
            Expression::Number(number) => self.number(*number),
            Expression::Call(name, args) => self.call_function(*name, args)?,
            Expression::Length(array) => {
                let array = self.typed(array, Type::Array)?;
                self.length(array)
            }
            Expression::Index(array, index) => {
                let element = self.element(array, index, at)?;
                self.builder
                    .ins()
                    .load(I64, MemFlagsData::trusted(), element, 0)
            }
            Expression::Binary(operator, left, right) => self.binary(*operator, left, right, at)?,
        };
        Ok((int, Type::Int))
    }

    /// The address of an element.
    pub fn element(
        &mut self,
        array: &Operand<'s>,
        index: &Operand<'s>,
        at: Position,
    ) -> Result<Value> {
        let (array, index) = (self.typed(array, Type::Array)?, self.int(index)?);
        let length = self.length(array);
        let is_inside = self
            .builder
            .ins()
            .icmp(IntCC::UnsignedLessThan, index, length);
        let [inside, outside] = self.branch(is_inside);

        self.enter_cold(outside);
        self.call_helper("toss_bad_index", &[index], at)?;
        self.builder.ins().trap(TrapCode::HEAP_OUT_OF_BOUNDS);

        self.enter(inside);
        let offset = self.builder.ins().imul_imm_s(index, 8);
        Ok(self.builder.ins().iadd(array, offset))
    }

    /// An array points to its elements, and has its length in the word before them.
    fn length(&mut self, array: Value) -> Value {
        self.builder
            .ins()
            .load(I64, MemFlagsData::trusted().with_readonly(), array, -8)
    }

    fn call_function(&mut self, name: Name, args: &[Operand<'s>]) -> Result<Value> {
        let callee = self.globals.function(name)?;
        let (expected, found) = (callee.params.len(), args.len());
        if expected != found {
            let message = format!("`{}` takes {expected} arguments, not {found}", name.text);
            return Err(Error::at(name.at, message));
        }
        let values = args
            .iter()
            .zip(&callee.params)
            .map(|(arg, &ty)| self.typed(arg, ty));
        let values = values.collect::<Result<Vec<_>>>()?;
        self.call(callee.id, &values, name.at)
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
            let [yes, no] = self.branch(x);
            let (decided, open) = if operator == Operator::Or {
                (yes, no)
            } else {
                (no, yes)
            };
            return self.join((decided, |_| Ok(x)), (open, |this| this.int(right)));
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
                return self.divide(operator, x, y, right, at);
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

    /// A positive divisor can neither be zero nor overflow.
    fn divide(
        &mut self,
        operator: Operator,
        x: Value,
        y: Value,
        divisor: &Operand<'s>,
        at: Position,
    ) -> Result<Value> {
        let inline = |this: &mut Self| match operator {
            Operator::Divide => Ok(this.builder.ins().sdiv(x, y)),
            _ => Ok(this.builder.ins().srem(x, y)),
        };
        if let Expression::Number(1..) = divisor.kind {
            return inline(self);
        }
        let is_positive = self
            .builder
            .ins()
            .icmp_imm_s(IntCC::SignedGreaterThan, y, 0);
        let [fast, slow] = self.branch(is_positive);
        self.builder.set_cold_block(slow);
        let helper = if operator == Operator::Divide {
            "toss_divide"
        } else {
            "toss_remainder"
        };
        self.join(
            (fast, inline),
            (slow, |this| this.call_helper(helper, &[x, y], at)),
        )
    }

    /// Computes a value in each of two blocks, and continues with that of the one that ran.
    fn join(
        &mut self,
        first: (Block, impl FnOnce(&mut Self) -> Result<Value>),
        second: (Block, impl FnOnce(&mut Self) -> Result<Value>),
    ) -> Result<Value> {
        let after = self.builder.create_block();
        let result = self.builder.append_block_param(after, I64);
        self.enter(first.0);
        let value = first.1(self)?;
        self.builder.ins().jump(after, &[value.into()]);
        self.enter(second.0);
        let value = second.1(self)?;
        self.builder.ins().jump(after, &[value.into()]);
        self.enter(after);
        Ok(result)
    }

    fn enter_cold(&mut self, block: Block) {
        self.builder.set_cold_block(block);
        self.enter(block);
    }
}
