//! The text of a CLIF file, and what Cranelift's reader makes of it.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use cranelift_reader::{ParseOptions, TestFile, parse_test};
use cranelift_sjlj::codegen::isa::CallConv;

use crate::panics;

/// Lines end in `\n`. Bytes that are not UTF-8 become U+FFFD, which only a comment can hold.
pub fn read(path: &Path) -> Result<String> {
    let name = path.display();
    // Windows would say that access is denied.
    if path.is_dir() {
        bail!("cannot read {name}: it is a directory");
    }
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {name}"))?;
    let text = String::from_utf8_lossy(&bytes)
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    for (number, line) in (1..).zip(text.lines()) {
        if line.contains('\0') {
            bail!(
                "{name}:{number}: the file has NUL bytes, as UTF-16 and binary files do; \
                 it must be UTF-8 text"
            );
        }
        if code(line).contains('\x1b') {
            bail!("{name}:{number}: the line has a terminal's colour code; save it without colour");
        }
    }
    Ok(text)
}

pub fn parse<'a>(text: &'a str, path: &str, convention: CallConv) -> Result<TestFile<'a>> {
    let attempt = |text| {
        let options = ParseOptions {
            default_calling_convention: convention,
            ..ParseOptions::default()
        };
        panics::contain(|| parse_test(text, options))
    };
    match attempt(text) {
        Ok(Ok(file)) => Ok(file),
        Ok(Err(error)) => {
            // The reader may skip an invalid character, and complain only at the end of the file.
            let with_stray = (error.message == "invalid character")
                .then(|| text.lines().position(|line| stray(line).is_some()))
                .flatten();
            let index = with_stray
                .or(error.location.line_number.checked_sub(1))
                .unwrap_or(text.lines().count().saturating_sub(1));
            let line = text.lines().nth(index).unwrap_or_default();
            // These two messages go on to show the token in its `Debug` form.
            let starts = ["unexpected token", "Expected feature flag"];
            let message = if starts.iter().any(|start| error.message.starts_with(start)) {
                format!("unexpected token in `{}`", code(line).trim())
            } else {
                error.message
            };
            Err(anyhow!("{path}:{}: {message}{}", index + 1, hint(line)))
        }
        Err(panic) => {
            // A panic has no line. The reader makes one pass, so the fault is at the end of the
            // shortest start of the file that panics too.
            let ends: Vec<usize> = text.match_indices('\n').map(|(end, _)| end).collect();
            let sound = ends.partition_point(|&end| attempt(&text[..end]).is_ok());
            Err(panic.in_reader(&format!("{path}:{}", sound + 1)))
        }
    }
}

/// What to add to an error about `line`, if it has a character that CLIF does not use.
pub fn hint(line: &str) -> String {
    match stray(line) {
        None => String::new(),
        Some('\x1b') => "; the line has a terminal's colour code".into(),
        Some(char::REPLACEMENT_CHARACTER) => "; the line is not UTF-8".into(),
        Some(c) if c.is_ascii_graphic() => format!("; the line has the character {c}"),
        Some(c) => format!("; the line has the character U+{:04X}", u32::from(c)),
    }
}

fn stray(line: &str) -> Option<char> {
    let is_clif = |c: char| {
        c.is_ascii_alphanumeric() || c.is_ascii_whitespace() || "(){}[]<>,.:=!+-*_%#@".contains(c)
    };
    // Every other piece is inside a string, where anything goes.
    let mut unquoted = code(line).split('"').step_by(2).flat_map(str::chars);
    unquoted.find(|&c| !is_clif(c))
}

/// A line without its comment.
pub fn code(line: &str) -> &str {
    line.split_once(';').map_or(line, |(code, _)| code)
}
