//! The Markdown that the suite prints, and the part of it that goes into the manual.

pub mod chart;
mod number;

use std::fmt::Display;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use chart::Panel;
pub use number::{figure, two_places};

pub const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs");
const BLOCK_START: &str = "<!-- figures: start -->\n";
const BLOCK_END: &str = "<!-- figures: end -->";

/// A row's name, then its cells.
pub type Row = Vec<String>;

#[derive(Default)]
pub struct Report {
    sections: String,
    gaps: Vec<String>,
    pub panels: Vec<Panel>,
    /// The table that opens `performance.md`: a header, and a row for each main workload.
    pub summary: Vec<Row>,
}

impl Report {
    /// Adds a table, and prints it at once.
    pub fn table(&mut self, title: &str, caption: &str, header: &[impl AsRef<str>], rows: &[Row]) {
        let text = format!(
            "## {title}\n\n{caption}\n\n{}\n",
            markdown_table(header, rows)
        );
        print!("{text}");
        self.sections += &text;
    }

    pub fn not_measured(&mut self, what: &str, why: impl Display) {
        let line = format!("- Not measured: {what} ({why}).\n");
        if !self.gaps.contains(&line) {
            self.gaps.push(line);
        }
    }

    /// A line for each thing that could not be measured.
    pub fn gaps(&self) -> String {
        if self.gaps.is_empty() {
            String::new()
        } else {
            self.gaps.concat() + "\n"
        }
    }

    /// Writes the manual's two pages of figures, and its chart, into `folder`.
    pub fn write_pages(&self, folder: &Path, machine: &str) -> Result<()> {
        let summary = self.summary.split_first();
        let summary = summary.map_or(String::new(), |(header, rows)| {
            markdown_table(header, rows) + "\n"
        });
        let everything = self.gaps() + &self.sections;
        for (name, figures) in [("performance.md", summary), ("figures.md", everything)] {
            let page = with_figures(name, &format!("{machine}\n\n{figures}"))?;
            fs::write(folder.join(name), page)?;
        }
        let chart = chart::svg(&self.panels);
        Ok(fs::write(folder.join("performance.svg"), chart)?)
    }
}

/// A page of the manual, with its block of figures replaced.
fn with_figures(name: &str, figures: &str) -> Result<String> {
    let page = fs::read_to_string(Path::new(DOCS).join(name))?;
    let (before, rest) = page
        .split_once(BLOCK_START)
        .with_context(|| format!("the figures in {name} have no start"))?;
    let (_, after) = rest
        .split_once(BLOCK_END)
        .with_context(|| format!("the figures in {name} have no end"))?;
    Ok(format!(
        "{before}{BLOCK_START}\n{figures}{BLOCK_END}{after}"
    ))
}

/// Padded, to be as readable in a terminal as when rendered.
fn markdown_table(header: &[impl AsRef<str>], rows: &[Row]) -> String {
    let header: Row = header.iter().map(|name| name.as_ref().into()).collect();
    let width = |column: usize| {
        let cells = rows
            .iter()
            .chain([&header])
            .map(|row| row[column].chars().count());
        cells.fold(3, usize::max)
    };
    let widths: Vec<_> = (0..header.len()).map(width).collect();
    let mut rule: Row = widths
        .iter()
        .map(|width| "-".repeat(width - 1) + ":")
        .collect();
    rule[0] = "-".repeat(widths[0]);
    let line = |row: &Row| {
        let cells = row
            .iter()
            .zip(&widths)
            .enumerate()
            .map(|(column, (cell, &width))| {
                if column == 0 {
                    format!("| {cell:<width$} ")
                } else {
                    format!("| {cell:>width$} ")
                }
            });
        cells.collect::<String>() + "|\n"
    };
    [&header, &rule].into_iter().chain(rows).map(line).collect()
}
