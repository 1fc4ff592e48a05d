//! The manifest for each later Cranelift follows from the root's.
//!
//! `SNAPSHOTS=overwrite cargo test --all-features --test versions` writes them.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use snapbox::{Assert, Data};

/// The root manifest's Cranelift.
const OLDEST: &str = "0.135";
const LATER: [Later; 4] = [
    Later::new("0.136", "1.96", &[]),
    Later::new("0.137", "1.97", &[]),
    Later::new("0.138", "1.97", &["cranelift-reader", "cli"]),
    Later::new(
        "0.139",
        "1.98",
        &["cranelift-reader", "cli", "cranelift-object", "object"],
    ),
];

#[derive(Clone, Copy)]
struct Later {
    version: &'static str,
    /// The Rust that it asks for.
    rust: &'static str,
    /// The crates that the registry does not have in that version, and the features that need them.
    lacks: &'static [&'static str],
}

impl Later {
    const fn new(
        version: &'static str,
        rust: &'static str,
        lacks: &'static [&'static str],
    ) -> Self {
        Self {
            version,
            rust,
            lacks,
        }
    }

    /// They all read IR from text, and so do the tool and the examples among them.
    fn has_tests(self) -> bool {
        self.lacks.is_empty()
    }

    fn has_target(self, header: &str, entries: &[&str]) -> bool {
        let needs = |feature| {
            entries.iter().any(|it| {
                key(it) == Some("required-features") && it.contains(&format!("\"{feature}\""))
            })
        };
        match header {
            "[[bench]]" => false,
            "[[test]]" | "[[bin]]" => self.has_tests(),
            "[[example]]" => {
                !self.lacks.iter().any(needs)
                    && (self.has_tests() || !source_of("examples", entries).starts_with("tests"))
            }
            _ => self.has_tests() || !header.starts_with("[target."),
        }
    }
}

const FOLDER: &str = "src/cranelift/versions";
/// From a manifest in that folder to the root.
const UP: &str = "../../../..";

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(root().join(path)).unwrap()
}

fn package_name(version: &str) -> String {
    format!("cranelift-sjlj-{}", version.strip_prefix("0.").unwrap())
}

/// Each table's header and its entries, without comments or blank lines.
fn tables(manifest: &str) -> Vec<(&str, Vec<&str>)> {
    let mut tables = Vec::new();
    for line in manifest.lines() {
        if line.starts_with('[') {
            tables.push((line, Vec::new()));
        } else if !line.is_empty() && !line.starts_with('#') {
            tables.last_mut().unwrap().1.push(line);
        }
    }
    tables
}

/// The string that an entry gives to `key`.
fn value<'a>(entries: &[&'a str], key: &str) -> Option<&'a str> {
    let start = format!("{key} = \"");
    (entries.iter()).find_map(|entry| entry.strip_prefix(&start)?.strip_suffix('"'))
}

/// Where Cargo finds a target of the root package.
fn source_of(folder: &str, entries: &[&str]) -> String {
    let name = value(entries, "name").unwrap();
    let usual = [
        format!("{folder}/{name}.rs"),
        format!("{folder}/{name}/main.rs"),
    ];
    (value(entries, "path").map(String::from).into_iter())
        .chain(usual)
        .find(|path| root().join(path).is_file())
        .unwrap()
}

/// The entries that a later manifest sets in a table, in place of any that the root's has.
fn settings(header: &str, entries: &[&str], later: Later) -> Vec<String> {
    let Later { version, rust, .. } = later;
    let path = |source: &str| format!("path = \"{UP}/{source}\"");
    match header {
        "[package]" => vec![
            format!("name = \"{}\"", package_name(version)),
            format!(
                "description = \"{}, for Cranelift {version}\"",
                value(entries, "description").unwrap()
            ),
            format!("readme = \"{UP}/README.md\""),
            format!(
                "documentation = \"https://docs.rs/{}\"",
                package_name(version)
            ),
            format!("rust-version = \"{rust}\""),
            format!("build = \"{UP}/{FOLDER}/build.rs\""),
            "autotests = false".into(),
        ],
        "[lib]" => {
            let off = ["test = false", "doctest = false"].map(String::from);
            let own = ["name = \"cranelift_sjlj\"".into(), path("src/lib.rs")];
            (own.into_iter()
                .chain(off.into_iter().filter(|_| !later.has_tests())))
            .collect()
        }
        "[[bin]]" => vec![path(&source_of("src/bin", entries))],
        "[[example]]" => vec![path(&source_of("examples", entries))],
        "[[test]]" => vec![path(&source_of("tests", entries))],
        _ => Vec::new(),
    }
}

