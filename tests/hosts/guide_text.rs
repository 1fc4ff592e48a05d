//! The manual's Rust is the code that `guide/` tests.

use std::fs;
use std::path::PathBuf;

use anyhow::ensure;
use libtest_mimic::Trial;

use crate::support::{self, Result, fixture, project_root};

pub fn trial() -> Trial {
    support::trial(
        "guide::every_snippet_is_tested",
        &[],
        every_snippet_is_tested,
    )
}

/// The README, and every page under `docs/`.
pub fn pages() -> Result<Vec<PathBuf>> {
    let mut pages = vec![project_root().join("README.md")];
    for folder in ["docs", "docs/guide"] {
        for entry in fs::read_dir(project_root().join(folder))? {
            pages.push(entry?.path());
        }
    }
    pages.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
    Ok(pages)
}

/// The pieces of `text` between a line `open` and the next line `close`, without their indentation.
pub fn pieces(text: &str, open: &str, close: &str) -> Vec<String> {
    let (mut lines, mut pieces) = (text.lines(), Vec::new());
    while let Some(indent) = lines.find_map(|line| line.strip_suffix(open)) {
        let piece = lines.by_ref().take_while(|line| line.trim() != close);
        let piece = piece.map(|line| line.strip_prefix(indent).unwrap_or(line));
        pieces.push(Vec::from_iter(piece).join("\n"));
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
    let mut shown = Vec::new();
    for page in pages()? {
        shown.extend(pieces(&fs::read_to_string(page)?, "```rust", "```"));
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
            "the manual lacks this snippet:\n{snippet}"
        );
    }
    Ok(())
}
