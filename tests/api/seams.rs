//! Where the lowering meets the rest of Cranelift: names, linkage, the inliner, other compilers.

use std::borrow::Cow;

use cranelift_sjlj::builder::{Clause, Scopes};
use cranelift_sjlj::codegen::control::ControlPlane;
use cranelift_sjlj::codegen::inline::{Inline, InlineCommand};
use cranelift_sjlj::codegen::ir::{
    AbiParam, ExceptionTag, FuncRef, Inst, InstBuilder, Opcode, Value, types,
};
use cranelift_sjlj::frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_sjlj::module::{ModuleError, ModuleReloc};
use cranelift_sjlj::{ChainLocation, Compiler, Error, Model};
use cranelift_sjlj_runtime::abi::symbol;

use super::*;

#[track_caller]
fn assert_says<T>(result: Result<T, impl ToString>, parts: &[&str]) {
    let message = result.err().expect("it was accepted").to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}

const PRIVATE_NAMES: [&str; 10] = [
    "sjlj_return",
    "sjlj_return_by_jump",
    "sjlj_setjmp",
    "sjlj_enter",
    "sjlj_jump",
    "sjlj_body",
    "sjlj_tables",
    "sjlj_thread_pointer",
    "sjlj_throw_tail",
    "sjlj_rethrow_tail",
];

#[test]
fn reserved_names_in_ir() {
    let compiler = Compiler::new(&*isa(X86_64, &[]), Config::default()).unwrap();
    for name in PRIVATE_NAMES.into_iter().chain([symbol::THREAD_HEAD]) {
        for (declaration, usage) in [
            (format!("fn0 = colocated %{name}()"), "call fn0()"),
            (format!("gv0 = symbol %{name}"), "v0 = symbol_value.i64 gv0"),
        ] {
            let text = format!("function %f() {{\n{declaration}\nblock0:\n{usage}\nreturn\n}}");
            let compiled = compiler.compile(&mut Context::for_function(parse(&text)));
            assert_says(compiled, &["function %f", "inst0", name, "reserved"]);
        }
    }
}

#[test]
fn a_release_must_take_the_tag_and_both_words() {
    let mut module = object(isa(X86_64, &[]), Config::default());
    let [tag, word] = [types::I32, types::I64].map(AbiParam::new);
    let mut declare = |params: &[AbiParam]| {
        let mut signature = module.make_signature();
        signature.params = params.to_vec();
        module.declare_function("sjlj_release", Linkage::Import, &signature)
    };
    for wrong in [&[word][..], &[tag, word], &[word; 3]] {
        assert_says(declare(wrong), &["sjlj_release", "`(i32, i64, i64)`"]);
    }
    declare(&[tag, word, word]).unwrap();
}

#[test]
fn reserved_names_in_declarations() {
    let mut module = object(
        isa(X86_64, &[]),
        Config::default().model(Model::Personality),
    );
    let signature = module.make_signature();
    for name in PRIVATE_NAMES.into_iter().chain([
        "f.sjlj_tables",
        "sjlj_own.fatal",
        "sjlj_tag_7_must_have_one_name",
    ]) {
        assert_says(
            module.declare_function(name, Linkage::Import, &signature),
            &[name, "reserved"],
        );
        assert_says(
            module.declare_data(name, Linkage::Local, false, false),
            &[name, "reserved"],
        );
    }
    for name in ["sjlj_try", "sjlj_swap_chain", symbol::PASS_ON_THREAD] {
        assert_says(
            module.declare_function(name, Linkage::Local, &signature),
            &["only be imported"],
        );
        module
            .declare_function(name, Linkage::Import, &signature)
            .unwrap();
    }
    module
        .declare_function("sjlj_throw_party", Linkage::Import, &signature)
        .unwrap();

    let guard = declare(&mut module, &parse(GUARD), Linkage::Export);
    module.set_personality(guard, "sjlj_return");
    assert_says(define(&mut module, GUARD), &["personality", "reserved"]);
    let config = Config::default().matcher("sjlj_setjmp");
    assert_says(
        Compiler::new(&*host(&[]), config),
        &["sjlj_setjmp", "reserved"],
    );
}

const QUIET: &str = "function %risky(i64) -> i64 {\nblock0(v0: i64):\nreturn v0\n}";

