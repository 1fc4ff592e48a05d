//! The programs of the behavioural suite.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::fixture;

#[derive(Clone)]
pub struct Case {
    pub name: String,
    pub source: String,
}

impl Case {
    pub fn read(path: impl AsRef<Path>) -> Self {
        let path = fixture("files").join(path);
        let name = path
            .file_stem()
            .unwrap()
            .to_string_lossy()
            .replace('-', "_");
        Self {
            name,
            source: fs::read_to_string(&path).unwrap(),
        }
    }

    /// The words of a `; KEY: ...` line.
    pub fn directive(&self, key: &str) -> Option<Vec<&str>> {
        directive(&self.source, key)
    }
}

fn directive<'a>(source: &'a str, key: &str) -> Option<Vec<&'a str>> {
    let prefix = format!("; {key}:");
    let words = source.lines().find_map(|line| line.strip_prefix(&prefix))?;
    Some(words.split_whitespace().collect())
}

/// The arguments that a program's `; options:` line has for the tool.
pub fn options(source: &str) -> Vec<&str> {
    directive(source, "options").unwrap_or_default()
}

/// The CLIF files of a directory, in order.
pub fn files_in(directory: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(fixture("files").join(directory)).unwrap();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| {
        path.extension()
            .is_some_and(|extension| extension == "clif")
    });
    paths.sort();
    paths
}

/// The files in `run/`, unless an `; only:` line leaves `architecture` out, and the templates.
pub fn for_architecture(architecture: &str) -> Vec<Case> {
    let mut cases: Vec<Case> = files_in("run").into_iter().map(Case::read).collect();
    cases.retain(|case| {
        case.directive("only")
            .is_none_or(|only| only.contains(&architecture))
    });

    let types = |types: &'static [Type]| types.iter().map(Type::substitutions);
    cases.push(fill("value-type", "integers", types(INTEGERS)));
    cases.push(fill("value-type", "floats", types(FLOATS)));
    cases.push(fill("value-type", "vectors", types(VECTORS)));

    let conventions = conventions(architecture);
    for caller in conventions {
        let pairs = conventions
            .iter()
            .map(|callee| vec![("$CALLER", *caller), ("$CALLEE", *callee)]);
        cases.push(fill("convention", caller, pairs));
        // Cranelift's module allows one signature for a name, so these cannot share a file.
        cases.push(fill("intrinsics", caller, [vec![("$CONVENTION", *caller)]]));
    }
    cases
}

/// Those that return results. `preserve_all` has a file of its own.
fn conventions(architecture: &str) -> &'static [&'static str] {
    match architecture {
        "x86_64" => &["fast", "tail", "system_v", "windows_fastcall", "winch"],
        "aarch64" => &[
            "fast",
            "tail",
            "system_v",
            "windows_fastcall",
            "apple_aarch64",
            "winch",
        ],
        _ => &["fast", "tail", "system_v"],
    }
}

type Substitutions = Vec<(&'static str, &'static str)>;

/// One program with a copy of the template for each set of substitutions.
fn fill(template: &str, variant: &str, copies: impl IntoIterator<Item = Substitutions>) -> Case {
    let template = Case::read(format!("templates/{template}.clif"));
    let mut source = Case::read("templates/helpers.clif").source;
    for copy in copies {
        source += &copy
            .iter()
            .fold(template.source.clone(), |text, (from, to)| {
                text.replace(from, to)
            });
    }
    Case {
        name: format!("{}_{variant}", template.name),
        source,
    }
}

/// A type, four values of it, and the instructions that make the last of them as `v4`.
struct Type(&'static str, [&'static str; 4], &'static str);

impl Type {
    fn substitutions(&self) -> Substitutions {
        let &Self(name, [a, b, c, d], make) = self;
        vec![
            ("$TYPE", name),
            ("$A", a),
            ("$B", b),
            ("$C", c),
            ("$D", d),
            ("$MAKE_V4", make),
        ]
    }
}

#[rustfmt::skip]
const INTEGERS: &[Type] = &[
    Type("i8", ["1", "-2", "127", "-128"], "v4 = iconst.i8 -128"),
    Type("i16", ["1", "-2", "0x7f01", "0x1234"], "v4 = iconst.i16 0x1234"),
    Type("i32", ["1", "-2", "0x7f000001", "-9"], "v4 = iconst.i32 -9"),
    Type("i64", ["1", "-2", "0x7f00000000000001", "0x100000002"], "v4 = iconst.i64 0x100000002"),
    Type("i128", ["0x10000000000000002", "-2", "0x30000000000000004", "0x50000000000000005"],
        "v9 = iconst.i64 5\n    v4 = iconcat v9, v9"),
];

#[rustfmt::skip]
const FLOATS: &[Type] = &[
    Type("f16", ["0x1.0", "-0x2.0", "0x1.004p0", "Inf"], "v4 = f16const Inf"),
    Type("f32", ["0x1.0", "-0x2.0", "0x1.000002p0", "Inf"], "v4 = f32const Inf"),
    Type("f64", ["0x1.0", "-0x2.0", "0x1.0000000000001p0", "0x9.0"], "v4 = f64const 0x9.0"),
    Type("f128", ["0x1.0", "-0x2.0", "0x1.0000000000000000000000000001p0", "0x9.0"], "v4 = f128const 0x9.0"),
];

#[rustfmt::skip]
const VECTORS: &[Type] = &[
    Type("i8x16", ["0x01000000000000000000000000000002", "0x03000000000000000000000000000004",
        "0x05000000000000000000000000000006", "0x07000000000000000000000000000008"],
        "v4 = vconst.i8x16 0x07000000000000000000000000000008"),
    Type("i16x8", ["[1 0 0 0 0 0 0 2]", "[3 0 0 0 0 0 0 4]", "[5 0 0 0 0 0 0 6]", "[7 0 0 0 0 0 0 8]"],
        "v4 = vconst.i16x8 [7 0 0 0 0 0 0 8]"),
    Type("i32x4", ["[1 2 3 4]", "[5 6 7 8]", "[9 8 7 6]", "[5 4 3 2]"], "v4 = vconst.i32x4 [5 4 3 2]"),
    Type("i64x2", ["[1 2]", "[3 4]", "[5 6]", "[7 8]"], "v4 = vconst.i64x2 [7 8]"),
    Type("f32x4", ["[0x1.0 0.0 0.0 0x2.0]", "[0x3.0 0.0 0.0 0x4.0]", "[0x5.0 0.0 0.0 0x6.0]",
        "[0x7.0 0.0 0.0 0x8.0]"], "v4 = vconst.f32x4 [0x7.0 0.0 0.0 0x8.0]"),
    Type("f64x2", ["[0x1.0 0x2.0]", "[0x3.0 0x4.0]", "[0x5.0 0x6.0]", "[0x7.0 0x8.0]"],
        "v4 = vconst.f64x2 [0x7.0 0x8.0]"),
];
