//! Bad input gets an error that names its cause, and leaves the module usable.

use cranelift_sjlj::codegen::ir::{InstructionData, Value};
use cranelift_sjlj::module::{DataDescription, ModuleError};
use cranelift_sjlj::{ChainLocation, Compiler, Error, Model, named_tag};

use super::*;

/// Checks the message, that the input is untouched, and that the same id can still be defined.
#[track_caller]
fn assert_refused(mut module: SjljModule<JITModule>, func: Function, expected: &[&str]) {
    let id = declare(&mut module, &parse(GUARD), Linkage::Export);
    let mut ctx = Context::for_function(func.clone());
    let message = module
        .define_function(id, &mut ctx)
        .unwrap_err()
        .to_string();
    for part in ["function guard"].iter().chain(expected) {
        assert!(message.contains(part), "{part:?} is not in: {message}");
    }
    assert_eq!(ctx.func, func);

    define(&mut module, RISKY).unwrap();
    define(&mut module, GUARD).unwrap();
    assert_eq!(run(&mut module, id, 21), Ok(42));
}

fn guard_with(from: &str, to: &str) -> Function {
    assert!(GUARD.contains(from));
    parse(&GUARD.replace(from, to))
}

#[test]
fn invalid_ir_with_the_verifier_on_or_off() {
    for verifier in ["true", "false"] {
        let module = || jit_with(&[("enable_verifier", verifier)], Config::default());
        assert_refused(
            module(),
            guard_with("iadd v0, v2", "iadd v1, v2"),
            &["invalid IR", "inst2", "non-dominating"],
        );
        assert_refused(
            module(),
            guard_with("block2(exn0)", "block2(exn2)"),
            &["invalid IR", "inst0"],
        );
        let no_try = "function %guard(i64) -> i64 {\nblock0(v0: i64):\nreturn\n}";
        assert_refused(module(), parse(no_try), &["invalid IR", "inst0"]);
        assert_refused(
            module(),
            parse("function %guard(i64) -> i64 {}"),
            &["no blocks"],
        );
    }
}

#[test]
fn a_reference_to_a_value_that_does_not_exist() {
    let mut func = parse(GUARD);
    let block = func.layout.last_block().unwrap();
    let add = func.layout.first_inst(block).unwrap();
    let InstructionData::Binary { args, .. } = &mut func.dfg.insts[add] else {
        panic!("GUARD has changed")
    };
    args[0] = Value::from_u32(999);
    assert_refused(jit(), func, &[]);
}

#[test]
fn an_intrinsic_with_the_wrong_signature() {
    assert_refused(
        jit(),
        guard_with("%risky", "%sjlj_throw"),
        &[
            "inst0",
            "sjlj_throw must have the signature `(i32, i64, i64)`",
        ],
    );
    assert_refused(
        jit(),
        guard_with("%risky", "%sjlj_caught_tag"),
        &["inst0", "`() -> i32`"],
    );
}

#[test]
fn what_cannot_be_lowered() {
    assert_refused(
        jit(),
        guard_with("[tag7", "[context v0, tag7"),
        &["inst0", "needs a matcher"],
    );
    let address =
        "jump block3\nblock3:\nv9 = get_exception_handler_address.i64 block3, 0\ntry_call";
    assert_refused(
        jit(),
        guard_with("try_call", address),
        &["inst1", "a handler has no address"],
    );
}

#[test]
fn a_signature_that_would_make_the_back_end_panic() {
    let compiler = Compiler::new(&*isa(X86_64, &[]), Config::default()).unwrap();
    let wide = parse("function %wide(i128) system_v {\nblock0(v0: i128):\nreturn\n}");
    let error = compiler
        .compile(&mut Context::for_function(wide))
        .unwrap_err();
    assert!(
        error.to_string().contains("enable_llvm_abi_extensions"),
        "{error}"
    );
}

#[test]
fn a_chain_in_a_vmctx_that_the_function_lacks() {
    let mut module = jit_with(
        &[],
        Config::default().chain(ChainLocation::VmContext { offset: 8 }),
    );
    let ModuleError::Backend(error) = define(&mut module, GUARD).unwrap_err() else {
        panic!("not our error")
    };
    let Some(Error::Function {
        function,
        inst,
        reason,
        ..
    }) = error.downcast_ref()
    else {
        panic!("{error}")
    };
    assert_eq!(
        (function.as_str(), inst.map(|inst| inst.as_u32())),
        ("guard", Some(0))
    );
    assert!(reason.contains("no vmctx"), "{reason}");
}

#[test]
fn a_function_lowered_twice() {
    let mut ctx = Context::for_function(parse(GUARD));
    Compiler::new(&*host(&[]), Config::default())
        .unwrap()
        .compile(&mut ctx)
        .unwrap();
    assert_refused(jit(), ctx.func, &["lowered already"]);
}

#[test]
fn a_function_defined_twice() {
    let mut module = jit();
    define(&mut module, RISKY).unwrap();
    let id = define(&mut module, GUARD).unwrap();
    assert!(
        matches!(define(&mut module, GUARD), Err(ModuleError::DuplicateDefinition(name)) if name == "guard")
    );
    assert_eq!(run(&mut module, id, 4), Ok(8));
    assert_eq!(module.stats().functions, 2);
}