#[test]
fn a_function_found_not_to_throw_cannot_become_preemptible() {
    let quiet = parse(QUIET);
    for (linkage, is_defined) in [
        (Linkage::Local, true),
        (Linkage::Hidden, true),
        (Linkage::Local, false),
    ] {
        let mut module = object(isa(X86_64, &[]), Config::default());
        let id = declare(&mut module, &quiet, linkage);
        if is_defined {
            module
                .define_function(id, &mut Context::for_function(quiet.clone()))
                .unwrap();
        } else {
            module.infer_nothrow([(id, &quiet)]);
        }
        let again = module.declare_function("risky", Linkage::Preemptible, &quiet.signature);
        assert_says(again, &["symbol risky", "Preemptible"]);
        assert_eq!(module.declarations().get_function_decl(id).linkage, linkage);
    }

    // Nothing was concluded about this one.
    let mut module = object(isa(X86_64, &[]), Config::default());
    let id = declare(&mut module, &parse(RISKY), Linkage::Local);
    module
        .define_function(id, &mut Context::for_function(parse(RISKY)))
        .unwrap();
    declare(&mut module, &parse(RISKY), Linkage::Preemptible);
}

#[test]
fn a_refusal_does_not_depend_on_inference() {
    let config = Config::default().chain(ChainLocation::VmContext { offset: 0 });
    let mut module = jit_with(&[], config);
    let quiet = define(&mut module, QUIET).unwrap();
    assert_says(define(&mut module, GUARD), &["no vmctx"]);
    module.assume_nothrow(quiet);
    define(&mut module, GUARD).unwrap();
}

#[test]
fn the_abort_model_needs_no_matcher() {
    let mut module = object(isa(X86_64, &[]), Config::default().model(Model::Abort));
    define(&mut module, &GUARD.replace("[tag7", "[context v0, tag7")).unwrap();
}

/// The body's check would come too late for the wrapper's frame, which holds all the results.
#[test]
fn a_wrapper_checks_the_stack_limit() {
    let text = format!(
        "function %wide(i64 vmctx, i64) -> {} {{
            gv0 = vmctx
            gv1 = load.i64 notrap aligned gv0+24
            stack_limit = gv1
            sig0 = ()
        block0(v0: i64, v1: i64):
            try_call_indirect v1(), sig0, block1, [default: block1]
        block1:
            return {}
        }}",
        ["i64"; 10].join(", "),
        ["v0"; 10].join(", ")
    );
    for triple in [X86_64, AARCH64] {
        let isa = isa(triple, &[("enable_multi_ret_implicit_sret", "true")]);
        let compiler = Compiler::new(&*isa, Config::default()).unwrap();
        let listing = compiler.describe(&parse(&text)).unwrap();
        assert_eq!(listing.ir.matches("stack_limit = gv1").count(), 2);
        compiler
            .compile(&mut Context::for_function(parse(&text)))
            .unwrap();
    }
}

#[test]
fn a_failed_probe_for_a_return_area_is_reported() {
    // x86-64 has no such vector, which is no reason for a wrapper.
    let text = "function %odd(i64) -> i64x4, i64 system_v {
        sig0 = ()
    block0(v0: i64):
        try_call_indirect v0(), sig0, block1, [default: block1]
    block1:
        trap user1
    }";
    let isa = isa(X86_64, &[("enable_multi_ret_implicit_sret", "true")]);
    let compiler = Compiler::new(&*isa, Config::default()).unwrap();
    assert_says(compiler.describe(&parse(text)), &["function %odd", "i64x4"]);
}

/// `fn(argument)`: calls `callee` with it under one clause for tag 7, whose handler returns `mark`.
fn with_clause(
    module: &mut SjljModule<JITModule>,
    callee: FuncId,
    clause: fn(ExceptionTag, Value) -> Clause,
    mark: i64,
) -> Function {
    let mut func = Function::new();
    func.signature = parse(GUARD).signature.clone();
    let mut scratch = FunctionBuilderContext::new();
    let b = &mut FunctionBuilder::new(&mut func, &mut scratch);
    let entry = b.create_block();
    b.append_block_params_for_function_params(entry);
    b.switch_to_block(entry);
    b.seal_block(entry);
    let (argument, callee) = (
        b.block_params(entry)[0],
        module.declare_func_in_func(callee, b.func),
    );
    let mut scopes = Scopes::new(module, b).unwrap();
    scopes
        .begin_try(b, &[clause(ExceptionTag::from_u32(7), argument)])
        .unwrap();
    let results = scopes.call(b, callee, &[argument]).unwrap();
    scopes.return_(b, &results).unwrap();
    scopes.begin_catch(b).unwrap();
    let mark = b.ins().iconst(types::I64, mark);
    scopes.return_(b, &[mark]).unwrap();
    scopes.end_try(b).unwrap();
    scopes.return_(b, &[argument]).unwrap();
    func
}

