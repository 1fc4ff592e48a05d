//! On any bytes, the LSDA reader neither panics nor loops, and what it returns is in the bytes.

#![no_main]

use cranelift_sjlj_runtime::abi::lsda::{Lsda, Malformed};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(tables) = Lsda::parse(bytes) else {
        return;
    };
    for site in bounded(tables.call_sites(), bytes) {
        let mut next = site.first_action;
        while let Some(offset) = next
            && let Ok(action) = tables.action(offset)
        {
            assert!(offset < bytes.len());
            assert!(action.next < next, "a chain of actions must end");
            match usize::try_from(action.selector) {
                Ok(id) => check_type(&tables, id, bytes),
                Err(_) => {
                    for id in bounded(tables.filter(action.selector), bytes) {
                        check_type(&tables, id, bytes);
                    }
                }
            }
            next = action.next;
        }
    }
});

/// The items of a list, each of which takes a byte at least. Nothing may follow an error.
fn bounded<T>(list: impl Iterator<Item = Result<T, Malformed>>, bytes: &[u8]) -> Vec<T> {
    let items: Vec<_> = list.take(bytes.len() + 1).collect();
    assert!(items.len() <= bytes.len());
    assert!(items.iter().rev().skip(1).all(Result::is_ok));
    items.into_iter().flatten().collect()
}

fn check_type(tables: &Lsda<&[u8]>, id: usize, bytes: &[u8]) {
    if let Ok(entry) = tables.type_entry(id) {
        let stored = &bytes[tables.type_offset(id).expect("the entry was read")..];
        let width = if entry >> 32 == 0 { 4 } else { 8 };
        assert_eq!(stored[..width], entry.to_le_bytes()[..width]);
    }
}
