//! A matcher for a class hierarchy, and for classes known only at run time.

use cranelift_sjlj::runtime::Exception;
use cranelift_sjlj::{Config, Model};

use crate::frames::{self, catch};
use crate::jit::{Program, module};

cases![first_clause_with_a_superclass_wins];

/// In a table: the class is the clause's `context` value.
const DYNAMIC: u32 = 0;
const ERROR: u32 = 1;
const IO: u32 = 2;
const ARITHMETIC: u32 = 3;
const OVERFLOW: u32 = 4;
const NOT_FOUND: u32 = 5;
const EXIT: u32 = 6;

fn is_a(class: u32, ancestor: u32) -> bool {
    let parent = |&class: &u32| match class {
        IO | ARITHMETIC => Some(ERROR),
        OVERFLOW => Some(ARITHMETIC),
        NOT_FOUND => Some(IO),
        _ => None,
    };
    std::iter::successors(Some(class), parent).any(|class| class == ancestor)
}

extern "C" fn matches(context: usize, clause: u32, thrown: u32, exn0: usize, exn1: usize) -> bool {
    assert_eq!((exn0, exn1), (11, 22));
    if clause == DYNAMIC {
        return is_a(thrown, context as u32);
    }
    assert_eq!(context, 0, "no context comes before this clause");
    is_a(thrown, clause)
}

fn first_clause_with_a_superclass_wins(model: Model) {
    let config = Config::default().model(model).matcher("matches");
    let module = module(config, &[], &[("matches", matches as _)]);
    let program = Program::new(module, &[frames::SOURCE, include_str!("clif/classes.clif")]);
    for name in ["classify", "classify_own"] {
        // SAFETY: this is the signature of both.
        let classify: extern "C" fn(u32, u64, u64) -> u32 = unsafe { program.function(name) };
        for (thrown, classes, clause) in [
            (ARITHMETIC, [IO, ERROR], Some(1)),
            (OVERFLOW, [OVERFLOW, ERROR], Some(1)),
            (NOT_FOUND, [IO, ERROR], Some(2)),
            (NOT_FOUND, [ERROR, IO], Some(2)),
            (NOT_FOUND, [EXIT, IO], Some(3)),
            (ERROR, [IO, ERROR], Some(3)),
            (IO, [NOT_FOUND, EXIT], None),
            (EXIT, [IO, ERROR], None),
            // The matcher decides even when the tags are equal.
            (DYNAMIC, [IO, ERROR], None),
        ] {
            assert_eq!(
                catch(|| classify(thrown, classes[0].into(), classes[1].into())),
                clause.ok_or(Exception::new(thrown, [11, 22])),
                "{name}({thrown}, {classes:?})"
            );
        }
    }
}
