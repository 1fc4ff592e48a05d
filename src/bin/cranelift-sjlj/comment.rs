//! Telling run lines from prose, and from comments that were meant to be run lines.

use std::sync::LazyLock;

use regex::Regex;

pub enum Comment<'a> {
    /// A `run` or `print` command, well formed or not, and the function that it names.
    Command {
        text: &'a str,
        function: Option<&'a str>,
    },
    /// Cranelift's reader would skip a check that the writer expects, for this reason.
    NearMiss(&'static str),
    Prose,
}

macro_rules! pattern {
    ($name:ident = $text:literal) => {
        static $name: LazyLock<Regex> =
            LazyLock::new(|| Regex::new($text).expect("the pattern is valid"));
    };
}

pattern!(COMMAND = r"^(?:run|print)\s*(?::\s*(?:%([\w.]+))?.*)?$");
pattern!(SECOND_COMMAND = r";\s*(?:run|print)\s*:\s*%");
pattern!(PRINT_THAT_COMPARES = r"^print[^;]*\)\s*[=!]?=");
// The reader stops after as many values as the function returns.
pattern!(SURPLUS_NUMBER = r"^[^;]*[=!]=\s*[-+\w.:]+(?:\s*,\s*|\s+(?:[-+*]\s*)?)-?\d");
// A word, then a call that is compared with something. The call may lack its `%` or its arguments.
pattern!(CHECK = r"^(\w+)\b[^\w%]*(?:%[\w.]+\s*(?:\([^()]*\)\s*)?[=!]?=|[\w.]+\([^()]*\)\s*[=!]=)");
// A word, then a call and no more.
pattern!(CALL = r"^(\w+)\s*(:?)\s*%[\w.]+\s*\([^()]*\)\s*(?:;|$)");
// Colour codes, characters of no width, and bytes that were not UTF-8.
pattern!(INVISIBLE = r"\x1b\[[0-9;]*[A-Za-z]|[\p{Cf}\x{FFFD}]");

impl<'a> Comment<'a> {
    /// The comment that ends a line of a file, if it has one.
    pub fn of(line: &'a str) -> Option<Self> {
        let text = without_margin(line.split_once(';')?.1);
        if let Some(found) = COMMAND.captures(text) {
            return Some(if SECOND_COMMAND.is_match(text) {
                Self::NearMiss("give each command a line of its own")
            } else if PRINT_THAT_COMPARES.is_match(text) {
                Self::NearMiss("`print` compares nothing; use `run`")
            } else if SURPLUS_NUMBER.is_match(text) {
                Self::NearMiss("expect one value, or a list such as `[1, 2]`")
            } else {
                let function = found.get(1).map(|name| name.as_str());
                Self::Command { text, function }
            });
        }
        let visible = INVISIBLE.replace_all(text, "");
        Some(if !resembles_command(without_margin(&visible)) {
            Self::Prose
        } else if visible != text {
            Self::NearMiss("it has a colour code or an invisible character")
        } else {
            Self::NearMiss("write `; run: %f(1) == 2` or `; print: %f(1)`")
        })
    }
}

fn without_margin(text: &str) -> &str {
    text.trim_start_matches(|c: char| c == ';' || c.is_whitespace())
        .trim_end()
}

/// The first word alone decides nothing, since much prose starts with "run" or "print".
fn resembles_command(text: &str) -> bool {
    let is_near_keyword = |word: &str| {
        let word = word.to_lowercase();
        ["run", "print"]
            .iter()
            .any(|keyword| strsim::osa_distance(&word, keyword) <= 1)
    };
    if let Some(found) = CHECK.captures(text) {
        return is_near_keyword(&found[1]);
    }
    // With neither a colon nor a comparison, "runs %f()" is a sentence.
    CALL.captures(text).is_some_and(|found| {
        let (_, [word, colon]) = found.extract();
        word.eq_ignore_ascii_case("print") || (!colon.is_empty() && is_near_keyword(word))
    })
}
