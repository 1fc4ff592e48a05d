//! Source text to tokens.

use super::ast::Position;
use super::{Error, Result};

const KEYWORDS: &[&str] = &[
    "array",
    "break",
    "catch",
    "class",
    "continue",
    "else",
    "finally",
    "fn",
    "for",
    "generator",
    "if",
    "in",
    "len",
    "let",
    "print",
    "return",
    "throw",
    "try",
    "while",
    "yield",
];
const PAIRS: &[&str] = &["==", "!=", "<=", ">=", "&&", "||", ">>", ".."];
const SINGLES: &str = "(){}[],:;=<>+-*/%&^!";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Name,
    Number,
    /// A string, with its quotes.
    Text,
    /// A keyword or punctuation.
    Fixed,
    End,
}

#[derive(Clone, Copy)]
pub struct Token<'s> {
    pub kind: Kind,
    pub text: &'s str,
    pub at: Position,
}

/// The last token is always [`Kind::End`].
pub fn tokenize(source: &str) -> Result<Vec<Token<'_>>> {
    if Position::try_from(source.len()).is_err() {
        return Err(Error::at(0, "the file is too large"));
    }
    let mut tokens = Vec::new();
    let mut rest = source.trim_start_matches('\u{feff}').trim_start();
    while let Some(first) = rest.chars().next() {
        let at = (source.len() - rest.len()) as Position;
        let length_while = |keep: fn(char) -> bool| rest.find(|c| !keep(c)).unwrap_or(rest.len());
        let word = length_while(|c| c.is_alphanumeric() || c == '_');
        let (kind, length) = match first {
            '#' => {
                rest = rest[length_while(|c| c != '\n')..].trim_start();
                continue;
            }
            '"' => match rest[1..].find(['"', '\n']) {
                Some(end) if rest[1 + end..].starts_with('"') => (Kind::Text, end + 2),
                _ => return Err(Error::at(at, "this string does not end on its line")),
            },
            '0'..='9' => (Kind::Number, word),
            _ if KEYWORDS.contains(&&rest[..word]) => (Kind::Fixed, word),
            _ if word > 0 => (Kind::Name, word),
            _ if PAIRS.iter().any(|pair| rest.starts_with(pair)) => (Kind::Fixed, 2),
            _ if SINGLES.contains(first) => (Kind::Fixed, 1),
            _ => return Err(Error::at(at, format!("unexpected character {first:?}"))),
        };
        tokens.push(Token {
            kind,
            text: &rest[..length],
            at,
        });
        rest = rest[length..].trim_start();
    }
    tokens.push(Token {
        kind: Kind::End,
        text: "",
        at: source.trim_end().len() as Position,
    });
    Ok(tokens)
}
