//! The sections that time the workloads on every peer.

use std::time::Duration;

use anyhow::Result;

use crate::field::{Field, Timings};
use crate::peers::{Peer, Place, build};
use crate::report::Bound::{AtLeast, AtMost};
use crate::report::chart::{Bar, Panel};
use crate::report::{Report, Row, figure};
use crate::workload::{ALWAYS, Case, Workload};

pub const ENTER: Case = Case::new(Workload::Enter);
pub const EARLY_EXIT: Case = Case::new(Workload::EarlyExit);
pub const LOOP: Case = Case::new(Workload::Loop);
pub const THROW_1: Case = Case::new(Workload::Descend).failing(ALWAYS);
pub const THROW_10: Case = THROW_1.depth(10);
const THROW_100: Case = THROW_1.depth(100);
pub const CLEANUP_10: Case = Case::new(Workload::Cleanup).failing(ALWAYS).depth(10);

pub fn entering(field: &mut Field, report: &mut Report, budget: Duration) -> Result<()> {
    let columns = [("enter", ENTER), ("early exit", EARLY_EXIT), ("loop", LOOP)];
    let times = field.measure(&columns.map(|(_, case)| case), budget)?;
    table(
        report,
        "When nothing is thrown",
        "Nanoseconds per iteration.",
        &times,
        &columns,
    );
    panels(report, &times, &[columns[0], columns[2]]);

    let clang = |case| times.ratio(case, Peer::ClangSjlj, Peer::ClangNoTry);
    for place in Place::BOTH {
        let (direct, no_try, at) = (Peer::Direct(place), Peer::NoTry(place), place.name());
        for (what, case, other, limit) in [
            ("loop / no try", LOOP, no_try, 1.03),
            ("enter / assembly floor", ENTER, Peer::Floor(place), 1.05),
            ("enter / no try", ENTER, no_try, 1.5),
            ("early exit / no try", EARLY_EXIT, no_try, 1.03),
        ] {
            report.target(
                format!("{what}, {at}"),
                AtMost(limit),
                times.ratio(case, direct, other),
            );
        }
        for (name, case, limit) in [("enter", ENTER, 1.8), ("loop", LOOP, 1.6)] {
            let what = format!(
                "personality {name} / no try, {at} (clang: {})",
                figure(clang(case))
            );
            report.target(
                what,
                AtMost(limit),
                times.ratio(case, Peer::Personality(place), no_try),
            );
        }
    }
    Ok(())
}

pub fn throwing(field: &mut Field, report: &mut Report, budget: Duration) -> Result<()> {
    let columns = [
        ("throw-1", THROW_1),
        ("throw-10", THROW_10),
        ("throw-100", THROW_100),
        ("cleanup-10", CLEANUP_10),
    ];
    let times = field.measure(&columns.map(|(_, case)| case), budget)?;
    let caption = "Nanoseconds to enter the try, descend, throw and catch.";
    table(report, "Throwing", caption, &times, &columns);
    panels(report, &times, &columns);

    let two_phase = if build::llvm_source().is_ok() {
        Peer::ClangSjlj
    } else {
        Peer::Gcc
    };
    for place in Place::BOTH {
        let (direct, at) = (Peer::Direct(place), place.name());
        for (name, case) in columns {
            let ratio = times.ratio(case, direct, Peer::Ocaml);
            report.target(format!("{name} / OCaml, {at}"), AtMost(1.0), ratio);
        }
        for ((name, case), limit) in columns.into_iter().zip([7.0, 15.0]) {
            let ratio = times.ratio(case, Peer::Tables, direct);
            report.target(format!("tables / {name}, {at}"), AtLeast(limit), ratio);
        }
        let what = format!("{} / personality throw-1, {at}", two_phase.name());
        report.target(
            what,
            AtLeast(3.0),
            times.ratio(THROW_1, two_phase, Peer::Personality(place)),
        );
    }
    Ok(())
}

