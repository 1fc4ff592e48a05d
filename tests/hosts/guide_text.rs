//! The guide's code is the code that `guide/` tests.

use std::fs;

use anyhow::ensure;
use libtest_mimic::Trial;

use crate::support::{self, Result, fixture};

pub const GUIDE: &str = include_str!("../../docs/guide.md");

pub fn trial() -> Trial {
    support::trial(
        "guide::every_snippet_is_tested",
        &[],
        every_snippet_is_tested,
    )
}

/// The pieces of `text` between a line `open` and the next line `close`, without the lines that
/// rustdoc hides.
fn pieces(text: &str, open: &str, close: &str) -> Vec<String> {
    let (mut lines, mut pieces) = (text.lines(), Vec::new());
    while lines.any(|line| line == open) {
        let piece = lines.by_ref().take_while(|&line| line != close);
        let shown: Vec<&str> = piece.filter(|line| !line.starts_with("# ")).collect();
        pieces.push(shown.join("\n"));
    }
    pieces
}

fn every_snippet_is_tested() -> Result<()> {
    let mut tested = Vec::new();
    for file in fs::read_dir(fixture("hosts/guide"))? {
        let source = fs::read_to_string(file?.path())?;
        tested.extend(pieces(
            &source,
            "// The guide begins.",
            "// The guide ends.",
        ));
    }
    let mut shown = pieces(GUIDE, "```rust", "```");
    for page in fs::read_dir(support::project_root().join("docs/guide"))? {
        let page = fs::read_to_string(page?.path())?;
        shown.extend(pieces(&page, "```rust", "```"));
    }
    for snippet in &shown {
        ensure!(
            tested.contains(snippet),
            "no test has this snippet:\n{snippet}"
        );
    }
    for snippet in &tested {
        ensure!(
            shown.contains(snippet),
            "the guide lacks this snippet:\n{snippet}"
        );
    }
    Ok(())
}