fn key(entry: &str) -> Option<&str> {
    entry.split([' ', '.']).next()
}

/// It is a workspace of its own, so that the root's lock file has one Cranelift. It has no
/// benchmarks, nor Wasmtime's unwinder, which only they use.
fn manifest(later: Later) -> String {
    let version = later.version;
    let mut text = String::from("# tests/versions derives this file from the root's manifest.\n");
    for (header, mut entries) in tables(&read("Cargo.toml")) {
        match header {
            _ if !later.has_target(header, &entries) => continue,
            "[workspace]" => entries.clear(),
            _ => {}
        }
        // The further lines of an entry are indented, or close its list.
        let mut is_kept = true;
        entries.retain(|entry| {
            if !entry.starts_with([' ', ']']) {
                is_kept = !later.lacks.iter().any(|&lacked| key(entry) == Some(lacked));
            }
            is_kept
        });
        // The features come first. Without one, an optional dependency would become a feature itself.
        let is_unused = |entry: &str| {
            entry.contains("optional = true")
                && !text.contains(&format!("\"dep:{}\"", key(entry).unwrap()))
        };
        entries.retain(|entry| !is_unused(entry));
        let own = settings(header, &entries, later);
        entries.retain(|entry| own.iter().all(|own| key(own) != key(entry)));
        entries.retain(|entry| key(entry) != Some("wasmtime-unwinder"));
        let inherited = entries.iter().map(|entry| {
            entry
                .replace(&format!("\"{OLDEST}\""), &format!("\"{version}\""))
                .replace("path = \"runtime\"", &format!("path = \"{UP}/runtime\""))
                .replace(", features = [\"wasmtime-unwinder\"]", "")
                .replace(
                    if later.lacks.contains(&"object") {
                        ", \"object\"]"
                    } else {
                        "]"
                    },
                    "]",
                )
        });
        text += &format!("\n{header}\n");
        text.extend(own.into_iter().chain(inherited).map(|entry| entry + "\n"));
    }
    text
}

#[test]
fn each_manifest_follows_from_the_roots() {
    for later in LATER {
        let path = root().join(FOLDER).join(later.version).join("Cargo.toml");
        Assert::new()
            .action_env("SNAPSHOTS")
            .eq(manifest(later), Data::read_from(&path, None).raw());
    }
}

#[test]
fn each_lock_file_has_only_its_own_cranelift() {
    let later = LATER.map(|Later { version, .. }| (version, Path::new(FOLDER).join(version)));
    for (version, folder) in [(OLDEST, PathBuf::new())].into_iter().chain(later) {
        let lock = read(folder.join("Cargo.lock"));
        let locked = tables_of_lock(&lock).filter_map(|entries| {
            let name = value(&entries, "name")?;
            let (minor, _patch) = value(&entries, "version")?.rsplit_once('.')?;
            (name.starts_with("cranelift-") && !name.contains("sjlj")).then_some(minor)
        });
        assert_eq!(BTreeSet::from_iter(locked), [version].into());
    }
}

fn tables_of_lock(lock: &str) -> impl Iterator<Item = Vec<&str>> {
    (lock.split("[[package]]").skip(1)).map(|package| package.lines().collect())
}

#[test]
fn the_readme_has_a_row_for_each_version() {
    let readme = read("README.md");
    for Later { version, rust, .. } in LATER {
        let start = format!("| {version} | {rust} | `{} = ", package_name(version));
        assert!(readme.lines().any(|row| row.starts_with(&start)), "{start}");
    }
}

#[test]
fn only_one_folder_asks_for_the_version() {
    let needle = ["cranelift", "since"].join("_");
    let mut work = Vec::from(["src", "examples", "benches", "tests"].map(|name| root().join(name)));
    let mut asking = BTreeSet::new();
    while let Some(path) = work.pop() {
        if path.is_dir() && !path.ends_with("target") {
            work.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension() == Some("rs".as_ref()) && read(&path).contains(&needle) {
            asking.insert(path.parent().unwrap().to_owned());
        }
    }
    assert_eq!(asking, [root().join(FOLDER)].into());
}
