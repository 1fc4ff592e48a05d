//! A program with every combination of ways out of a `try`, its `catch` and its `finally`. Each part
//! owns an array, and so does each result and exception.

use std::fmt::Write;

#[derive(Clone, Copy, PartialEq)]
enum Exit {
    End,
    Break,
    Continue,
    Return,
    Throw,
    Fault,
    Rethrow,
}

/// The statement for each way out of a part, where `own` has the part's number as its length.
const EXITS: [(Exit, &str); 7] = [
    (Exit::End, ""),
    (Exit::Break, "break;"),
    (Exit::Continue, "continue;"),
    (Exit::Return, "return own;"),
    (Exit::Throw, "throw Error(len(own), own);"),
    (Exit::Fault, "array(1)[len(own)];"),
    (Exit::Rethrow, "throw;"),
];

/// The source, and what it prints.
pub fn program() -> (String, String) {
    let (mut source, mut output) = (String::new(), String::new());
    // The choices are made at run time, so that all the ways out share their cleanups.
    let part = |name: &str, number: usize, exits: &[(Exit, &str)]| {
        let mut text = format!("let own = array({number});");
        for (index, (_, statement)) in exits.iter().enumerate() {
            _ = write!(text, " if {name} == {index} {{ {statement} }}");
        }
        text
    };
    let outside_catch = &EXITS[..6];
    _ = writeln!(
        source,
        "fn leave(a, b, c): array {{
            let outer = array(4);
            for round in 0..2 {{
                if round {{ return array(5); }}
                let inner = array(6);
                try {{ {} }} catch Error(n, carried) {{ {} }} finally {{ {} }}
                return inner;
            }}
            return outer;
        }}
        fn main() {{
            for a in 0..6 {{ for b in 0..7 {{ for c in 0..6 {{
                try {{ print len(leave(a, b, c)); }}
                catch Error(n, carried) {{ print n, \" with \", len(carried); }}
            }} }} }}
        }}",
        part("a", 1, outside_catch),
        part("b", 2, &EXITS),
        part("c", 3, outside_catch),
    );

    for &(body, _) in outside_catch {
        for (catch, _) in EXITS {
            for &(finally, _) in outside_catch {
                let is_caught = matches!(body, Exit::Throw | Exit::Fault) && catch != Exit::Rethrow;
                let last = match (finally, is_caught) {
                    (Exit::End, false) => (body, 1),
                    (Exit::End, true) => (catch, 2),
                    _ => (finally, 3),
                };
                _ = match last {
                    (Exit::End, _) => writeln!(output, "6"),
                    (Exit::Break, _) => writeln!(output, "4"),
                    (Exit::Continue, _) => writeln!(output, "5"),
                    (Exit::Return, part) => writeln!(output, "{part}"),
                    (Exit::Throw, part) => writeln!(output, "{part} with {part}"),
                    (Exit::Fault, part) => writeln!(output, "{part} with 0"),
                    (Exit::Rethrow, _) => unreachable!("that leaves the body's exception"),
                };
            }
        }
    }
    (source, output + "0\n")
}
