//! The source's own structure: what may import what.
//!
//! A file's imports are the paths in its code that start with `crate::` or `super::`, each followed
//! through the re-exports of `lib.rs` and `mod.rs` files to the file that defines the item.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use syn::visit::Visit;

/// A module, from the crate's root.
type Module = Vec<String>;
type Graph = BTreeMap<String, BTreeSet<String>>;

#[derive(Default)]
struct Source {
    /// Every path that it mentions, with the depth of inline modules there.
    paths: Vec<(usize, Module)>,
    /// The names that its `use` items bring in, outside inline modules.
    aliases: BTreeMap<String, Module>,
    depth: usize,
}

impl Source {
    fn add_use(&mut self, tree: &syn::UseTree, mut path: Module) {
        match tree {
            syn::UseTree::Path(step) => {
                path.push(step.ident.to_string());
                self.add_use(&step.tree, path);
            }
            syn::UseTree::Group(group) => group
                .items
                .iter()
                .for_each(|tree| self.add_use(tree, path.clone())),
            syn::UseTree::Name(syn::UseName { ident })
            | syn::UseTree::Rename(syn::UseRename { ident, .. }) => {
                path.extend((ident != "self").then(|| ident.to_string()));
                if self.depth == 0 {
                    (self.aliases).insert(path[path.len() - 1].clone(), path.clone());
                }
                self.paths.push((self.depth, path));
            }
            syn::UseTree::Glob(_) => self.paths.push((self.depth, path)),
        }
    }

    /// `syn` leaves the bodies of macros, such as `cfg_select!`, as tokens.
    fn add_tokens(&mut self, tokens: &impl ToString) {
        // A path from `$crate` is an import of whoever uses the macro.
        let text = tokens.to_string().replace("$ crate", "exported");
        let text = text.replace(" :: ", "::");
        let words = text.split(|c: char| !(c.is_alphanumeric() || "_:".contains(c)));
        let words = words.filter(|word| word.contains("::"));
        let paths = words.map(|word| (self.depth, word.split("::").map(String::from).collect()));
        self.paths.extend(paths);
    }
}

impl Visit<'_> for Source {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(&item.tree, Vec::new());
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        self.depth += 1;
        syn::visit::visit_item_mod(self, item);
        self.depth -= 1;
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let steps = path.segments.iter().map(|step| step.ident.to_string());
        self.paths.push((self.depth, steps.collect()));
        syn::visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.add_tokens(&call.tokens);
        self.visit_path(&call.path);
    }

    /// `pub(in crate::x)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

struct Crate(BTreeMap<Module, Source>);

impl Crate {
    /// The sources under a folder, without unit tests and other crates.
    fn read(folder: &str) -> Self {
        let mut files = BTreeMap::new();
        let mut work: Vec<(PathBuf, Module)> = vec![(
            Path::new(env!("CARGO_MANIFEST_DIR")).join(folder),
            Vec::new(),
        )];
        while let Some((folder, module)) = work.pop() {
            for entry in fs::read_dir(folder).unwrap() {
                let path = entry.unwrap().path();
                let name = path.file_stem().unwrap().to_str().unwrap();
                let child = [&module[..], &[name.to_owned()]].concat();
                if ["tests", "bin"].contains(&name) || path.join("Cargo.toml").exists() {
                    continue;
                } else if path.is_dir() {
                    work.push((path, child));
                } else if path.extension().is_some_and(|extension| extension == "rs") {
                    let mut source = Source::default();
                    source
                        .visit_file(&syn::parse_file(&fs::read_to_string(&path).unwrap()).unwrap());
                    let is_root = ["lib", "main", "mod"].contains(&name);
                    files.insert(if is_root { module.clone() } else { child }, source);
                }
            }
        }
        Self(files)
    }

    /// The file that defines what `path` means in the file `from`, if it is in this crate.
    fn resolve(&self, from: &Module, depth: usize, path: &[String]) -> Option<Module> {
        let supers = path.iter().take_while(|step| *step == "super").count();
        let child = [from, &path[..1]].concat();
        let (mut module, rest) = match path[0].as_str() {
            "crate" => (Vec::new(), &path[1..]),
            "super" => (
                from[..from.len().checked_sub(supers.saturating_sub(depth))?].to_vec(),
                &path[supers..],
            ),
            _ if path.len() > 1 && self.0.contains_key(&child) => (from.clone(), path),
            _ => return None,
        };
        for step in rest {
            let child = [&module[..], std::slice::from_ref(step)].concat();
            if self.0.contains_key(&child) {
                module = child;
            } else if let Some(alias) = self.0[&module]
                .aliases
                .get(step)
                .filter(|_| module != *from)
            {
                return self.resolve(&module, 0, alias);
            } else {
                break;
            }
        }
        Some(module)
    }

    /// The imports between modules, each cut to its first `levels` names.
    fn graph(&self, levels: usize) -> Graph {
        let node = |module: &Module| module[..levels.min(module.len())].join("::");
        let mut graph = Graph::new();
        for (module, source) in &self.0 {
            let used = source
                .paths
                .iter()
                .filter_map(|(depth, path)| self.resolve(module, *depth, path));
            let others = used
                .map(|used| node(&used))
                .filter(|used| *used != node(module));
            graph.entry(node(module)).or_default().extend(others);
        }
        graph
    }
}

/// What is left once everything that imports nothing, or that nothing imports, has been peeled off.
fn cycles(mut graph: Graph) -> Graph {
    loop {
        let nodes = BTreeSet::from_iter(graph.keys().cloned());
        graph
            .values_mut()
            .for_each(|used| used.retain(|node| nodes.contains(node)));
        let imported = BTreeSet::from_iter(graph.values().flatten().cloned());
        graph.retain(|node, used| !used.is_empty() && imported.contains(node));
        if graph.len() == nodes.len() {
            return graph;
        }
    }
}

#[test]
fn the_librarys_folders_have_no_cycle() {
    let graph = Crate::read("src").graph(1);
    assert!(graph["pipeline"].contains("lower") && graph["lower"].contains("analysis"));
    assert_eq!(cycles(graph), Graph::new());
}

#[test]
fn the_builders_files_have_no_cycle() {
    let mut graph = Crate::read("src").graph(usize::MAX);
    graph.retain(|file, _| file.starts_with("builder"));
    assert!(graph["builder::scope"].contains("builder::ladder"));
    assert_eq!(cycles(graph), Graph::new());
}

#[test]
fn the_other_crates_files_have_no_cycle() {
    for folder in ["runtime/src", "benches/suite", "src/bin/cranelift-sjlj"] {
        assert_eq!(
            cycles(Crate::read(folder).graph(usize::MAX)),
            Graph::new(),
            "{folder}"
        );
    }
}

#[test]
fn the_phases_see_only_the_plan() {
    let graph = Crate::read("src").graph(1);
    for phase in ["ir", "analysis", "prepare", "lower"] {
        assert!(
            !graph[phase].contains("config") && !graph[phase].contains("compiler"),
            "{phase}"
        );
    }
    assert!(!graph["ir"].contains("model") && !graph["analysis"].contains("model"));
}

#[test]
fn the_checker_shares_no_analysis() {
    let graph = Crate::read("src").graph(1);
    for part in ["analysis", "lower", "model", "plan", "prepare"] {
        assert!(!graph["check"].contains(part), "{part}");
    }
}

#[test]
fn a_cycle_is_found() {
    let mut graph = Crate::read("src").graph(1);
    graph.get_mut("plan").unwrap().insert("compiler".into());
    assert!(cycles(graph).contains_key("lower"));
}
