//! The manifest for each later Cranelift follows from the root's.
//!
//! `SNAPSHOTS=overwrite cargo test --all-features --test versions` writes them.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use snapbox::{Assert, Data};

/// The root manifest's Cranelift.
const OLDEST: &str = "0.135";
/// Each later Cranelift, and the Rust that it asks for.
const LATER: [(&str, &str); 2] = [("0.136", "1.96"), ("0.137", "1.97")];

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
fn settings(header: &str, entries: &[&str], (version, rust): (&str, &str)) -> Vec<String> {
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
        "[lib]" => vec!["name = \"cranelift_sjlj\"".into(), path("src/lib.rs")],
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
fn manifest(later @ (version, _): (&str, &str)) -> String {
    let mut text = String::from("# tests/versions derives this file from the root's manifest.\n");
    for (header, mut entries) in tables(&read("Cargo.toml")) {
        match header {
            "[[bench]]" => continue,
            "[workspace]" => entries.clear(),
            _ => {}
        }
        let own = settings(header, &entries, later);
        entries.retain(|entry| own.iter().all(|own| key(own) != key(entry)));
        entries.retain(|entry| key(entry) != Some("wasmtime-unwinder"));
        let inherited = entries.iter().map(|entry| {
            entry
                .replace(&format!("\"{OLDEST}\""), &format!("\"{version}\""))
                .replace("path = \"runtime\"", &format!("path = \"{UP}/runtime\""))
                .replace(", features = [\"wasmtime-unwinder\"]", "")
        });
        text += &format!("\n{header}\n");
        text.extend(own.into_iter().chain(inherited).map(|entry| entry + "\n"));
    }
    text
}

#[test]
fn each_manifest_follows_from_the_roots() {
    for later @ (version, _) in LATER {
        let path = root().join(FOLDER).join(version).join("Cargo.toml");
        Assert::new()
            .action_env("SNAPSHOTS")
            .eq(manifest(later), Data::read_from(&path, None).raw());
    }
}

#[test]
fn each_lock_file_has_only_its_own_cranelift() {
    let later = LATER.map(|(version, _)| (version, Path::new(FOLDER).join(version)));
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
    for (version, rust) in LATER {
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
