//! The rest of the public API, by name and type. A release must keep this file compiling.

use cranelift_sjlj::codegen::ir::{ExceptionTag, UserExternalName};
use cranelift_sjlj::module::DataDescription;
use cranelift_sjlj::{
    Compiler, Intrinsic, Listing, Model, Stats, Symbol, TagKind, named_tag, runtime_object,
    with_verifiable_calls,
};

use super::*;

#[test]
fn numbered_names_without_a_module() {
    let mut compiler =
        Compiler::new(&*isa(X86_64, &[]), Config::default().verify_input(false)).unwrap();
    compiler.declare_intrinsic(UserExternalName::new(5, 1), Intrinsic::Throw);
    compiler.assume_nothrow(UserExternalName::new(5, 2));
    compiler.assume_nothrow(Symbol::Named("risky".into()));
    let stats = |text: &str| compiler.describe(&parse(text)).unwrap().stats;

    let mut total = Stats::default();
    total += stats(&RISKY.replace("%sjlj_throw", "u5:1"));
    total += stats(&GUARD.replace("%risky", "u5:2"));
    total += stats(GUARD);
    let Stats {
        functions,
        calls_replaced,
        nothrow_calls,
        throws,
        local_throws,
        values_spilled,
        contexts,
        landing_pads,
        call_site_stores,
        ..
    } = total;
    assert_eq!(
        [functions, calls_replaced, nothrow_calls, throws],
        [3, 2, 2, 1]
    );
    assert_eq!(
        [
            local_throws,
            values_spilled,
            contexts,
            landing_pads,
            call_site_stores
        ],
        [0; 5]
    );
    assert!(total.to_string().contains("calls replaced: 2\n"));
    assert_eq!(
        [Intrinsic::Throw.name(), Intrinsic::CaughtTag.name()],
        ["sjlj_throw", "sjlj_caught_tag"]
    );
}

#[test]
fn tags_and_personalities() {
    let [info, filter, cleanup] = [7, 8, 9].map(ExceptionTag::from_u32);
    let config = Config::default()
        .model(Model::Personality)
        .matcher("matches");
    let mut module = object(isa(AARCH64, &[]), config);
    module.describe_tag(info, TagKind::TypeInfo("seven".into()));
    module.describe_tag(filter, TagKind::Filter(vec![info]));
    module.describe_tag(cleanup, TagKind::Cleanup);
    let mut ctx = Context::for_function(parse(
        &GUARD.replace("[tag7", "[tag8: block1(v0), tag9: block2(exn1), tag7"),
    ));
    let id = declare(&mut module, &ctx.func, Linkage::Export);
    module.set_personality(id, "my_personality");
    with_verifiable_calls(&mut ctx, |ctx| ctx.verify(module.isa())).unwrap();

    let Listing {
        ir,
        tables,
        explanation,
        ..
    } = module.compiler().describe(&ctx.func).unwrap();
    assert!(
        ir.contains("%my_personality") && ir.contains("%matches"),
        "{ir}"
    );
    assert!(
        tables.contains("filter -1, which allows types [1]")
            && tables.contains("1: the address of \"seven\""),
        "{tables}"
    );
    assert!(
        explanation
            .iter()
            .any(|line| line.starts_with("v0 is spilled")),
        "{explanation:?}"
    );
    module.define_function(id, &mut ctx).unwrap();
    assert!(
        module
            .finish_with_runtime()
            .is_err_and(|error| error.to_string().contains("staticlib"))
    );
}

#[test]
fn named_tags_never_change() {
    assert_eq!(
        ["", "a", "foobar"].map(|name| named_tag(name).as_u32()),
        [0x811c_9dc5, 0xa40c_292c, 0xbf9c_f968]
    );
}

#[test]
fn the_builders_finally_tag_is_ordinary_elsewhere() {
    let mut module = jit();
    define(&mut module, RISKY).unwrap();
    let id = define(
        &mut module,
        &GUARD.replace("tag7", &format!("tag{}", 0xc1ea_0000_u32)),
    )
    .unwrap();
    assert_eq!(run(&mut module, id, 1), Err(Exception::new(7, [1, 1])));
}

#[test]
fn the_runtime_is_the_same_every_time() {
    let emit = || runtime_object(&*isa(X86_64, &[]), &Config::default()).unwrap();
    assert_eq!(emit(), emit());
}

#[test]
fn the_address_of_throw_in_data_has_the_declared_convention() {
    throw_through_data(Intrinsic::Throw);
    throw_through_data(Intrinsic::Rethrow);
}

fn throw_through_data(intrinsic: Intrinsic) {
    let mut module = jit();
    let signature = parse("function %f(i32, i64, i64) tail {}")
        .signature
        .clone();
    let throw = module
        .declare_function(intrinsic.name(), Linkage::Import, &signature)
        .unwrap();
    let mut contents = DataDescription::new();
    contents.define_zeroinit(8);
    let entry = module.declare_func_in_data(throw, &mut contents);
    contents.write_function_addr(0, entry);
    let table = module
        .declare_data("table", Linkage::Local, false, false)
        .unwrap();
    module.define_data(table, &contents).unwrap();
    let text = "
    function %through_table(i64) -> i64 {
        gv0 = symbol %table
        sig0 = (i32, i64, i64) tail
    block0(v0: i64):
        v1 = symbol_value.i64 gv0
        v2 = load.i64 v1
        v3 = iconst.i32 9
        call_indirect sig0, v2(v3, v0, v1)
        trap user1
    }";
    let id = define(&mut module, text).unwrap();
    let thrown = run(&mut module, id, 5);
    assert_eq!(
        thrown,
        Err(Exception::new(
            9,
            [5, module.get_finalized_data(table).0 as usize]
        ))
    );
    // SAFETY: nothing from the module is used again.
    unsafe { module.free_memory() };
}
