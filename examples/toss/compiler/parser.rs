//! Tokens to a syntax tree, by recursive descent.

use super::ast::*;
use super::lexer::{Kind, Token, tokenize};
use super::{Error, Result};

// These bound the height of the tree, and so the recursion here and in the code generator.
const MAX_DEPTH: u32 = 200;
const MAX_OPERATORS: u32 = 500;

/// Binary operators, loosest first.
const PRECEDENCE: &[&[(&str, Operator)]] = {
    use Operator::*;
    &[
        &[("||", Or)],
        &[("&&", And)],
        &[("==", Equal), ("!=", NotEqual)],
        &[
            ("<", Less),
            ("<=", LessOrEqual),
            (">", Greater),
            (">=", GreaterOrEqual),
        ],
        &[("^", BitXor)],
        &[("&", BitAnd)],
        &[(">>", ShiftRight)],
        &[("+", Add), ("-", Subtract)],
        &[("*", Multiply), ("/", Divide), ("%", Remainder)],
    ]
};

pub fn parse(source: &str) -> Result<Program<'_>> {
    let mut parser = Parser {
        tokens: tokenize(source)?,
        next: 0,
        depth: 0,
        operators: 0,
        effects: Effects::default(),
        texts: vec!["\n"],
    };
    let (mut classes, mut functions) = (Vec::new(), Vec::new());
    while parser.peek().kind != Kind::End {
        if parser.eat("class") {
            classes.push(parser.class()?);
        } else if parser.eat("fn") {
            functions.push(parser.function()?);
        } else {
            return Err(parser.expected("`fn` or `class`"));
        }
    }
    Ok(Program {
        classes,
        functions,
        texts: parser.texts,
    })
}

struct Parser<'s> {
    tokens: Vec<Token<'s>>,
    next: usize,
    depth: u32,
    /// In the current statement.
    operators: u32,
    /// Of the current function.
    effects: Effects<'s>,
    texts: Vec<&'s str>,
}

