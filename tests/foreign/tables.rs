//! Our exception tables, read back from an object by a reader that shares no code with the product.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, ensure};
use gimli::{EndianSlice, LittleEndian, Reader};
use libtest_mimic::Trial;
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget};

use crate::support::{Build, Model, RISCV64, Result, TARGETS, Target, fixture, trial};

pub fn trials() -> Vec<Trial> {
    let targets = TARGETS.into_iter().filter(|&target| *target != RISCV64);
    targets
        .map(|target| {
            trial(format!("tables::{}", target.name), &[], move || {
                check(target)
            })
        })
        .collect()
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Type {
    Everything,
    Tag(u32),
    Info(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Action {
    Cleanup,
    Catch(Type),
    Filter(Vec<Type>),
}

/// What the call sites lead to, and which parts of the tables that took.
#[derive(Default)]
struct Tables {
    pads: Vec<u64>,
    chains: Vec<Vec<Action>>,
    action_offsets: BTreeSet<usize>,
    type_ids: BTreeSet<usize>,
    filter_ids: BTreeSet<i64>,
}

/// `symbol_at` names the symbol that a relocation puts at an offset.
fn read(bytes: &[u8], symbol_at: impl Fn(usize) -> Option<String>) -> Result<Tables> {
    let at = |offset| EndianSlice::new(&bytes[offset..], LittleEndian);
    let offset_of = |reader: EndianSlice<LittleEndian>| bytes.len() - reader.len();

    let mut header = at(0);
    ensure!(
        header.read_u8()? == gimli::DW_EH_PE_omit.0,
        "landing pads have no base"
    );
    ensure!(
        header.read_u8()? == gimli::DW_EH_PE_absptr.0,
        "types are pointers"
    );
    let types = header.read_uleb128()? as usize + offset_of(header);
    let _call_site_encoding = header.read_u8()?;
    let actions = header.read_uleb128()? as usize + offset_of(header);

    let mut tables = Tables::default();
    let mut type_of = |id: usize| -> Result<Type> {
        tables.type_ids.insert(id);
        let entry = types - 8 * id;
        Ok(match (symbol_at(entry), at(entry).read_u64()?) {
            (Some(symbol), _) => Type::Info(symbol),
            (None, 0) => Type::Everything,
            (None, word) if word >> 32 == 1 << 31 => Type::Tag(word as u32),
            (None, word) => anyhow::bail!("type entry {word:#x}"),
        })
    };
    while offset_of(header) < actions {
        tables.pads.push(header.read_uleb128()?);
        let mut next = (header.read_uleb128()? as usize)
            .checked_sub(1)
            .map(|offset| actions + offset);
        let mut chain = Vec::new();
        while let Some(offset) = next {
            tables.action_offsets.insert(offset);
            let mut record = at(offset);
            chain.push(match record.read_sleb128()? {
                0 => Action::Cleanup,
                id @ 1.. => Action::Catch(type_of(id as usize)?),
                id => {
                    tables.filter_ids.insert(id);
                    let (mut list, mut allowed) = (at(types + (-id - 1) as usize), Vec::new());
                    while let id @ 1.. = list.read_uleb128()? {
                        allowed.push(type_of(id as usize)?);
                    }
                    Action::Filter(allowed)
                }
            });
            let link = offset_of(record);
            next = match record.read_sleb128()? {
                0 => None,
                distance => link.checked_add_signed(distance as isize),
            };
        }
        tables.chains.push(chain);
    }
    Ok(tables)
}

fn read_from_object(object: &[u8]) -> Result<Tables> {
    let file = object::File::parse(object)?;
    let is_lsda =
        |symbol: &object::Symbol| symbol.name().is_ok_and(|name| name.contains("sjlj_tables"));
    let symbol = file
        .symbols()
        .find(|symbol| is_lsda(symbol) && symbol.is_definition())
        .context("no LSDA")?;
    let section = file.section_by_index(symbol.section_index().context("no section")?)?;
    let start = (symbol.address() - section.address()) as usize;
    read(&section.data()?[start..], |offset| {
        let (_, relocation) = section
            .relocations()
            .find(|&(at, _)| at as usize == start + offset)?;
        let RelocationTarget::Symbol(index) = relocation.target() else {
            return None;
        };
        // Mach-O puts an underscore before C names.
        Some(
            file.symbol_by_index(index)
                .ok()?
                .name()
                .ok()?
                .trim_start_matches('_')
                .into(),
        )
    })
}

fn check(target: &'static Target) -> Result<()> {
    let build = Build::new(target, Model::Personality)?;
    let options = [
        "--cleanup=99",
        "--filter=91=1,2,3",
        "--filter=92=2,3",
        "--type-info=4=some_class",
        "--personality=knows_classes",
    ];
    let object = build.compile(fixture("foreign/clif/tables.clif"), &options)?;
    let mut tables = read_from_object(&fs::read(object)?)?;

    let catch = |tag| Action::Catch(Type::Tag(tag));
    let filter = |tags: &[u32]| Action::Filter(tags.iter().copied().map(Type::Tag).collect());
    // The repeated call shares a row, and the unreachable one has none.
    let mut expected = vec![
        vec![catch(1), catch(2), catch(3)],
        vec![
            Action::Catch(Type::Info("some_class".into())),
            catch(2),
            catch(3),
        ],
        vec![filter(&[1, 2, 3])],
        vec![filter(&[2, 3])],
        vec![catch(1), Action::Catch(Type::Everything)],
        vec![catch(3), Action::Cleanup],
    ];
    expected.sort();
    tables.chains.sort();
    assert_eq!(tables.chains, expected);
    assert_eq!(tables.pads, [0, 1, 2, 3, 4, 5]);
    assert_eq!(
        tables.type_ids,
        (1..=5).collect(),
        "each type has one entry"
    );
    assert_eq!(
        tables.filter_ids,
        [-1, -2].into(),
        "one filter is the other's tail"
    );
    let actions: usize = expected.iter().map(Vec::len).sum();
    assert_eq!(
        tables.action_offsets.len(),
        actions - 2,
        "the first two chains share a tail"
    );
    Ok(())
}
