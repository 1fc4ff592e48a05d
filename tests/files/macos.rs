//! What is particular to Mach-O: its unwind tables and its thread-locals.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};
use cranelift_sjlj::runtime::abi::symbol::{THREAD_CHAIN, THREAD_HEAD};
use libtest_mimic::Trial;
use object::{Object, ObjectSection, ObjectSymbol, SectionFlags, SymbolKind};

use crate::cases::Case;
use crate::support::{Build, Imitation, Model, Need, Result, Run, fixture, trial};
use crate::ways::Linked;

const OBJDUMP: &str = "llvm-objdump-16";

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for way in Linked::MACOS {
        let mut add = |name: &str, tools: &[Need], test: fn(Linked) -> Result<()>| {
            let name = format!("macos::{name}::{}", way.name());
            let needs = [&way.needs(), tools].concat();
            trials.push(trial(name, &needs, move || test(way)));
        };
        add("first_access", &[], first_access);
        add("indexed", &[Need::Program(OBJDUMP)], functions_are_indexed);
        add("forced_unwind", &[], |way| {
            run(way, catchers, "forced-unwind.c")
        });
        add("weak_duplicates", &[], weak_duplicates);
        if way.model == Model::Direct {
            add("no_call_for_the_chain", &[], no_call_for_the_chain);
        }
        if way.model == Model::Direct && !way.prefers_crate {
            add("personality_routines", &[], personality_routines);
        }
        if Imitation::of(way.target).is_some() {
            add("tables_are_like_clangs", &[], tables_are_like_clangs);
            // A real Mac has no barriers.
            add("threads", &[], |way| run(way, catchers, "threads.c"));
        }
    }
    trials
}

fn catchers(way: Linked, build: &Build) -> Result<PathBuf> {
    way.compile(build, &Case::read("linked/catchers.clif").source, &[])
}

fn run(way: Linked, object: fn(Linked, &Build) -> Result<PathBuf>, main: &str) -> Result<()> {
    let build = way.build()?;
    let program = way.link(&build, object(way, &build)?, &[main])?;
    build.run(&program)?.clean().map(drop)
}

/// The function has more vectors live across its link than dyld keeps.
fn first_access(way: Linked) -> Result<()> {
    let object = |way: Linked, build: &Build| {
        let (mut loads, mut sums) = (String::new(), String::new());
        for n in 0..24 {
            writeln!(loads, "v{} = load.i64x2 v1+{}", 100 + n, 16 * n)?;
            writeln!(sums, "v{} = iadd v{}, v{}", 201 + n, 200 + n, 100 + n)?;
        }
        let source = format!(
            "function %sum_after_catching(i64, i64) -> i64x2 {{
                sig0 = (i64)
            block0(v0: i64, v1: i64):
                {loads}
                try_call_indirect v0(v1), sig0, block1, [tag1: block2]
            block1:
                trap user1
            block2:
                v200 = vconst.i64x2 [0 0]
                {sums}
                return v224
            }}"
        );
        way.compile(build, &source, &[])
    };
    run(way, object, "first-access.c")
}

fn no_call_for_the_chain(way: Linked) -> Result<()> {
    let build = way.build()?;
    let bytes = fs::read(catchers(way, &build)?)?;
    let file = object::File::parse(&*bytes)?;
    let imports = |name| file.symbol_by_name(&format!("_{name}")).is_some();
    ensure!(imports(THREAD_HEAD) && !imports(THREAD_CHAIN));
    Ok(())
}

/// The linker has put each exported function in `__unwind_info`, with the place of its own FDE.
fn functions_are_indexed(way: Linked) -> Result<()> {
    let build = way.build()?;
    let source = Case::read("run/throw-in-cleanup.clif").source;
    let object = fs::read(way.compile(&build, &source, &[])?)?;
    let object = object::File::parse(&*object)?;
    let program = way.link_with_main(&build, &source)?;
    let dump = |option| Command::new(OBJDUMP).arg(option).arg(&program).run();
    let (index, frames) = (dump("--unwind-info")?.clean()?, dump("--dwarf=frames")?);

    let bytes = fs::read(&program)?;
    let program = object::File::parse(&*bytes)?;
    let base = program.symbol_by_name("__mh_execute_header");
    let base = base.context("no header")?.address();
    let mut places = BTreeSet::new();
    for function in object.symbols().filter(|symbol| symbol.is_global()) {
        let is_function = function.kind() == SymbolKind::Text && function.is_definition();
        // The linker may have stripped it.
        let Some(linked) = (program.symbol_by_name(function.name()?)).filter(|_| is_function)
        else {
            continue;
        };
        let start = format!(
            "function offset={:#010x}, encoding",
            linked.address() - base
        );
        let row = index.stdout.lines().find(|row| row.contains(&start));
        let (_, encoding) = (row.and_then(|row| row.rsplit_once("=0x")))
            .with_context(|| format!("no row for {linked:?}: {index}"))?;
        let place = u32::from_str_radix(encoding, 16)? & 0xff_ffff;
        let range = format!("pc={:08x}...", linked.address());
        let is_its_own =
            |fde: &str| fde.starts_with(&format!("{place:08x} ")) && fde.contains(&range);
        ensure!(frames.stdout.lines().any(is_its_own), "{row:?}: {frames}");
        places.insert(place);
    }
    ensure!(places.len() > 1, "{index}");
    Ok(())
}

