//! The sections that time the workloads on every peer.

use anyhow::Result;

use super::cases::*;
use crate::field::{Field, Timings};
use crate::measure::Sampler;
use crate::peers::{Peer, Place};
use crate::report::chart::{Bar, Panel};
use crate::report::{Report, Row, figure};
use crate::workload::{ALWAYS, Case, Workload};

pub fn entering(field: &mut Field, sampler: &mut Sampler, report: &mut Report) -> Result<()> {
    let columns = [ENTER, EARLY_EXIT, LOOP, RETURN_10];
    let heading = ("When nothing is thrown", 6);
    let times = counted_table(heading, "per iteration", &columns, field, sampler, report)?;
    panels(report, &times, &[ENTER, LOOP]);
    summarise(report, &times, &[ENTER, LOOP]);
    Ok(())
}

pub fn throwing(field: &mut Field, sampler: &mut Sampler, report: &mut Report) -> Result<()> {
    let columns = [THROW_1, THROW_10, THROW_100, CLEANUP_10];
    let unit = "to enter the try, descend, throw and catch";
    let times = counted_table(("Throwing", 6), unit, &columns, field, sampler, report)?;
    panels(report, &times, &columns);
    summarise(report, &times, &columns);
    Ok(())
}

pub fn cleaning(field: &mut Field, sampler: &mut Sampler, report: &mut Report) -> Result<()> {
    let columns = [FINALLY_RETURN, FINALLY_THROW, BOXED_FIB, TREES];
    let heading = ("A cleanup in every frame", 6);
    let times = counted_table(heading, "per iteration", &columns, field, sampler, report)?;
    summarise(report, &times, &columns);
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
    const PEERS: [(&str, Peer); 7] = [
        ("direct model", Peer::Direct(Place::Jit)),
        ("walk model", Peer::Walk(Place::Jit)),
        ("no try", Peer::NoTry(Place::Jit)),
        ("error flag", Peer::Flag(Place::Jit)),
        ("libc setjmp", Peer::Setjmp),
        ("tables", Peer::Tables),
        ("OCaml", Peer::Ocaml),
    ];
    let row = |name: &str, cells: [String; 7]| [name.into()].into_iter().chain(cells).collect();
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
    let ours = [Direct, Walk, Personality, NoTry, Flag].map(|peer| peer(Place::Jit));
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