pub fn p2544(field: &mut Field, report: &mut Report, budget: Duration) -> Result<()> {
    for (name, workload) in [("sqrt", Workload::Sqrt), ("fib", Workload::Fib)] {
        let base = Case::new(workload);
        let rates = |(threads, suffix)| {
            [0, 1, 10, 100].map(|failures| {
                let title = format!("{}%{suffix}", failures as f64 / 10.0);
                (title, base.failing(failures).threads(threads))
            })
        };
        let columns = [(1, ""), (2, " ×2")].map(rates).concat();
        let cases: Vec<_> = columns.iter().map(|&(_, case)| case).collect();
        let times = field.measure(&cases, budget / 2)?;
        let caption = "Nanoseconds per iteration by failure rate; ×2 is each of two threads.";
        table(
            report,
            &format!("P2544's {name}"),
            caption,
            &times,
            &columns,
        );
        for place in Place::BOTH {
            let what = format!("{name} with no failures / error flag, {}", place.name());
            report.target(
                what,
                AtMost(1.0),
                times.ratio(base, Peer::Direct(place), Peer::Flag),
            );
        }
    }
    Ok(())
}

pub fn threads(field: &mut Field, report: &mut Report, budget: Duration) -> Result<()> {
    let (one, two) = (THROW_10, THROW_10.threads(2));
    let times = field.measure(&[one, two], budget)?;
    let rate = |peer, case: Case| Some(1e3 * case.threads as f64 / times.get(peer, case)?);
    let gain = |peer| Some(rate(peer, two)? / rate(peer, one)?);
    let rows = rows(|peer| vec![rate(peer, one), rate(peer, two), gain(peer)]);
    let caption = format!("Millions of throw-10 a second. {}", times.summary);
    report.table(
        "Two threads throwing",
        &caption,
        &["", "one", "two", "two / one"],
        &rows,
    );
    for place in Place::BOTH {
        let what = format!("throughput of two threads / one, {}", place.name());
        report.target(what, AtLeast(1.9), gain(Peer::Direct(place)));
    }
    Ok(())
}

pub fn predictor(field: &mut Field, report: &mut Report, budget: Duration) -> Result<()> {
    let (direct, relayed) = (Case::new(Workload::Descend), Case::new(Workload::Relay));
    let bases = [LOOP, direct, relayed];
    let times = field.measure(
        &bases.map(|case| [case, case.failing(ALWAYS)]).concat(),
        budget,
    )?;
    let extra =
        |peer, case: Case| Some(times.get(peer, case.failing(ALWAYS))? - times.get(peer, case)?);
    let rows = rows(|peer| {
        let [none, one, five] = bases.map(|case| extra(peer, case));
        vec![
            none,
            one,
            five,
            five.zip(one).map(|(five, one)| (five - one) / 4.0),
        ]
    });
    let caption = format!(
        "Nanoseconds that throwing through one frame adds to returning from it, by the number of \
         returns between the handler and the loop. {}",
        times.summary,
    );
    let header = [
        "",
        "no return",
        "1 return",
        "5 returns",
        "each further return",
    ];
    report.table("The return predictor", &caption, &header, &rows);
    Ok(())
}

/// A row for each peer that has a figure.
fn rows(figures: impl Fn(Peer) -> Vec<Option<f64>>) -> Vec<Row> {
    let row = |peer: Peer| {
        let figures = figures(peer);
        let name = if peer.is_ours() {
            format!("**{}**", peer.name())
        } else {
            peer.name()
        };
        let measured = figures.iter().any(Option::is_some);
        measured.then(|| {
            [name]
                .into_iter()
                .chain(figures.into_iter().map(figure))
                .collect()
        })
    };
    Peer::all().filter_map(row).collect()
}

fn table(
    report: &mut Report,
    title: &str,
    unit: &str,
    times: &Timings,
    columns: &[(impl AsRef<str>, Case)],
) {
    let names = columns.iter().map(|(name, _)| name.as_ref());
    let header: Vec<_> = [""].into_iter().chain(names).collect();
    let rows = rows(|peer| {
        columns
            .iter()
            .map(|&(_, case)| times.get(peer, case))
            .collect()
    });
    report.table(title, &format!("{unit} {}", times.summary), &header, &rows);
}

fn panels(report: &mut Report, times: &Timings, columns: &[(&str, Case)]) {
    use Peer::*;
    let ours = [Direct, Personality, NoTry].map(|peer| peer(Place::Jit));
    let others = [
        Flag, Setjmp, Tables, Ocaml, RustResult, RustPanic, Gcc, ClangSjlj,
    ];
    for &(title, case) in columns {
        let bars = ours.into_iter().chain(others).filter_map(|peer| {
            let label = peer.name().trim_end_matches(", JIT").into();
            Some(Bar {
                label,
                nanoseconds: times.get(peer, case)?,
                ours: peer.is_ours(),
            })
        });
        report.panels.push(Panel {
            title: title.into(),
            bars: bars.collect(),
        });
    }
}
