//! The sections that time the workloads on every peer.

use anyhow::Result;

use super::cases::*;
use crate::field::{Field, Timings};
use crate::measure::Sampler;
use crate::peers::{Peer, Place, build};
use crate::report::Bound::{AtLeast, AtMost};
use crate::report::chart::{Bar, Panel};
use crate::report::{Report, Row, figure};
use crate::workload::{ALWAYS, Case, Workload};

pub fn entering(field: &mut Field, sampler: &mut Sampler, report: &mut Report) -> Result<()> {
    let columns = [ENTER, EARLY_EXIT, LOOP, RETURN_10];
    let heading = ("When nothing is thrown", 6);
    let times = counted_table(heading, "per iteration", &columns, field, sampler, report)?;
    panels(report, &times, &[ENTER, LOOP]);
    summarise(report, &times, &[ENTER, LOOP]);

    let clang = |case| times.ratio(case, Peer::ClangSjlj, Peer::ClangNoTry);
    for place in Place::BOTH {
        let (direct, no_try, at) = (Peer::Direct(place), Peer::NoTry(place), place.name());
        for ((name, case), against, other, limit) in [
            (LOOP, "no try", no_try, 1.03),
            (
                ENTER,
                "assembly with a frame",
                Peer::FramedFloor(place),
                1.05,
            ),
            (ENTER, "no try", no_try, 1.5),
            (EARLY_EXIT, "no try", no_try, 1.03),
            (RETURN_10, "error flag", Peer::Flag(place), 1.0),
        ] {
            report.target(
                format!("{name} / {against}, {at}"),
                AtMost(limit),
                times.ratio(case, direct, other),
            );
        }
        for ((name, case), limit) in [(ENTER, 1.8), (LOOP, 1.6)] {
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

pub fn throwing(field: &mut Field, sampler: &mut Sampler, report: &mut Report) -> Result<()> {
    let columns = [THROW_1, THROW_10, THROW_100, CLEANUP_10];
    let unit = "to enter the try, descend, throw and catch";
    let times = counted_table(("Throwing", 6), unit, &columns, field, sampler, report)?;
    panels(report, &times, &columns);
    summarise(report, &times, &columns);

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
        let ratio = times.ratio(CLEANUP_10.1, direct, Peer::Flag(place));
        report.target(format!("cleanup-10 / error flag, {at}"), AtMost(1.3), ratio);
        for ((name, case), limit) in columns.into_iter().zip([7.0, 15.0]) {
            let ratio = times.ratio(case, Peer::Tables, direct);
            report.target(format!("tables / {name}, {at}"), AtLeast(limit), ratio);
        }
        let what = format!("{} / personality throw-1, {at}", two_phase.name());
        report.target(
            what,
            AtLeast(3.0),
            times.ratio(THROW_1.1, two_phase, Peer::Personality(place)),
        );
    }
    Ok(())
}

pub fn cleaning(field: &mut Field, sampler: &mut Sampler, report: &mut Report) -> Result<()> {
    let columns = [FINALLY_RETURN, FINALLY_THROW, BOXED_FIB, TREES];
    let heading = ("A cleanup in every frame", 6);
    let times = counted_table(heading, "per iteration", &columns, field, sampler, report)?;
    summarise(report, &times, &columns);
    for place in Place::BOTH {
        let (flag, at) = (Peer::Flag(place), place.name());
        for (ours, written) in [
            (Peer::Direct(place), "`try_call`"),
            (Peer::Scopes(place), "`Scopes`"),
        ] {
            for ((name, case), against, other, limit) in [
                (BOXED_FIB, "error flag", flag, 1.05),
                (FINALLY_RETURN, "error flag", flag, 1.0),
                (FINALLY_THROW, "error flag", flag, 1.3),
                (FINALLY_THROW, "OCaml", Peer::Ocaml, 1.0),
            ] {
                report.target(
                    format!("{name} / {against}, {written}, {at}"),
                    AtMost(limit),
                    times.ratio(case, ours, other),
                );
            }
        }
    }
    Ok(())
}

pub fn p2544(field: &mut Field, sampler: &mut Sampler, report: &mut Report) -> Result<()> {
    for (name, workload) in [("sqrt", Workload::Sqrt), ("fib", Workload::Fib)] {
        let base = Case::new(workload);
        let rates = |(threads, suffix)| {
            [0, 1, 10, 100].map(|failures| {
                let title = format!("{}%{suffix}", failures as f64 / 10.0);
                (title, base.failing(failures).threads(threads))
            })
        };
        let columns = [(1, ""), (2, " ×2")].map(rates).concat();
        let groups = Vec::from_iter(columns.iter().map(|&(_, case)| vec![case]));
        let title = format!("P2544's {name}");
        let mut times = field.time((&title, 12), &groups, sampler, report)?;
        field.count(&[base], &mut times, report)?;
        let unit = "per iteration, by failure rate; ×2 is each of two threads";
        table(report, &title, unit, &times, &columns);
        for place in Place::BOTH {
            let what = format!("{name} with no failures / error flag, {}", place.name());
            report.target(
                what,
                AtMost(1.0),
                times.ratio(base, Peer::Direct(place), Peer::Flag(place)),
            );
        }
    }
    Ok(())
}

pub fn threads(field: &mut Field, sampler: &mut Sampler, report: &mut Report) -> Result<()> {
    let (one, two) = (THROW_10.1, THROW_10.1.threads(2));
    let title = "Two threads throwing";
    let times = field.time((title, 5), &[vec![one, two]], sampler, report)?;
    let rate = |peer, case: Case| Some(1e3 * case.threads as f64 / times.get(peer, case)?);
    let gain = |peer| Some(rate(peer, two)? / rate(peer, one)?);
    let rows = rows(|peer| {
        [rate(peer, one), rate(peer, two), gain(peer)]
            .map(figure)
            .into()
    });
    let caption = format!("Millions of throw-10 a second. {}", times.summary);
    report.table(title, &caption, &["", "one", "two", "two / one"], &rows);
    for place in Place::BOTH {
        let what = format!("throughput of two threads / one, {}", place.name());
        report.target(what, AtLeast(1.9), gain(Peer::Direct(place)));
    }
    Ok(())
}

pub fn predictor(field: &mut Field, sampler: &mut Sampler, report: &mut Report) -> Result<()> {
    let (direct, relayed) = (Case::new(Workload::Descend), Case::new(Workload::Relay));
    let bases = [LOOP.1, direct, relayed];
    let title = "The return predictor";
    let groups = bases.map(|case| vec![case, case.failing(ALWAYS)]);
    let times = field.time((title, 6), &groups, sampler, report)?;
    let extra =
        |peer, case: Case| Some(times.get(peer, case.failing(ALWAYS))? - times.get(peer, case)?);
    let rows = rows(|peer| {
        let [none, one, five] = bases.map(|case| extra(peer, case));
        [
            none,
            one,
            five,
            five.zip(one).map(|(five, one)| (five - one) / 4.0),
        ]
        .map(figure)
        .into()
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
    report.table(title, &caption, &header, &rows);
    Ok(())
}

/// A row for each peer that has a figure.
fn rows(cells: impl Fn(Peer) -> Vec<String>) -> Vec<Row> {
    let row = |peer: Peer| {
        let cells = cells(peer);
        let name = if peer.is_ours() {
            format!("**{}**", peer.name())
        } else {
            peer.name()
        };
        let measured = cells.iter().any(|cell| *cell != figure(None));
        measured.then(|| [name].into_iter().chain(cells).collect())
    };
    Peer::all().filter_map(row).collect()
}

/// Times and counts `columns` for so many seconds, and adds their table.
fn counted_table(
    (title, seconds): (&str, u64),
    unit: &str,
    columns: &[Column],
    field: &mut Field,
    sampler: &mut Sampler,
    report: &mut Report,
) -> Result<Timings> {
    let groups = Vec::from_iter(columns.iter().map(|&(_, case)| vec![case]));
    let mut times = field.time((title, seconds), &groups, sampler, report)?;
    field.count(&groups.concat(), &mut times, report)?;
    table(report, title, unit, &times, columns);
    Ok(times)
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
    let cell = |peer, case| match (times.get(peer, case), times.instructions(peer, case)) {
        (time, None) => figure(time),
        (None, Some(count)) => format!("({count:.0})"),
        (time, Some(count)) => format!("{} ({count:.0})", figure(time)),
    };
    let rows = rows(|peer| columns.iter().map(|&(_, case)| cell(peer, case)).collect());
    let caption = format!(
        "Nanoseconds (and x86-64 instructions) {unit}. {}",
        times.summary
    );
    report.table(title, &caption, &header, &rows);
}

/// Adds a row for each of these workloads to the report's summary.
fn summarise(report: &mut Report, times: &Timings, workloads: &[Column]) {
    const PEERS: [(&str, Peer); 6] = [
        ("this crate", Peer::Direct(Place::Jit)),
        ("no try", Peer::NoTry(Place::Jit)),
        ("error flag", Peer::Flag(Place::Jit)),
        ("libc setjmp", Peer::Setjmp),
        ("tables", Peer::Tables),
        ("OCaml", Peer::Ocaml),
    ];
    let row = |name: &str, cells: [String; 6]| [name.into()].into_iter().chain(cells).collect();
    if report.summary.is_empty() {
        report
            .summary
            .push(row("", PEERS.map(|(name, _)| name.into())));
    }
    for &(name, case) in workloads {
        let cells = PEERS.map(|(_, peer)| figure(times.get(peer, case)));
        report.summary.push(row(name, cells));
    }
}

fn panels(report: &mut Report, times: &Timings, columns: &[Column]) {
    use Peer::*;
    let ours = [Direct, Personality, NoTry, Flag].map(|peer| peer(Place::Jit));
    let others = [Setjmp, Tables, Ocaml, RustResult, RustPanic, Gcc, ClangSjlj];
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
