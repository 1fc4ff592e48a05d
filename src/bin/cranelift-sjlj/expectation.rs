//! The `; run:` and `; print:` lines of a file.

use anyhow::{Context, Result, anyhow, bail};
use cranelift_reader::{Comparison, Invocation, RunCommand, parse_run_command};
use cranelift_sjlj::codegen::data_value::DataValue;

use crate::comment::Comment;
use crate::program::Program;
use crate::{buffer, panics, source};

pub struct Expectation {
    /// `file:line`.
    pub place: String,
    /// The position of the function in the program.
    pub function: usize,
    pub invocation: Invocation,
    /// Whether the results must equal these values or must not; `None` to print them.
    pub check: Option<(Comparison, Vec<DataValue>)>,
}

/// A line that names no function is about the function above it.
pub fn expectations(program: &Program) -> Result<Vec<Expectation>> {
    let mut expectations = Vec::new();
    for (number, line) in (1..).zip(program.text.lines()) {
        let place = || format!("{}:{number}", program.path);
        let (text, name) = match Comment::of(line) {
            Some(Comment::Command { text, function }) => (text, function),
            Some(Comment::NearMiss(reason)) => {
                bail!("{}: this comment is nearly a run line: {reason}", place())
            }
            Some(Comment::Prose) | None => continue,
        };
        let function = match name {
            Some(name) => program
                .by_name
                .get(name)
                .copied()
                .with_context(|| format!("{}: there is no function %{name}", place()))?,
            None => program
                .functions
                .partition_point(|definition| definition.line <= number)
                .saturating_sub(1),
        };
        expectations.push(Expectation::parse(text, place(), program, function)?);
    }
    Ok(expectations)
}

impl Expectation {
    fn parse(text: &str, place: String, program: &Program, function: usize) -> Result<Self> {
        let definition = &program.functions[function];
        let (name, signature) = (&definition.name, &definition.func.signature);
        let values = signature.params.iter().chain(&signature.returns);
        let mut types = values.map(|value| value.value_type);
        if let Some(ty) = types.find(|&ty| !buffer::holds(ty)) {
            bail!("{place}: a run line cannot call %{name}, whose signature has the type {ty}");
        }

        let command = panics::contain(|| parse_run_command(text, signature))
            .map_err(|panic| panic.in_reader(&place))?
            .map_err(|error| anyhow!("{place}: {}{}", error.message, source::hint(text)))?;
        let (mut invocation, check) = match command {
            Some(RunCommand::Print(invocation)) => (invocation, None),
            // The result must not be zero. The reader's zero is an `i8`, whatever the result is.
            Some(RunCommand::Run(invocation, comparison, _)) if text == "run" => {
                let zero = DataValue::from_integer(0, signature.returns[0].value_type)?;
                (invocation, Some((comparison, vec![zero])))
            }
            Some(RunCommand::Run(invocation, comparison, values)) => {
                (invocation, Some((comparison, values)))
            }
            None => bail!("{place}: cannot read this run line"),
        };
        let arity = signature.params.len();
        if invocation.args.len() != arity {
            bail!("{place}: %{name} takes {arity} arguments");
        }
        invocation.func.clone_from(name);
        Ok(Self {
            place,
            function,
            invocation,
            check,
        })
    }
}
