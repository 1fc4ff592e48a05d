//! Code for statements.

use cranelift_sjlj::codegen::ir::condcodes::IntCC;
use cranelift_sjlj::codegen::ir::{InstBuilder, MemFlagsData, Value};

use super::ast::{Body, Expression, LINE_END, Node, Operand, Position, Printed, Statement, Type};
use super::function::{Loop, Translator};
use super::ownership::release;
use super::{Error, Result};

impl<'s> Translator<'_, 's> {
    pub fn body(&mut self, body: &Body<'s>) -> Result {
        self.scoped(|this| body.iter().try_for_each(|it| this.statement(it)))
    }

    fn statement(&mut self, &Node { ref kind, at }: &Node<Statement<'s>>) -> Result {
        self.locate(at);
        match kind {
            Statement::Let(name, value) => {
                let (value, ty) = self.expression(value)?;
                let variable = self.bind(*name, value, ty);
                self.own_variable(variable, ty)?;
            }
            Statement::Assign(place, value) => self.assign(place, value)?,
            Statement::Evaluate(expression) => {
                let (value, ty) = self.expression(expression)?;
                if let Some(drop) = self.helpers.drop_for(ty) {
                    release(&mut self.builder, value, drop);
                }
            }
            Statement::Print(items) => self.print(items, at)?,
            Statement::If(condition, then, otherwise) => {
                let condition = self.int(condition)?;
                let after = self.builder.create_block();
                for (block, body) in self.branch(condition).into_iter().zip([then, otherwise]) {
                    self.enter(block);
                    self.body(body)?;
                    self.builder.ins().jump(after, &[]);
                }
                self.enter(after);
            }
            Statement::While(condition, body) => {
                self.repeat(|this| this.int(condition), body, |_| {}, at)?;
            }
            Statement::For(name, [start, end], body) => {
                let (start, end) = (self.int(start)?, self.int(end)?);
                let counter = self.bind(*name, start, Type::Int);
                let condition = |this: &mut Self| {
                    let count = this.builder.use_var(counter);
                    Ok(this.builder.ins().icmp(IntCC::SignedLessThan, count, end))
                };
                let step = |this: &mut Self| {
                    let count = this.builder.use_var(counter);
                    let count = this.builder.ins().iadd_imm_s(count, 1);
                    this.builder.def_var(counter, count);
                };
                self.repeat(condition, body, step, at)?;
                self.variables.pop();
            }
            Statement::ForEach(name, generator, body) => self.scoped(|this| {
                // The body may assign to the variable that it came from.
                let generator = this.typed(generator, Type::Generator)?;
                this.own(generator, this.helpers.drop_generator)?;
                this.repeat(|this| this.next(generator, *name, at), body, |_| {}, at)
            })?,
            Statement::Yield(value) => {
                let value = self.int(value)?;
                self.yield_(value, at)?;
            }
            Statement::Try(statement) => self.try_statement(statement)?,

            // These go through `scopes`, which runs each cleanup and `finally` that they leave.
            Statement::Break | Statement::Continue => {
                let label = match (self.loops.last(), kind) {
                    (None, _) => return Err(Error::at(at, "this is not inside a loop")),
                    (Some(innermost), Statement::Break) => innermost.exit,
                    (Some(innermost), _) => innermost.next,
                };
                self.scopes.jump(&mut self.builder, label, &[])?;
                self.begin_dead_code();
            }
            Statement::Return(value) => {
                let value = self.typed(value, self.result)?;
                self.scopes.return_(&mut self.builder, &[value])?;
                self.begin_dead_code();
            }
            Statement::Throw(class, value, array) => {
                self.throw(*class, value, array.as_ref(), at)?;
                self.begin_dead_code();
            }
            Statement::Rethrow => {
                self.rethrow(at)?;
                self.begin_dead_code();
            }
        }
        Ok(())
    }

    fn repeat(
        &mut self,
        condition: impl FnOnce(&mut Self) -> Result<Value>,
        body: &Body<'s>,
        step: impl FnOnce(&mut Self),
        at: Position,
    ) -> Result {
        let [header, next] = [(); 2].map(|()| self.builder.create_block());
        self.builder.ins().jump(header, &[]);
        self.builder.switch_to_block(header);
        self.poll(at)?;
        let condition = condition(self)?;
        let [first, exit] = self.branch(condition);

        self.enter(first);
        self.loops.push(Loop {
            next: self.scopes.label(next),
            exit: self.scopes.label(exit),
        });
        self.body(body)?;
        self.loops.pop();
        self.builder.ins().jump(next, &[]);

        self.enter(next);
        step(self);
        self.builder.ins().jump(header, &[]);
        self.builder.seal_block(header);
        self.enter(exit);
        Ok(())
    }

    fn assign(&mut self, place: &Operand<'s>, value: &Operand<'s>) -> Result {
        match &place.kind {
            Expression::Variable(name) => {
                let (variable, ty) = self.variable(*name)?;
                let value = self.typed(value, ty)?;
                if let Some(drop) = self.helpers.drop_for(ty) {
                    let old = self.builder.use_var(variable);
                    release(&mut self.builder, old, drop);
                }
                self.builder.def_var(variable, value);
            }
            Expression::Index(array, index) => self.scoped(|this| {
                let element = this.element(array, index, place.at)?;
                let value = this.int(value)?;
                this.builder
                    .ins()
                    .store(MemFlagsData::trusted(), value, element, 0);
                Ok(())
            })?,
            _ => {
                return Err(Error::at(
                    place.at,
                    "only a variable or an element can be assigned",
                ));
            }
        }
        Ok(())
    }

    /// Evaluates every item first, so that an exception leaves no half of a line.
    fn print(&mut self, items: &[Printed<'s>], at: Position) -> Result {
        let mut calls = Vec::new();
        for item in items.iter().chain([&Printed::Text(LINE_END)]) {
            calls.push(match item {
                Printed::Number(number) => (self.helpers.print_number, self.int(number)?),
                Printed::Text(index) => (self.helpers.print_text, self.number(*index as i64)),
            });
        }
        for (helper, argument) in calls {
            self.call(helper, &[argument], at)?;
        }
        Ok(())
    }

    /// What follows an exit is still checked and translated, into a block that nothing enters.
    fn begin_dead_code(&mut self) {
        let block = self.builder.create_block();
        self.enter(block);
    }
}
