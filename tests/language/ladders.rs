//! What cleanups cost: the copies of each release, the flags, the pads, the throws and the bytes.

use std::panic::{RefUnwindSafe, UnwindSafe};

use anyhow::{Result, ensure};
use cranelift_sjlj::Model;
use cranelift_sjlj::builder::Scopes;
use cranelift_sjlj::codegen::ir::InstBuilder;
use libtest_mimic::Trial;

use crate::locals::{Release, Style, Subject};
use crate::source::{Build, Source, compiler, flags_in};
use crate::support::trial;

// The closures that it keeps take none of these away.
const _: fn(Scopes) = |scopes| {
    fn is_plain(_: impl std::fmt::Debug + Unpin + UnwindSafe + RefUnwindSafe) {}
    is_plain(scopes);
};

#[derive(Debug, PartialEq)]
struct Cost {
    releases: usize,
    flags: usize,
    pads: usize,
    throws: usize,
}

/// The inside of a scope, and its releases, flags, pads and throws.
const SHAPES: [(&str, Build, [usize; 4]); 10] = [
    (
        "an_owner_of_nothing_needs_no_handler",
        |f| {
            f.scopes.owner(&mut f.b)?;
            f.work().map(drop)
        },
        [0, 0, 0, 0],
    ),
    (
        "calls_share_one_ladder",
        |f| {
            (0..3).try_for_each(|_| f.own().map(drop))?;
            (0..5).try_for_each(|_| f.work().map(drop))
        },
        [6, 0, 3, 1],
    ),
    (
        "returns_share_one_ladder",
        |f| {
            for _ in 0..3 {
                f.own()?;
                f.exit_if(f.param, Source::return_variable)?;
            }
            f.return_variable()
        },
        [3 + 2, 0, 2, 1],
    ),
    (
        "nested_scopes_share_one_rethrow",
        |f| {
            f.own()?;
            f.scope(|f| {
                f.own()?;
                f.work().map(drop)
            })
        },
        [4, 0, 2, 1],
    ),
    (
        "a_moved_value_needs_no_handler",
        |f| {
            let x = f.own()?;
            f.cancel(x)?;
            f.work().map(drop)
        },
        [0, 0, 0, 0],
    ),
    (
        "a_move_in_an_abandoned_block_sets_no_flag",
        |f| {
            let x = f.own()?;
            f.maybe(|f| f.cancel(x))?;
            let [dead, next] = [(); 2].map(|()| f.b.create_block());
            f.b.ins().jump(next, &[]);
            f.enter(dead);
            f.cancel(x)?;
            f.enter(next);
            Ok(())
        },
        [1, 1, 0, 0],
    ),
    (
        "a_move_before_a_return_needs_no_flag",
        |f| {
            let x = f.own()?;
            f.scope(|f| {
                f.own()?;
                f.exit_if(f.param, |f| {
                    f.cancel(x)?;
                    f.return_variable()
                })?;
                f.return_variable()
            })
        },
        [2 + 2, 0, 1, 1],
    ),
    (
        "a_move_in_one_branch_needs_a_flag",
        |f| {
            let x = f.own()?;
            f.maybe(|f| f.cancel(x))
        },
        [1, 1, 0, 0],
    ),
    (
        "a_temporary_in_one_branch_needs_no_scope",
        |f| {
            f.maybe(|f| {
                let x = f.own()?;
                f.work()?;
                f.cancel(x)
            })?;
            f.work().map(drop)
        },
        [1, 0, 1, 1],
    ),
    (
        "each_exit_keeps_its_moves_through_a_finally",
        |f| {
            let x = f.own()?;
            let moves = |f: &mut Source| {
                f.exit_if(f.param, |f| {
                    f.cancel(x)?;
                    f.return_variable()
                })
            };
            f.try_finally(moves, |_| Ok(()))?;
            f.cancel(x)
        },
        [0, 0, 0, 0],
    ),
];

fn costs(body: Build, [releases, flags, pads, throws]: [usize; 4]) -> Result<()> {
    let func = Source::build(|f| f.scope(body))?;
    for model in [Model::Direct, Model::Walk, Model::Personality] {
        let stats = compiler(model, "speed")?.describe(&func)?.stats;
        let found = Cost {
            releases: func.to_string().matches("call fn1(").count(),
            flags: flags_in(&func),
            pads: stats.landing_pads,
            throws: stats.throws,
        };
        let expected = Cost {
            releases,
            flags,
            pads,
            throws,
        };
        ensure!(found == expected, "{found:?}, not {expected:?}:\n{func}");
    }
    Ok(())
}

fn a_frame_with_only_cleanups_never_resumes() -> Result<()> {
    let func = Source::build(|f| f.scope(SHAPES[1].1))?;
    let notes = compiler(Model::Direct, "speed")?
        .describe(&func)?
        .explanation;
    for wanted in ["saves no registers", "jumps by itself"] {
        ensure!(notes.iter().any(|note| note.contains(wanted)), "{notes:#?}");
    }
    Ok(())
}

fn many_locals_are_as_small_as_with_a_flag() -> Result<()> {
    for release in [Release::Call, Release::Inline] {
        let size = |style| Subject::new(style, release, true)?.compile();
        let (flag, cleanups) = (size(Style::Flag)?, size(Style::Cleanups)?);
        ensure!(
            4 * cleanups <= 5 * flag && cleanups < size(Style::Finally)?,
            "{release:?}: {cleanups} bytes, and {flag} with an error flag"
        );
    }
    Ok(())
}

pub fn trials() -> Vec<Trial> {
    let shapes = SHAPES.map(|(name, body, cost)| {
        trial(format!("ladders::{name}"), &[], move || costs(body, cost))
    });
    let others = [
        trial(
            "ladders::a_frame_with_only_cleanups_never_resumes",
            &[],
            a_frame_with_only_cleanups_never_resumes,
        ),
        trial(
            "ladders::many_locals_are_as_small_as_with_a_flag",
            &[],
            many_locals_are_as_small_as_with_a_flag,
        ),
    ];
    shapes.into_iter().chain(others).collect()
}
