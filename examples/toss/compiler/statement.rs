//! Code for statements, `try` and `throw` among them.

use cranelift_sjlj::builder::{Clause, ScopeError};
use cranelift_sjlj::codegen::ir::condcodes::IntCC;
use cranelift_sjlj::codegen::ir::types::{I32, I64};
use cranelift_sjlj::codegen::ir::{InstBuilder, MemFlagsData, Value};

use super::ast::{Body, Expression, Node, Operand, Position, Printed, Statement, Try, Type};
use super::function::{Loop, Translator};
use super::{Error, Result, tables};

impl<'s> Translator<'_, 's> {
    pub fn body(&mut self, body: &Body<'s>) -> Result {
        let visible = self.variables.len();
        for statement in body {
            self.statement(statement)?;
        }
        self.variables.truncate(visible);
        Ok(())
    }

    fn statement(&mut self, &Node { ref kind, at }: &Node<Statement<'s>>) -> Result {
        self.locate(at);
        match kind {
            Statement::Let(name, value) => {
                let (value, ty) = self.expression(value)?;
                self.bind(*name, value, ty);
            }
            Statement::Assign(place, value) => self.assign(place, value)?,
            Statement::Evaluate(expression) => _ = self.expression(expression)?,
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
                self.repeat(|this| this.int(condition), body, |_| {})?;
            }
            Statement::For(name, [start, end], body) => {
                let (start, end) = (self.int(start)?, self.int(end)?);
                let counter = self.bind(*name, start, Type::Int);
                let condition = |this: &mut Self| {
                    let count = this.builder.use_var(counter);
                    Ok(this.builder.ins().icmp(IntCC::SignedLessThan, count, end))
                };
                self.repeat(condition, body, |this| {
                    let count = this.builder.use_var(counter);
                    let count = this.builder.ins().iadd_imm_s(count, 1);
                    this.builder.def_var(counter, count);
                })?;
                self.variables.pop();
            }
            Statement::Try(statement) => self.try_statement(statement)?,

            // These go through `scopes`, which runs each `finally` that they leave.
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
                let value = self.int(value)?;
                self.scopes.return_(&mut self.builder, &[value])?;
                self.begin_dead_code();
            }
            Statement::Throw(class, value) => {
                let tag = self.globals.tag(*class)?.as_u32();
                let payload = [
                    self.int(value)?,
                    self.call_helper("toss_backtrace", &[], at)?,
                ];
                let tag = self.builder.ins().iconst(I32, i64::from(tag));
                self.scopes.throw(&mut self.builder, tag, payload)?;
                self.begin_dead_code();
            }
            Statement::Rethrow => match self.scopes.rethrow(&mut self.builder) {
                Ok(()) => self.begin_dead_code(),
                Err(error @ ScopeError::NothingCaught) => {
                    return Err(Error::at(at, error.to_string()));
                }
                Err(error) => return Err(error.into()),
            },
        }
        Ok(())
    }

    fn try_statement(
        &mut self,
        Try {
            body,
            catches,
            finally,
        }: &Try<'s>,
    ) -> Result {
        let mut clauses = Vec::new();
        for catch in catches {
            clauses.push(Clause::Catch(self.globals.tag(catch.class)?));
        }
        clauses.extend(finally.as_ref().map(|_| Clause::Finally));

        self.scopes.begin_try(&mut self.builder, &clauses)?;
        self.body(body)?;
        for catch in catches {
            let [value, _backtrace] = self.scopes.begin_catch(&mut self.builder)?.payload;
            let visible = self.variables.len();
            if let Some(name) = catch.value {
                self.bind(name, value, Type::Int);
            }
            self.body(&catch.body)?;
            self.variables.truncate(visible);
        }
        if let Some(finally) = finally {
            self.scopes.begin_finally(&mut self.builder)?;
            self.body(finally)?;
        }
        Ok(self.scopes.end_try(&mut self.builder)?)
    }

    fn repeat(
        &mut self,
        condition: impl FnOnce(&mut Self) -> Result<Value>,
        body: &Body<'s>,
        step: impl FnOnce(&mut Self),
    ) -> Result {
        let [header, next] = [(); 2].map(|()| self.builder.create_block());
        self.builder.ins().jump(header, &[]);
        self.builder.switch_to_block(header);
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
                self.builder.def_var(variable, value);
            }
            Expression::Index(array, index) => {
                let element = self.element(array, index, place.at)?;
                let value = self.int(value)?;
                self.builder
                    .ins()
                    .store(MemFlagsData::trusted(), value, element, 0);
            }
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
        for item in items.iter().chain([&Printed::Text("\n")]) {
            match item {
                Printed::Number(number) => {
                    calls.push(("toss_print_number", vec![self.int(number)?]))
                }
                Printed::Text(text) => {
                    let data = tables::string(self.module, text)?;
                    let data = self.module.declare_data_in_func(data, self.builder.func);
                    let start = self.builder.ins().symbol_value(I64, data);
                    let length = self.number(text.len() as i64);
                    calls.push(("toss_print_text", vec![start, length]));
                }
            }
        }
        for (helper, args) in calls {
            self.call_helper(helper, &args, at)?;
        }
        Ok(())
    }

    /// What follows an exit is still checked and translated, into a block that nothing enters.
    fn begin_dead_code(&mut self) {
        let block = self.builder.create_block();
        self.enter(block);
    }
}
