//! Bugs in the personality model's encoded tables.

use cranelift_sjlj_runtime::abi::lsda::{Lsda, TagEntry};
use cranelift_sjlj_runtime::abi::symbol;

use super::fixtures::{CONTEXTS, TWO_TRIES, assert_caught, with_table};
use crate::Model;
use crate::check::tests::specimen::{Options, Specimen};

#[test]
fn a_wrong_entry_for_the_reserved_tag() {
    let options = Options::of(Model::Personality).with_matcher();
    let correct = Specimen::new(&with_table("tag60: block1"), options);
    let lsda = Lsda::parse(&correct.tables[..]).unwrap();
    let changes: [fn(&mut TagEntry); 2] =
        [|entry| entry.tag -= 1, |entry| entry.ask_matcher = true];
    for change in changes {
        let mut entry = TagEntry::decode(lsda.type_entry(1).unwrap()).unwrap();
        change(&mut entry);
        assert_caught(&correct, "does not list", |wrong| {
            wrong.tables[lsda.type_offset(1).unwrap()..][..8]
                .copy_from_slice(&entry.encode().to_le_bytes())
        });
    }
}

#[test]
fn a_wrong_type_entry() {
    let options = Options::of(Model::Personality).with_matcher();
    let correct = Specimen::new(&with_table(CONTEXTS), options);
    let lsda = Lsda::parse(&correct.tables[..]).unwrap();
    let changes: [(fn(&mut TagEntry), _); 6] = [
        (|entry| entry.spare_matcher = true, "does not list"),
        (|entry| entry.tag += 1, "does not list"),
        (|entry| entry.ask_matcher = false, "does not list"),
        (|entry| entry.hides_owned ^= true, "does not list"),
        (|entry| entry.context_offset = 0, "does not list"),
        (|entry| entry.context_offset ^= 8, "needs the original's v"),
    ];
    for id in 1..=4 {
        for (change, reason) in changes {
            let mut entry = TagEntry::decode(lsda.type_entry(id).unwrap()).unwrap();
            change(&mut entry);
            assert_caught(&correct, reason, |wrong| {
                wrong.tables[lsda.type_offset(id).unwrap()..][..8]
                    .copy_from_slice(&entry.encode().to_le_bytes())
            });
        }
    }
}

/// Rows, actions and types: only the call sites' encoding byte and the padding mean nothing.
#[test]
fn a_wrong_byte_anywhere_in_the_tables() {
    let correct = Specimen::new(TWO_TRIES, Options::of(Model::Personality));
    let (header, rows, actions) = (5, 2 * 2, 3 * 2);
    let types = Lsda::parse(&correct.tables[..]).unwrap().type_offset(3);
    let tags = (types.unwrap()..correct.tables.len()).step_by(8);
    for byte in [0, 1, 2, 4]
        .into_iter()
        .chain(header..header + rows + actions)
        .chain(tags)
    {
        assert_caught(&correct, "", |wrong| wrong.tables[byte] ^= 1);
    }
}

#[test]
fn mistakes_with_a_personality_routine_of_the_users() {
    let mut options = Options::of(Model::Personality);
    options.personality = Some("routine");
    let correct = Specimen::new(&with_table("tag7: block1, default: block2"), options);
    assert_caught(&correct, "does not list", |wrong| {
        wrong.type_infos[0].1 = "eight".into()
    });
    assert_caught(&correct, "does not list", |wrong| {
        wrong.type_infos[0].0 -= 8
    });
    assert_caught(&correct, "never unpacked", |wrong| {
        wrong.remove(wrong.calls(symbol::LAND)[0])
    });
}
