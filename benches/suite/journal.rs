//! Keeps each table's samples on disk, so that a later run of the same build can add to them.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

/// The samples of each contender in a table.
pub type Samples = Vec<Vec<f64>>;

pub struct Journal {
    directory: PathBuf,
}

impl Journal {
    /// Starts an empty one, unless it is to `resume`.
    pub fn open(directory: PathBuf, resume: bool) -> Result<Self> {
        if !resume && directory.exists() {
            fs::remove_dir_all(&directory)?;
        }
        fs::create_dir_all(&directory)?;
        Ok(Self { directory })
    }

    /// What this build has measured for a table of these contenders, if anything.
    pub fn read(&self, title: &str, names: &[String]) -> Result<Option<Samples>> {
        let path = self.directory.join(title);
        if !path.exists() {
            return Ok(None);
        }
        let text = fs::read_to_string(path)?;
        let Some(lines) = text.strip_prefix(&heading(names)?) else {
            return Ok(None);
        };
        let numbers = |line: &str| line.split(' ').map(str::parse).collect();
        let samples: Result<Samples, _> = lines.lines().map(numbers).collect();
        samples.map(Some).context("the saved samples are damaged")
    }

    pub fn write(&self, title: &str, names: &[String], samples: &Samples) -> Result<()> {
        let line = |row: &Vec<f64>| Vec::from_iter(row.iter().map(f64::to_string)).join(" ") + "\n";
        let text = heading(names)? + &String::from_iter(samples.iter().map(line));
        let draft = self.directory.join("draft");
        fs::write(&draft, text)?;
        Ok(fs::rename(draft, self.directory.join(title))?)
    }
}

/// Tells one build, and one list of contenders, from any other.
fn heading(names: &[String]) -> Result<String> {
    let built = std::env::current_exe()?.metadata()?.modified()?;
    Ok(format!("{built:?} {names:?}\n"))
}
