use std::thread;
use std::vec::Vec;

use super::registry::{Registration, call_at};
use super::sources::Reading;
use super::{cache, index};

/// A table of functions that each have one call, which returns 8 bytes after their start.
fn register(starts: &[usize]) -> Registration {
    let count = starts.len() as u64;
    let mut words = Vec::from([0, 0, 0, 0, 0, 0, count | count << 32, 0]);
    for (call, &start) in (0..).zip(starts) {
        words.extend([start as u64, call | 1 << 32]);
    }
    let calls = Vec::from_iter(starts.iter().flat_map(|_| [8, 0, 0]).chain([0; 3]));
    words.extend(
        calls
            .as_chunks()
            .0
            .iter()
            .map(|[low, high]| low | high << 32),
    );
    // SAFETY: it is laid out so, and no code is at those addresses.
    unsafe { Registration::new(words.into()) }
}

#[test]
fn a_change_keeps_what_is_cached_for_other_tables() {
    let [staying, going, coming] = [0x1000, 0x1010, 0x1020];
    let (_table, other) = (register(&[staying]), register(&[going]));
    for start in [staying, going, coming] {
        cache::insert(start + 8, [0, start as u64]);
    }
    drop(other);
    let _new = register(&[coming]);
    let cached = [staying, going, coming].map(|start| cache::get(start + 8));
    assert_eq!(cached, [Some([0, staying as u64]), None, None]);
}

#[test]
fn functions_of_two_tables_may_alternate() {
    let [first, second] = [[0x4ffc, 0x3000], [0x3010, 0x4000]].map(|starts| register(&starts));
    let are_known = || [0x3008, 0x3018, 0x4008, 0x5004].map(|at| call_at(at).is_some());
    assert_eq!((are_known(), call_at(0x3010)), ([true; 4], None));
    drop(first);
    assert_eq!(are_known(), [false, true, true, false]);
    drop(second);
    assert_eq!(are_known(), [false; 4]);
}

#[test]
fn lookups_go_on_while_a_removal_waits_for_a_reader() {
    let (_staying, going) = (register(&[0x7000]), register(&[0x7010]));
    let frame = call_at(0x7018).unwrap().0.frame;
    let reading = Reading::begin();
    let before = index::read(&reading);
    let removal = thread::spawn(|| drop(going));
    for _ in 0..1000 {
        assert!(call_at(0x7008).is_some() && before.site_of(frame).is_some());
        thread::yield_now();
    }
    assert!(!removal.is_finished());
    drop(reading);
    removal.join().unwrap();
    assert_eq!(call_at(0x7018), None);
}
