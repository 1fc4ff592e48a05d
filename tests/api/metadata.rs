//! What Cranelift says about a function survives the lowering, and other functions are left alone.

use ::object::{Object, ObjectSection};
use cranelift_sjlj::Compiler;
use cranelift_sjlj::codegen::control::ControlPlane;
use cranelift_sjlj::codegen::ir::{DebugTag, TrapCode, types};

use super::*;

const ANNOTATED: &str = "
function %annotated(i64) -> i64 {
    ss0 = explicit_slot 8
    sig0 = (i64) -> i64 fast
    fn0 = %risky sig0
block0(v0: i64):
@0010 trapz v0, user42
<77> @0020 try_call fn0(v0), sig0, block1(ret0), [default: block2], stack_map=[i64 @ ss0+0]
block1(v1: i64):
    return v1
block2:
@0030 trap user43
}";

#[test]
fn stack_maps_source_locations_traps_and_debug_tags() {
    for triple in [X86_64, AARCH64] {
        let mut ctx = Context::for_function(parse(ANNOTATED));
        Compiler::new(&*isa(triple, &[]), Config::default())
            .unwrap()
            .compile(&mut ctx)
            .unwrap();
        let compiled = ctx.compiled_code().unwrap();
        let code = &compiled.buffer;
        let location_at = |offset| crate::versions::location_at(compiled, offset);

        let [(return_address, _, map)] = code.user_stack_maps() else {
            panic!("expected one stack map")
        };
        assert_eq!(
            map.entries().map(|(ty, _)| ty).collect::<Vec<_>>(),
            [types::I64]
        );
        assert_eq!(location_at(return_address - 1), Some(0x20));
        assert!(
            code.debug_tags()
                .any(|tags| tags.offset == *return_address && tags.tags == [DebugTag::User(77)])
        );
        for (user, location) in [(42, 0x10), (43, 0x30)] {
            let trap = code
                .traps()
                .iter()
                .find(|trap| Some(trap.code) == TrapCode::user(user))
                .unwrap();
            assert_eq!(location_at(trap.offset), Some(location));
        }
    }
}

#[test]
fn a_function_without_exceptions_gets_cranelifts_own_code() {
    let text = "
    function %sum(i64, f64) -> f64 {
        fn0 = %work(i64) -> f64
    block0(v0: i64, v1: f64):
        jump block1(v0, v1)
    block1(v2: i64, v3: f64):
        v4 = call fn0(v2)
        v5 = fadd v3, v4
        v6 = iconst.i64 1
        v7 = isub v2, v6
        brif v7, block1(v7, v5), block2
    block2:
        return v5
    }";
    for triple in [X86_64, AARCH64, "riscv64gc-unknown-linux-gnu"] {
        let isa = isa(triple, &[("enable_nan_canonicalization", "true")]);
        let ours = Compiler::new(&*isa, Config::default())
            .unwrap()
            .compile(&mut Context::for_function(parse(text)))
            .unwrap();
        let mut plain = Context::for_function(parse(text));
        assert_eq!(
            ours.parts[0].bytes,
            plain
                .compile(&*isa, &mut ControlPlane::default())
                .unwrap()
                .code_buffer()
        );
    }
}

#[test]
fn nans_are_canonicalised_once() {
    let text = GUARD.replace(
        "v3 = iadd v0, v2",
        "v4 = bitcast.f64 v2\n v5 = fadd v4, v4\n v3 = bitcast.i64 v5",
    );
    let mut module = jit_with(
        &[("enable_nan_canonicalization", "true")],
        Config::default(),
    );
    define(&mut module, RISKY).unwrap();
    let id = declare(&mut module, &parse(&text), Linkage::Export);
    let mut ctx = Context::for_function(parse(&text));
    module.define_function(id, &mut ctx).unwrap();
    assert_eq!(ctx.func.to_string().matches("fcmp").count(), 1);
    assert_eq!(run(&mut module, id, -1), Ok(0x7ff8_0000_0000_0000));
}