#[test]
fn a_symbol_that_is_missing_until_later() {
    let mut module = jit();
    let id = define(&mut module, GUARD).unwrap();
    declare(&mut module, &parse(RISKY), Linkage::Local);
    let message = module.finalize_definitions().unwrap_err().to_string();
    assert!(message.contains("symbol risky"), "{message}");
    define(&mut module, RISKY).unwrap();
    assert_eq!(run(&mut module, id, 4), Ok(8));

    let mut module = object(isa(X86_64, &[]), Config::default());
    declare(&mut module, &parse(RISKY), Linkage::Local);
    assert!(
        module
            .finish()
            .is_err_and(|error| error.to_string().contains("risky"))
    );
}

#[test]
fn a_callee_that_was_never_declared_leaves_no_helper_behind() {
    let mut module = object(
        isa(X86_64, &[]),
        Config::default().model(Model::Personality),
    );
    let error = define(&mut module, &GUARD.replace("%risky", "u0:99")).unwrap_err();
    assert!(
        error.to_string().contains("u0:99, which is not declared"),
        "{error}"
    );
    define(
        &mut module,
        "function %guard(i64) -> i64 {\nblock0(v0: i64):\nreturn v0\n}",
    )
    .unwrap();
    module.finish().unwrap();
}

#[test]
fn misuse_of_an_intrinsic_as_a_symbol() {
    let mut module = jit();
    let signature = parse("function %f() -> i32 {}").signature.clone();
    assert!(
        module
            .declare_function("sjlj_caught_tag", Linkage::Export, &signature)
            .is_err()
    );
    let tag = module
        .declare_function("sjlj_caught_tag", Linkage::Import, &signature)
        .unwrap();
    let mut table = DataDescription::new();
    table.define_zeroinit(8);
    let entry = module.declare_func_in_data(tag, &mut table);
    table.write_function_addr(0, entry);
    let id = module.declare_anonymous_data(false, false).unwrap();
    assert!(
        module
            .define_data(id, &table)
            .is_err_and(|error| error.to_string().contains("has no address"))
    );
}

#[test]
fn a_function_that_would_capture_the_runtimes_call() {
    let mut module = object(isa(X86_64, &[]), Config::default());
    define(&mut module, &RISKY.replace("%risky", "%write")).unwrap();
    assert!(
        module
            .finish_with_runtime()
            .is_err_and(|error| error.to_string().contains("symbol write"))
    );
}

#[test]
fn targets_and_options_that_do_not_go_together() {
    let refusal = |triple, config| {
        Compiler::new(&*isa(triple, &[]), config)
            .err()
            .map(|error| error.to_string())
            .unwrap_or_default()
    };
    let personality = || Config::default().model(Model::Personality);
    assert!(
        refusal("s390x-unknown-linux-gnu", Config::default())
            .starts_with("unsupported target s390x")
    );
    assert!(
        refusal("aarch64-pc-windows-msvc", Config::default()).starts_with("unsupported target")
    );
    assert!(
        refusal("riscv64gc-unknown-linux-gnu", personality()).starts_with("unsupported target")
    );
    assert!(refusal(X86_64, personality().chain(ChainLocation::Global)).contains("thread-local"));
    assert!(
        refusal(
            X86_64,
            Config::default().chain(ChainLocation::PinnedRegister { offset: 0 })
        )
        .contains("enable_pinned_reg")
    );
    assert_eq!(
        refusal(
            "s390x-unknown-linux-gnu",
            Config::default().model(Model::Abort)
        ),
        ""
    );
}

/// Two names with one tag, found by the birthday bound.
fn colliding_names() -> (String, String) {
    let mut seen = std::collections::HashMap::new();
    let mut names = (0..).map(|number| format!("Error{number}"));
    names
        .find_map(|name| Some((seen.insert(named_tag(&name), name.clone())?, name)))
        .unwrap()
}

#[test]
fn names_that_share_a_tag() {
    let (first, second) = colliding_names();
    let mut module = jit();
    assert_eq!(module.tag(&first).unwrap(), module.tag(&first).unwrap());
    assert!(
        matches!(module.tag(&second), Err(Error::TagCollision(a, b)) if (&a, &b) == (&first, &second))
    );
}

#[test]
#[cfg(target_os = "linux")]
fn names_that_share_a_tag_across_objects() {
    let (first, second) = colliding_names();
    let folder = tempfile::tempdir().unwrap();
    let link = |names: [&str; 2]| {
        // Rust itself links with `cc`, so it is there.
        let mut linker = std::process::Command::new("cc");
        for (file, name) in ["a.o", "b.o"].into_iter().zip(names) {
            let mut module = object(host(&[]), Config::default());
            module.tag(name).unwrap();
            std::fs::write(
                folder.path().join(file),
                module.finish().unwrap().emit().unwrap(),
            )
            .unwrap();
        }
        let output = linker
            .current_dir(&folder)
            .args(["-shared", "a.o", "b.o"])
            .output()
            .unwrap();
        String::from_utf8(output.stderr).unwrap()
    };
    assert_eq!(link([&first, &first]), "");
    assert!(link([&first, &second]).contains("must_have_one_name"));
}
