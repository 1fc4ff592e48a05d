//! Code size and compile time for a function with many owned locals, against an error flag.

#[path = "../../../tests/language/locals.rs"]
mod subject;

use anyhow::Result;

use super::compiler::Verifier;
use crate::measure::{Sampler, Table, cpu_time};
use crate::report::{Report, figure, two_places};
use subject::{LOCALS, Release, Style, Subject};

const STYLES: [Style; 3] = [Style::Flag, Style::Cleanups, Style::Finally];
const RELEASES: [(Release, &str); 2] = [
    (Release::Call, "release by a call"),
    (Release::Inline, "inline release"),
];

pub fn run(sampler: &mut Sampler, report: &mut Report) -> Result<()> {
    let (mut names, mut subjects) = (Vec::new(), Vec::new());
    for (release, name) in RELEASES {
        for verifier in [Verifier::On, Verifier::Neither] {
            names.push(format!("{name}, {}", verifier.name()));
            for style in STYLES {
                subjects.push(Subject::new(style, release, verifier == Verifier::On)?);
            }
        }
    }
    let title = &format!("A function with {LOCALS} owned locals");
    let group = |name| STYLES.map(|style| format!("{name}, {style:?}")).into();
    let table = Table {
        title,
        seconds: 4,
        groups: names.iter().map(group).collect(),
    };
    let best = sampler.measure(table, |index, _| {
        let (size, time) = cpu_time(|| subjects[index].compile());
        size.map(|_| time.as_secs_f64() * 1e3)
    })?;

    let mut rows = Vec::new();
    let mut add_row = |what: String, [flag, cleanups, finally]: [f64; 3]| {
        let ratio = Some(cleanups / flag);
        let figures = [flag, cleanups, finally].map(|it| figure(Some(it)));
        rows.push([&[what][..], &figures, &[two_places(ratio)]].concat());
    };
    for (release, name) in RELEASES {
        let mut sizes = [0.0; 3];
        for (size, style) in sizes.iter_mut().zip(STYLES) {
            *size = Subject::new(style, release, false)?.compile()? as f64;
        }
        add_row(format!("bytes, {name}"), sizes);
    }
    for (name, &times) in names.iter().zip(best.values.as_chunks().0) {
        add_row(format!("milliseconds, {name}"), times);
    }
    let caption = format!(
        "Each local comes from a call that may fail. The times are for building the IR and \
         compiling it. {} {}",
        Verifier::NOTE,
        best.summary
    );
    let header = ["", "error flag", "cleanups", "`finally`", "cleanups / flag"];
    report.table(title, &caption, &header, &rows);
    Ok(())
}