impl<'s> Parser<'s> {
    fn class(&mut self) -> Result<Class<'s>> {
        let name = self.name()?;
        self.expect(":")?;
        let parent = self.name()?;
        self.expect(";")?;
        Ok(Class { name, parent })
    }

    fn function(&mut self) -> Result<Function<'s>> {
        let name = self.name()?;
        self.expect("(")?;
        Ok(Function {
            name,
            params: self.list(")", |parser| Ok((parser.name()?, parser.annotation()?)))?,
            result: self.annotation()?,
            body: self.body()?,
            effects: std::mem::take(&mut self.effects),
        })
    }

    fn annotation(&mut self) -> Result<Type> {
        if !self.eat(":") {
            Ok(Type::Int)
        } else if self.eat("generator") {
            Ok(Type::Generator)
        } else {
            self.expect("array").map(|()| Type::Array)
        }
    }

    fn body(&mut self) -> Result<Body<'s>> {
        self.expect("{")?;
        let mut body = Vec::new();
        while !self.eat("}") {
            body.push(self.nested(Self::statement)?);
        }
        Ok(body)
    }

    fn statement(&mut self) -> Result<Node<Statement<'s>>> {
        let at = self.peek().at;
        self.operators = 0;
        let kind = if self.eat("if") {
            let (condition, then) = (self.expression()?, self.body()?);
            let otherwise = match (self.eat("else"), self.peek().text) {
                (true, "if") => vec![self.nested(Self::statement)?],
                (true, _) => self.body()?,
                (false, _) => Vec::new(),
            };
            Statement::If(condition, then, otherwise)
        } else if self.eat("while") {
            Statement::While(self.expression()?, self.body()?)
        } else if self.eat("for") {
            let (name, first) = (self.name()?, self.expression_after("in")?);
            match self.eat("..") {
                true => Statement::For(name, [first, self.expression()?], self.body()?),
                false => Statement::ForEach(name, first, self.body()?),
            }
        } else if self.eat("try") {
            Statement::Try(self.try_statement()?)
        } else {
            self.simple_statement()?
        };
        Ok(Node { kind, at })
    }

    fn simple_statement(&mut self) -> Result<Statement<'s>> {
        if self.eat("print") {
            return Ok(Statement::Print(self.list(";", Self::printed)?));
        }
        let statement = if self.eat("let") {
            Statement::Let(self.name()?, self.expression_after("=")?)
        } else if self.eat("break") {
            Statement::Break
        } else if self.eat("continue") {
            Statement::Continue
        } else if self.eat("return") {
            Statement::Return(self.expression()?)
        } else if self.eat("yield") {
            Statement::Yield(self.expression()?)
        } else if self.eat("throw") {
            match self.peek().text {
                ";" => Statement::Rethrow,
                _ => {
                    let class = self.name()?;
                    let (value, array) = self.one_or_two(Self::expression)?;
                    Statement::Throw(class, value, array)
                }
            }
        } else {
            match (self.expression()?, self.eat("=")) {
                (place, true) => {
                    if let Expression::Variable(name) = place.kind {
                        self.effects.assigned.push(name.text);
                    }
                    Statement::Assign(place, self.expression()?)
                }
                (expression, false) => Statement::Evaluate(expression),
            }
        };
        self.expect(";")?;
        Ok(statement)
    }

    fn try_statement(&mut self) -> Result<Try<'s>> {
        let body = self.body()?;
        let mut catches = Vec::new();
        while self.eat("catch") {
            let class = self.name()?;
            let (value, array) = match self.peek().text {
                "(" => self
                    .one_or_two(Self::name)
                    .map(|(value, array)| (Some(value), array))?,
                _ => (None, None),
            };
            catches.push(Catch {
                class,
                value,
                array,
                body: self.body()?,
            });
        }
        let finally = self.eat("finally").then(|| self.body()).transpose()?;
        if catches.is_empty() && finally.is_none() {
            return Err(self.expected("`catch` or `finally`"));
        }
        Ok(Try {
            body,
            catches,
            finally,
        })
    }

    fn printed(&mut self) -> Result<Printed<'s>> {
        Ok(match self.take(Kind::Text) {
            Some(token) => {
                self.texts.push(token.text.trim_matches('"'));
                Printed::Text(self.texts.len() - 1)
            }
            None => Printed::Number(self.expression()?),
        })
    }

    fn expression(&mut self) -> Result<Operand<'s>> {
        self.nested(|parser| parser.binary(0))
    }

    fn expression_after(&mut self, token: &str) -> Result<Operand<'s>> {
        self.expect(token)?;
        self.expression()
    }

    fn parenthesised(&mut self) -> Result<Operand<'s>> {
        let inner = self.expression_after("(")?;
        self.expect(")")?;
        Ok(inner)
    }

    /// `(value)` or `(value, array)`.
    fn one_or_two<T>(&mut self, item: fn(&mut Self) -> Result<T>) -> Result<(T, Option<T>)> {
        self.expect("(")?;
        let items = (item(self)?, self.eat(",").then(|| item(self)).transpose()?);
        self.expect(")")?;
        Ok(items)
    }

    /// An expression whose operators are all at `loosest` or later in [`PRECEDENCE`].
    fn binary(&mut self, loosest: usize) -> Result<Operand<'s>> {
        let mut left = self.unary()?;
        while let Some((level, operator)) = self.operator().filter(|&(level, _)| level >= loosest) {
            let at = self.peek().at;
            self.next += 1;
            self.operators += 1;
            if self.operators > MAX_OPERATORS {
                return Err(Error::at(at, "this statement is too long"));
            }
            let right = self.nested(|parser| parser.binary(level + 1))?;
            left = node(at, Expression::Binary(operator, left, right));
        }
        Ok(left)
    }

    fn operator(&self) -> Option<(usize, Operator)> {
        PRECEDENCE
            .iter()
            .enumerate()
            .find_map(|(level, operators)| {
                let &(_, operator) = operators
                    .iter()
                    .find(|(text, _)| *text == self.peek().text)?;
                Some((level, operator))
            })
    }

    fn unary(&mut self) -> Result<Operand<'s>> {
        let at = self.peek().at;
        // `-x` is `0 - x`, and `!x` is `0 == x`.
        for (text, operator) in [("-", Operator::Subtract), ("!", Operator::Equal)] {
            if self.eat(text) {
                let zero = node(at, Expression::Number(0));
                return Ok(node(
                    at,
                    Expression::Binary(operator, zero, self.nested(Self::unary)?),
                ));
            }
        }
        let primary = self.primary()?;
        if !self.eat("[") {
            return Ok(primary);
        }
        let index = self.expression()?;
        self.expect("]")?;
        Ok(node(at, Expression::Index(primary, index)))
    }

    fn primary(&mut self) -> Result<Operand<'s>> {
        let Token { kind, text, at } = self.peek();
        let expression = if text == "(" {
            return self.parenthesised();
        } else if self.eat("array") {
            Expression::NewArray(self.parenthesised()?)
        } else if self.eat("len") {
            Expression::Length(self.parenthesised()?)
        } else if self.take(Kind::Number).is_some() {
            let invalid = |_| Error::at(at, format!("`{text}` is not a 64-bit integer"));
            Expression::Number(text.replace('_', "").parse().map_err(invalid)?)
        } else if kind == Kind::Name {
            match (self.name()?, self.eat("(")) {
                (name, true) => {
                    self.effects.makes_calls = true;
                    Expression::Call(name, self.list(")", Self::expression)?)
                }
                (name, false) => Expression::Variable(name),
            }
        } else {
            return Err(self.expected("an expression"));
        };
        Ok(node(at, expression))
    }

    /// Items separated by commas, and the token that closes them.
    fn list<T>(&mut self, close: &str, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(",") {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn nested<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_DEPTH {
            return Err(Error::at(self.peek().at, "this is nested too deeply"));
        }
        self.depth += 1;
        let parsed = rule(self);
        self.depth -= 1;
        parsed
    }

    fn name(&mut self) -> Result<Name<'s>> {
        let Token { text, at, .. } = self
            .take(Kind::Name)
            .ok_or_else(|| self.expected("a name"))?;
        Ok(Name { text, at })
    }

    fn peek(&self) -> Token<'s> {
        self.tokens[self.next]
    }

    fn take(&mut self, kind: Kind) -> Option<Token<'s>> {
        let token = Some(self.peek()).filter(|token| token.kind == kind)?;
        self.next += 1;
        Some(token)
    }

    fn eat(&mut self, text: &str) -> bool {
        self.peek().text == text && self.take(Kind::Fixed).is_some()
    }

    fn expect(&mut self, text: &str) -> Result {
        if self.eat(text) {
            Ok(())
        } else {
            Err(self.expected(&format!("`{text}`")))
        }
    }

    fn expected(&self, what: &str) -> Error {
        let Token { kind, text, at } = self.peek();
        match kind {
            Kind::End => Error::at(at, format!("expected {what}, but the file ends")),
            _ => Error::at(at, format!("expected {what}, found `{text}`")),
        }
    }
}

fn node(at: Position, kind: Expression<'_>) -> Operand<'_> {
    Box::new(Node { kind, at })
}