#[test]
fn an_inlined_context_does_not_reach_the_callers_clauses() {
    extern "C" fn accepts(context: usize, _: u32, _: u32, _: usize, _: usize) -> bool {
        context != 5
    }
    struct FirstCall(Option<Function>);
    impl Inline for FirstCall {
        fn inline(
            &mut self,
            _: &Function,
            _: Inst,
            _: Opcode,
            _: FuncRef,
            _: &[Value],
        ) -> InlineCommand<'_> {
            self.0
                .take()
                .map_or(InlineCommand::KeepCall, |callee| InlineCommand::Inline {
                    callee: Cow::Owned(callee),
                    visit_callee: false,
                })
        }
    }

    for model in [Model::Direct, Model::Personality] {
        let mut builder = JITBuilder::with_isa(host(&[]), default_libcall_names());
        builder.symbol("accepts", accepts as _);
        let config = Config::default().model(model).matcher("accepts");
        let mut module = SjljModule::jit(builder, config).unwrap();
        let risky = define(&mut module, RISKY).unwrap();
        let inner = with_clause(&mut module, risky, Clause::CatchWithContext, 100);
        let inner_id = module
            .declare_function("inner", Linkage::Import, &inner.signature)
            .unwrap();
        let outer = with_clause(&mut module, inner_id, |tag, _| Clause::Catch(tag), 200);

        let id = module.declare_anonymous_function(&outer.signature).unwrap();
        let mut ctx = Context::for_function(outer);
        assert!(ctx.inline(FirstCall(Some(inner))).unwrap());
        module.define_function(id, &mut ctx).unwrap();
        assert_eq!(
            [0, 4, 5].map(|argument| run(&mut module, id, argument)),
            [Ok(0), Ok(100), Ok(200)]
        );
    }
}

#[test]
fn handlers_that_went_past_the_lowering() {
    let mut module = jit();
    let risky = define(&mut module, RISKY).unwrap();
    let func = with_clause(&mut module, risky, |tag, _| Clause::Catch(tag), 1);
    let id = module
        .declare_function("bypass", Linkage::Local, &func.signature)
        .unwrap();

    let mut ctx = Context::for_function(func.clone());
    // By itself, Cranelift refuses a `try_call` in Windows' convention.
    for signature in ctx.func.dfg.signatures.values_mut() {
        signature.call_conv = cranelift_sjlj::codegen::isa::CallConv::SystemV;
    }
    let code = ctx
        .compile(module.isa(), &mut ControlPlane::default())
        .unwrap()
        .clone();
    let relocs = code.buffer.relocs().iter();
    let relocs =
        Vec::from_iter(relocs.map(|reloc| ModuleReloc::from_mach_reloc(reloc, &ctx.func, id)));
    let defined = module.define_function_bytes(id, 16, code.code_buffer(), &[]);
    assert_says(defined, &["symbol bypass", "assume_no_handlers"]);
    // The call for the tag gives a wrong promise away.
    module.assume_no_handlers(id);
    let defined = module.define_function_bytes(id, 16, code.code_buffer(), &relocs);
    assert_says(
        defined,
        &["symbol bypass", "not lowered", "define_compiled"],
    );

    let compiled = module
        .compiler()
        .compile(&mut Context::for_function(func))
        .unwrap();
    module.define_compiled(id, compiled).unwrap();
    assert_eq!(run(&mut module, id, 3), Ok(1));
}

#[test]
fn a_relocation_that_the_format_lacks() {
    let text = "function %f() -> i64 {
        gv0 = symbol tls %variable
    block0:
        v0 = tls_value.i64 gv0
        return v0
    }";
    let module = |model| object(isa(X86_64, &[("tls_model", model)]), Config::default());
    assert_says(
        define(&mut module("macho"), text),
        &["symbol f", "`tls_model`"],
    );

    let mut module = module("coff");
    define(&mut module, text).unwrap();
    let Err(ModuleError::Backend(error)) = module.finish() else {
        panic!("it was accepted")
    };
    assert!(
        matches!(error.downcast_ref(), Some(Error::Object(reason)) if reason.contains("`tls_model`"))
    );
}