#[test]
fn objects_have_unwind_tables_unless_the_flag_is_off() {
    for (triple, section) in [
        (X86_64, ".eh_frame"),
        (AARCH64, ".eh_frame"),
        ("x86_64-pc-windows-gnu", ".pdata"),
    ] {
        for wanted in [true, false] {
            let mut module = object(
                isa(triple, &[("unwind_info", &wanted.to_string())]),
                Config::default(),
            );
            define(&mut module, GUARD).unwrap();
            let bytes = module.finish().unwrap().emit().unwrap();
            let file = ::object::File::parse(&*bytes).unwrap();
            assert_eq!(
                file.section_by_name(section)
                    .is_some_and(|section| section.size() > 0),
                wanted,
                "{triple}"
            );
        }
    }
}

#[test]
fn one_vector_result_needs_the_wrapper_only_on_riscv64() {
    let text = GUARD.replace("%guard(i64) -> i64", "%guard(i64) -> i64x2");
    let text = text
        .replace("return v1", "v8 = splat.i64x2 v1\n return v8")
        .replace("return v3", "v9 = splat.i64x2 v3\n return v9");
    for (triple, body) in [
        (X86_64, 0),
        (AARCH64, 0),
        ("riscv64gc-unknown-linux-gnu", 1),
    ] {
        let mut builder = isa::lookup_by_name(triple).unwrap();
        if body == 1 {
            builder.enable("has_v").unwrap();
        }
        let isa = builder
            .finish(flags(&[("enable_multi_ret_implicit_sret", "true")]))
            .unwrap();
        let compiled = Compiler::new(&*isa, Config::default())
            .unwrap()
            .compile(&mut Context::for_function(parse(&text)));
        assert_eq!(compiled.unwrap().body, body, "{triple}");
    }
}

#[test]
fn values_that_only_a_handler_uses_are_not_reloaded_by_every_pad() {
    const COUNT: usize = 50;
    let each = |line: &dyn Fn(usize) -> String| (1..=COUNT).map(line).collect::<String>();
    let text = format!(
        "function %f(i64) {{
            sig0 = ()
            fn0 = %risky sig0
        block0(v0: i64):
            try_call fn0(), sig0, block100, [default: block101]
        block100:
            return
        block101:
            {}
            brif v0, block1, block{last}
        {}
        block{last}:
            {}
            return
        }}",
        each(&|n| format!("v{n} = load.i64 v0+{}\n", 8 * n)),
        each(&|n| format!(
            "block{n}:\n try_call fn0(), sig0, block{}, [tag{n}: block{}]\n",
            n + 1,
            COUNT + 1
        )),
        each(&|n| format!("store v{n}, v0+{}\n", 16 * n)),
        last = COUNT + 1,
    );
    let listing = Compiler::new(&*isa(X86_64, &[]), Config::default())
        .unwrap()
        .describe(&parse(&text))
        .unwrap();
    let loads = listing.ir.matches("= load").count();
    assert!(loads < 8 * COUNT, "{loads} loads");
}

#[test]
fn an_implicit_return_area_moves_the_body_behind_a_wrapper() {
    let text = "
    function %many(i64) -> i64, i64, i64, i64, i64, i64, i64, i64, i64 {
        sig0 = (i64) -> i64
        fn0 = %risky sig0
    block0(v0: i64):
        try_call fn0(v0), sig0, block1(ret0), [default: block1(exn0)]
    block1(v1: i64):
        return v0, v0, v0, v0, v0, v0, v0, v0, v1
    }";
    let mut module = jit_with(
        &[("enable_multi_ret_implicit_sret", "true")],
        Config::default(),
    );
    let plain = define(&mut module, RISKY).unwrap();
    let id = declare(&mut module, &parse(text), Linkage::Export);
    let mut ctx = Context::for_function(parse(text));
    module.define_function(id, &mut ctx).unwrap();
    module.finalize_definitions().unwrap();

    assert_eq!(module.body_of(plain), plain);
    let prologue = &ctx.compiled_code().unwrap().code_buffer()[..16];
    // SAFETY: both are functions of more than 16 bytes, in readable memory.
    let start_of =
        |id| unsafe { std::slice::from_raw_parts(module.get_finalized_function(id), 16) };
    assert_eq!(start_of(module.body_of(id)), prologue);
    assert_ne!(start_of(id), prologue);
}
