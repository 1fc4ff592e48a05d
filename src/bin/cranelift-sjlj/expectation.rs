//! The `; run:` and `; print:` lines of a file.

use anyhow::{Context, Result, anyhow, bail};
use cranelift_reader::{Comparison, Invocation, RunCommand, parse_run_command};
use cranelift_sjlj::codegen::data_value::DataValue;
use regex::Regex;

use crate::program::Program;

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
    let pattern = Regex::new(r"^[^;]*;[;\s]*((?:run|print)\s*(?::\s*(?:%([\w.]+))?.*)?)$")?;
    let mut expectations = Vec::new();
    for (line, found) in (1..)
        .zip(program.text.lines())
        .filter_map(|(line, text)| Some((line, pattern.captures(text)?)))
    {
        let place = format!("{}:{line}", program.path);
        let function = match found.get(2).map(|name| name.as_str()) {
            Some(name) => program
                .by_name
                .get(name)
                .copied()
                .with_context(|| format!("{place}: there is no function %{name}"))?,
            None => program
                .functions
                .partition_point(|definition| definition.line <= line)
                .saturating_sub(1),
        };
        let definition = &program.functions[function];
        let command = parse_run_command(found[1].trim_end(), &definition.func.signature);
        let (mut invocation, check) =
            match command.map_err(|error| anyhow!("{place}: {}", error.message))? {
                Some(RunCommand::Print(invocation)) => (invocation, None),
                Some(RunCommand::Run(invocation, comparison, values)) => {
                    (invocation, Some((comparison, values)))
                }
                None => bail!("{place}: cannot read this run line"),
            };
        if invocation.args.len() != definition.func.signature.params.len() {
            bail!(
                "{place}: %{} takes {} arguments",
                definition.name,
                definition.func.signature.params.len()
            );
        }
        invocation.func.clone_from(&definition.name);
        expectations.push(Expectation {
            place,
            function,
            invocation,
            check,
        });
    }
    Ok(expectations)
}