/// The linker drops one of two weak definitions, and must drop that one's tables with it.
fn weak_duplicates(way: Linked) -> Result<()> {
    let build = way.build()?;
    let object = catchers(way, &build)?;
    let mut bytes = fs::read(&object)?;
    weaken_definitions(&mut bytes)?;
    for main in ["backtrace.c", "forced-unwind.c"] {
        let inputs = [
            fixture("files/linked").join(main),
            build.write("first.o", &bytes)?,
            build.write("second.o", &bytes)?,
            build.runtime()?,
        ];
        build.run(&build.link(&inputs, &[])?)?.clean()?;
    }
    Ok(())
}

/// As `Linkage::Preemptible` does, which the tool cannot ask for.
fn weaken_definitions(bytes: &mut [u8]) -> Result<()> {
    use object::macho::{N_WEAK_DEF, Nlist64};
    use object::read::macho::{MachOFile64, Nlist};
    let file = MachOFile64::<object::Endianness>::parse(&*bytes)?;
    let is_exported = |symbol: &&Nlist64<_>| symbol.is_definition() && symbol.n_type & 1 != 0;
    let symbols = file.macho_symbol_table().iter().filter(is_exported);
    let offset = |symbol: &Nlist64<_>| (&raw const symbol.n_desc).addr() - bytes.as_ptr().addr();
    for offset in Vec::from_iter(symbols.map(offset)) {
        bytes[offset] |= N_WEAK_DEF as u8;
    }
    Ok(())
}

/// An image has room for three. Ours takes one, and none without tables.
fn personality_routines(way: Linked) -> Result<()> {
    let build = way.build()?;
    let source = Case::read("run/throw-in-cleanup.clif").source;
    let link = |others: usize, options: &[&str]| -> Result<_> {
        let options = [options, &["--backtraces"]].concat();
        let runtime = build.path("runtime.o");
        let mut tool = build.tool("runtime");
        tool.args(&options).arg("-o").arg(&runtime).run()?.clean()?;
        let inputs = [
            way.compile(&build, &source, &[&options[..], &["--with-main"]].concat())?,
            build.write("others.s", with_routines(others))?,
            runtime,
        ];
        build.linker("program", &inputs).run()
    };
    for (others, options) in [(2, &[][..]), (3, &["--no-unwind-info"])] {
        link(others, options)?.clean()?;
        build.run(&build.path("program"))?.clean()?;
    }
    // Not every linker counts ours, and a real Mac may have any.
    if Imitation::of(way.target).is_some() {
        (link(3, &[])?.failure()?).stderr_has("too many personalit")?;
    }
    Ok(())
}

/// Assembly for functions that each are their own personality routine.
fn with_routines(count: usize) -> String {
    let function = |n| {
        format!(
            ".globl _routine{n}
            .p2align 2
            _routine{n}:
            .cfi_startproc
            .cfi_personality 155, _routine{n}
            .cfi_def_cfa_offset 16
            ret
            .cfi_endproc\n"
        )
    };
    (0..count).map(function).collect()
}

/// What linkers and unwinders go by, in the tables of an object's first function.
#[derive(Debug, PartialEq)]
struct Form {
    sections: [(String, SectionFlags); 2],
    augmentation: Vec<u8>,
    pointer_encoding: u8,
    compact_encoding: Vec<u8>,
}

impl Form {
    fn of(object: &Path) -> Result<Self> {
        let bytes = fs::read(object)?;
        let file = object::File::parse(&*bytes)?;
        let section = |name| file.section_by_name(name).context(name);
        let (frames, rows) = (section("__eh_frame")?, section("__compact_unwind")?);
        let describe = |section: &object::Section<'_, '_>| -> Result<_> {
            let segment = section.segment_name()?.context("no segment")?;
            Ok((segment.to_owned(), section.flags()))
        };
        let cie = &frames.data()?[9..];
        let letters = cie.iter().position(|&c| c == 0).context("no end")?;
        Ok(Self {
            sections: [describe(&frames)?, describe(&rows)?],
            augmentation: cie[..letters].into(),
            // After two factors, a register and a length.
            pointer_encoding: cie[letters + 5],
            compact_encoding: rows.data()?[12..16].into(),
        })
    }
}

/// Ours strip a signature themselves, so they name no key even where the code signs.
fn tables_are_like_clangs(way: Linked) -> Result<()> {
    let build = way.build()?;
    // No compact encoding can say what the escape does.
    let source = r#"void g(void); int f(void) { g(); __asm__(".cfi_escape 0x2e, 0"); return 0; }"#;
    (way.target.cc())
        .args(["-c", "-O2", "-funwind-tables"])
        .arg(build.write("clangs.c", source)?)
        .arg("-o")
        .arg(build.path("clangs.o"))
        .run()?
        .clean()?;
    let plain = Case::read("abort/without-try.clif").source;
    let ours = Form::of(&way.compile(&build, &plain, &[])?)?;
    let clangs = Form::of(&build.path("clangs.o"))?;
    ensure!(ours == clangs, "{ours:?}\n{clangs:?}");
    Ok(())
}
