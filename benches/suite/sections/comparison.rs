//! Tables that set each model beside Cranelift without this crate.

use cranelift_sjlj::Model;

use crate::report::{Row, figure, two_places};

/// `None` is Cranelift alone.
pub const COMPILERS: [Option<Model>; 4] = [
    None,
    Some(Model::Direct),
    Some(Model::Walk),
    Some(Model::Personality),
];

/// The contenders of one row.
pub fn group(row: &str) -> Vec<String> {
    let name = |compiler| format!("{row}, {}", name(compiler));
    COMPILERS.map(name).into()
}

pub fn name(compiler: Option<Model>) -> String {
    compiler.map_or("Cranelift".into(), |model| format!("{model:?}"))
}

pub fn header(baseline: &str) -> [&str; 8] {
    [
        "",
        baseline,
        "direct",
        "ratio",
        "walk",
        "ratio",
        "personality",
        "ratio",
    ]
}

/// Takes a figure for each of [`COMPILERS`].
pub fn row(name: &str, [alone, ours @ ..]: [f64; COMPILERS.len()]) -> Row {
    let ours = ours.map(|x| [figure(Some(x)), two_places(Some(x / alone))]);
    [[name.into(), figure(Some(alone))]]
        .into_iter()
        .chain(ours)
        .flatten()
        .collect()
}
