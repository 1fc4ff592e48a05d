//! Inlined rethrows, as the compiler writes them and with one thing changed each time.

use cranelift_codegen::isa;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_reader::parse_functions;

use crate::check::rethrows;
use crate::{ChainLocation, Compiler, Config};

const CLEANUP: &str = "
function %f() system_v {
    sig0 = () system_v
    fn0 = %work sig0
    fn1 = %sjlj_throw(i32, i64, i64) system_v
block0:
    try_call fn0(), sig0, block1, [default: block2(exn0, exn1)]
block1:
    return
block2(v0: i64, v1: i64):
    v2 = iconst.i32 5
    call fn1(v2, v0, v1)
    trap user1
}";

fn lowered(chain: ChainLocation) -> String {
    let mut flags = settings::builder();
    flags.set("opt_level", "speed").unwrap();
    let isa = isa::lookup_by_name("x86_64-unknown-linux-gnu").unwrap();
    let isa = isa.finish(settings::Flags::new(flags)).unwrap();
    let compiler = Compiler::new(&*isa, Config::default().chain(chain)).unwrap();
    let listing = compiler.describe(&parse_functions(CLEANUP).unwrap()[0]);
    listing.unwrap().ir
}

fn is_accepted(text: &str) -> bool {
    let func = parse_functions(text)
        .expect("the test's IR parses")
        .remove(0);
    rethrows(&func, None).is_ok()
}

/// The line with each number or value in it changed in turn. `other` is a value that is in scope.
fn changes_of(line: &str, other: &str) -> Vec<String> {
    let code = line.split(';').next().unwrap_or_default();
    let start = code.find('=').unwrap_or(0);
    let words = code[start..].split([' ', ',', '(', ')', '+']);
    let changes = words.filter_map(|word| match word.strip_prefix('v') {
        Some(number) if number.parse::<u32>().is_ok() => Some((word, other.to_owned())),
        _ => Some((word, (word.parse::<u32>().ok()? + 8).to_string())),
    });
    let at = |word: &str| word.as_ptr().addr() - code.as_ptr().addr();
    let changed = |(word, new): (&str, String)| {
        format!(
            "{}{new}{}",
            &code[..at(word)],
            &code[at(word) + word.len()..]
        )
    };
    changes.map(changed).collect()
}

#[test]
fn any_other_operand_or_offset_is_refused() {
    for chain in [ChainLocation::ThreadLocal, ChainLocation::Global] {
        let text = lowered(chain);
        assert!(is_accepted(&text), "{text}");

        let lines = Vec::from_iter(text.lines());
        let find = |from: usize, text: &str| {
            from + (lines[from..].iter().position(|line| line.contains(text))).unwrap()
        };
        let head = find(find(0, "iconst.i32 5"), "= load.i64");
        let hooks = find(head, "= symbol_value");
        let throw = find(0, "trap user1") - 1;
        let written = (head..=find(head, "brif")).chain(hooks..=find(hooks, "call fn"));
        let mut refused = 0;
        for at in written.chain([throw]) {
            for change in changes_of(lines[at], "v999") {
                let mut changed = lines.clone();
                changed[at] = &change;
                let changed = changed
                    .join("\n")
                    .replace("block0:", "block0:\n v999 = iconst.i64 3");
                assert!(!is_accepted(&changed), "{change}\n{changed}");
                refused += 1;
            }
        }
        assert!(refused > 25, "{refused}");
    }
}
