//! What only Windows has: its unwinder's rules, its thread-locals and its guard page.

use libtest_mimic::Trial;

use crate::cases::Case;
use crate::support::{Model, Result, WINDOWS, fixture, trial};
use crate::ways::Linked;

const MINGW: Linked = Linked::new(&WINDOWS, Model::Direct);

pub fn trials() -> Vec<Trial> {
    vec![trial("windows::epilogues", &MINGW.needs(), epilogues)]
}

fn epilogues() -> Result<()> {
    let build = MINGW.build()?;
    let source =
        Case::read("linked/catchers.clif").source + &Case::read("windows/epilogues.clif").source;
    let inputs = [
        fixture("files/windows/epilogues.c"),
        MINGW.compile(&build, &source, &[])?,
        build.runtime()?,
    ];
    build.run(&build.link(&inputs, &[])?)?.clean().map(drop)
}
