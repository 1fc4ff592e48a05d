//! The functions that are the same around every program.

use cranelift_sjlj::codegen::ir::{Function, types::I64};

use super::calls::intrinsics;
use super::{Chain, Dialect, Helper, Kind, Program, Prototype, memory};

pub const MATCHER: &str = "matches";
/// The host's `fn(word, frame_pointer) -> reference`.
pub const COLLECT: &str = "collect_and_allocate";

pub(super) fn entry(dialect: &Dialect, name: String) -> Prototype {
    let params = vec![Kind::Memory, Kind::Data(I64)];
    Prototype::new(dialect, name, dialect.host_convention(), params)
}

fn parse(text: &str) -> Vec<Function> {
    cranelift_reader::parse_functions(text).expect("the fixed functions parse")
}

/// A matcher that depends on all five of its arguments. It mostly agrees with equality.
pub fn matcher(dialect: &Dialect) -> Function {
    let host = dialect.host_convention();
    let text = format!(
        "function %{MATCHER}(i64, i32, i32, i64, i64) -> i8 uext {host} {{
        block0(v0: i64, v1: i32, v2: i32, v3: i64, v4: i64):
            v5 = uextend.i64 v1
            v6 = iadd v0, v5
            v7 = bxor v6, v3
            v8 = isub v7, v4
            v9 = iconst.i64 0x2545_f491_4f6c_dd1d
            v10 = imul v8, v9
            v11 = iconst.i64 0x4000_0000_0000_0000
            v12 = icmp ult v10, v11
            v13 = icmp eq v1, v2
            v14 = bxor v12, v13
            return v14
        }}"
    );
    parse(&text).remove(0)
}

/// [`Helper::Allocate`], which gives the collector a frame to start from.
pub fn allocator(dialect: &Dialect) -> Function {
    let (name, host) = (Helper::Allocate.name(), dialect.host_convention());
    let text = format!(
        "function %{name}(i64) -> i64 {host} {{
            fn0 = %{COLLECT}(i64, i64) -> i64 {host}
        block0(v0: i64):
            v1 = get_frame_pointer.i64
            v2 = call fn0(v0, v1)
            return v2
        }}"
    );
    parse(&text).remove(0)
}

/// Instructions that point the pinned register at the memory, and that give it back to the host.
fn pinning(dialect: &Dialect, memory: &str) -> (String, &'static str) {
    match dialect.chain {
        Chain::PinnedRegister => (
            format!("v2 = get_pinned_reg.i64\n set_pinned_reg {memory}"),
            "set_pinned_reg v2",
        ),
        _ => (String::new(), ""),
    }
}

/// The function that a host calls: `fn(memory, input: u64)`.
pub fn starter(program: &Program, dialect: &Dialect) -> Function {
    let (prefix, entry) = (&program.prefix, &program.functions[0].signature);
    let (pin, unpin) = pinning(dialect, "v0");
    let text = format!(
        "function %{prefix}start{entry} {{
            fn0 = colocated %{prefix}entry{entry}
        block0(v0: i64, v1: i64):
            {pin}
            call fn0(v0, v1)
            {unpin}
            return
        }}"
    );
    parse(&text).remove(0)
}

/// Two functions that let a program run with no host. The second, `fn(input: u64) -> u64`, makes
/// the memory, runs the program and returns a hash of the memory and of any exception.
pub fn checksum_functions(program: &Program, dialect: &Dialect) -> [Function; 2] {
    let (prefix, entry) = (&program.prefix, &program.functions[0].signature);
    let host = dialect.host_convention();
    let [
        Prototype {
            signature: caught_tag,
            ..
        },
        ..,
    ] = intrinsics(dialect);
    let (mut fill, mut hash) = (String::new(), String::new());
    for (i, word) in memory::initial().into_iter().enumerate() {
        let (offset, v) = (8 * i, 10 * (i + 1));
        fill += &format!("v{v}1 = iconst.i64 {word:#x}\n store notrap v{v}1, v1+{offset}\n");
        hash += &format!(
            "v{v}2 = load.i64 notrap v1+{offset}\n v{v}3 = imul v{v}0, v3\n v{}0 = iadd v{v}2, v{v}3\n",
            v + 10
        );
    }
    let (size, result) = (8 * memory::WORDS, 100 * (memory::WORDS + 1));
    let (pin, unpin) = pinning(dialect, "v1");
    let params = format!("({}, i64)", entry.params[0]);
    parse(&format!(
        "function %{prefix}guarded{params} -> i64 {host} {{
            sig0 = {entry}
            fn0 = colocated %{prefix}entry sig0
            fn1 = %sjlj_caught_tag{caught_tag}
        block0(v0: i64, v1: i64):
            try_call fn0(v0, v1), sig0, block1, [default: block2(exn0, exn1)]
        block1:
            return v1
        block2(v2: i64, v3: i64):
            v4 = call fn1()
            v5 = uextend.i64 v4
            v6 = bxor v2, v5
            v7 = isub v6, v3
            return v7
        }}

        function %{prefix}checksum(i64) -> i64 {host} {{
            ss0 = explicit_slot {size}, align = 8
            fn0 = colocated %{prefix}guarded{params} -> i64 {host}
        block0(v0: i64):
            v1 = stack_addr.i64 ss0
            v3 = iconst.i64 0x100_0000_01b3
            {fill}
            {pin}
            v100 = call fn0(v1, v0)
            {unpin}
            {hash}
            return v{result}
        }}"
    ))
    .try_into()
    .expect("the text has two")
}
