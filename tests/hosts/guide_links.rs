//! The manual's links lead somewhere, both in the repository and in rustdoc.
//!
//! `src/guide/mod.rs` says how a page does both. `SNAPSHOTS=overwrite` rewrites its `links.md`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use libtest_mimic::Trial;
use regex::Regex;

use crate::guide_text::pages;
use crate::support::{Result, project_root, trial};

/// Where rustdoc sends a link to a file that it does not show.
const LIST_OF_FILES: &str = "crate::guide#in-the-repository";

pub fn trials() -> [Trial; 2] {
    [
        trial("guide::every_link_has_a_target", &[], links_have_targets),
        trial("guide::rustdoc_has_every_link", &[], rustdoc_has_the_links),
    ]
}

struct Page {
    path: PathBuf,
    /// The text outside blocks of code.
    prose: String,
}

impl Page {
    fn read(path: PathBuf) -> Result<Self> {
        let text = fs::read_to_string(&path)?;
        let prose = text.split("```").step_by(2).collect();
        Ok(Self { path, prose })
    }

    fn captures<const N: usize>(&self, pattern: &str) -> Result<Vec<[&str; N]>> {
        let pattern = Regex::new(pattern)?;
        let all = pattern.captures_iter(&self.prose);
        Ok(all.map(|found| found.extract().1).collect())
    }

    /// The targets that are written in place, but for those on the web.
    fn inline_targets(&self) -> Result<Vec<&str>> {
        Ok(self.captures::<1>(r"\]\(([^):]+)\)")?.concat())
    }

    /// Each label at the page's foot, with its target.
    fn definitions(&self) -> Result<Vec<[&str; 2]>> {
        self.captures(r"(?m)^\[([^\]]+)\]: (\S+)")
    }

    fn anchors(&self) -> Result<Vec<String>> {
        let anchor = |[heading]: [&str; 1]| {
            let mut anchor = heading.trim().to_lowercase().replace(' ', "-");
            anchor.retain(|c| c.is_alphanumeric() || "-_".contains(c));
            anchor
        };
        let headings = self.captures(r"(?m)^#+ (.+)")?;
        Ok(headings.into_iter().map(anchor).collect())
    }

    /// The file that a target names, and its anchor with the `#`.
    fn follow<'a>(&self, target: &'a str) -> Result<(PathBuf, &'a str)> {
        let (file, anchor) = target.split_at(target.find('#').unwrap_or(target.len()));
        let path = match file {
            "" => self.path.clone(),
            _ => self.path.with_file_name(file),
        };
        let name = self.path.display();
        ensure!(
            path.exists(),
            "{name} links to {target}, which does not exist"
        );
        Ok((path, anchor))
    }
}

fn links_have_targets() -> Result<()> {
    let toss = project_root().join("examples/toss/README.md");
    for path in pages()?.into_iter().chain([toss]) {
        let page = Page::read(path)?;
        let (name, definitions) = (page.path.display(), page.definitions()?);
        let defined = BTreeSet::from_iter(definitions.iter().map(|&[label, _]| label));
        let used = BTreeSet::from_iter(page.captures::<1>(r"\]\[([^\]]+)\]")?.concat());
        let unmatched = Vec::from_iter(used.symmetric_difference(&defined));
        ensure!(
            unmatched.is_empty(),
            "{name} does not both use and define {unmatched:?}"
        );
        let targets = definitions.iter().map(|&[_, target]| target);
        for target in targets.chain(page.inline_targets()?) {
            let (file, anchor) = page.follow(target)?;
            if let Some(anchor) = anchor.strip_prefix('#') {
                let anchors = Page::read(file)?.anchors()?;
                ensure!(
                    anchors.iter().any(|known| known == anchor),
                    "{name} links to {target}, but there is no such heading"
                );
            }
        }
    }
    Ok(())
}

/// The module that shows this file in rustdoc, if one does.
fn module_of(file: &Path) -> Option<String> {
    let name = file.file_name()?.to_str()?.strip_suffix(".md")?;
    let is_shown =
        file.parent()?.ends_with("docs/guide") || ["limits", "migrating", "models"].contains(&name);
    match name {
        "guide" => Some("crate::guide".into()),
        _ => is_shown.then(|| format!("crate::guide::{name}")),
    }
}

fn rustdoc_has_the_links() -> Result<()> {
    let mut links = BTreeSet::new();
    for path in pages()?
        .into_iter()
        .filter(|path| module_of(path).is_some())
    {
        let page = Page::read(path)?;
        for target in page.inline_targets()? {
            ensure!(
                target.starts_with('#'),
                "rustdoc cannot follow {target} in {}; give it a label, as the page's other links have",
                page.path.display()
            );
        }
        for [label, target] in page.definitions()? {
            let (file, anchor) = page.follow(target)?;
            let target = module_of(&file).map_or(LIST_OF_FILES.into(), |module| module + anchor);
            links.insert((label.to_owned(), target));
        }
    }
    for ((label, _), (next, _)) in links.iter().zip(links.iter().skip(1)) {
        ensure!(label != next, "the label {label} has two meanings");
    }
    let lines = links.iter();
    let text = String::from_iter(lines.map(|(label, target)| format!("[{label}]: {target}\n")));
    let expected = snapbox::Data::read_from(&project_root().join("src/guide/links.md"), None);
    let assert = snapbox::Assert::new().action_env("SNAPSHOTS");
    assert.eq(text, expected.raw());
    Ok(())
}
