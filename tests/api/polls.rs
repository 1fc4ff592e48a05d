//! What polls cost, what they keep, and what is refused.

use cranelift_sjlj::codegen::Context;
use cranelift_sjlj::module::{Linkage, Module};
use cranelift_sjlj::{ChainLocation, Compiler, Config, Intrinsic, Model, runtime_object};
use object::{Object, ObjectSection, ObjectSymbol};

use crate::{AARCH64, GUARD, RISKY, X86_64, declare, define, host, isa, jit, parse};

const MODELS: [Model; 4] = [Model::Direct, Model::Walk, Model::Personality, Model::Abort];

const POLLS: &str = "
function %polls(i64) -> i64 {
    fn0 = %sjlj_poll()
block0(v0: i64):
    call fn0()
    return v0
}";

/// A reference is live across a poll with handlers, and across one without.
const WITH_METADATA: &str = "
function %f(i64) -> i64 {
    ss0 = explicit_slot 8
    sig0 = ()
    fn0 = %sjlj_poll sig0
block0(v0: i64):
    v1 = stack_addr.i64 ss0
    store v0, v1
@0007 call fn0(), stack_map=[i64 @ ss0+0]
@0009 try_call fn0(), sig0, block1, [tag1: block1], stack_map=[i64 @ ss0+0]
block1:
    v2 = load.i64 v1
    return v2
}";

fn symbols(bytes: &[u8], are_defined: bool) -> Vec<String> {
    let file = object::File::parse(bytes).unwrap();
    let symbols = file
        .symbols()
        .filter(|it| it.is_global() && it.is_undefined() != are_defined);
    let mut names = Vec::from_iter(symbols.map(|it| it.name().unwrap().to_owned()));
    names.sort();
    names
}

#[test]
fn unused_they_change_no_byte() {
    for (triple, model) in [X86_64, AARCH64]
        .into_iter()
        .flat_map(|it| MODELS.map(|model| (it, model)))
    {
        let emit = |config: Config, declares: bool| {
            let mut module = crate::object(isa(triple, &[("is_pic", "true")]), config.model(model));
            for text in [RISKY, GUARD] {
                define(&mut module, text).unwrap();
            }
            if declares {
                let (name, signature) = (Intrinsic::Poll.name(), module.make_signature());
                module
                    .declare_function(name, Linkage::Import, &signature)
                    .unwrap();
            }
            let bytes = module.finish().unwrap().emit().unwrap();
            let file = object::File::parse(&*bytes).unwrap();
            let code = file.section_by_name(".text").unwrap().data().unwrap();
            (code.to_vec(), symbols(&bytes, false))
        };
        let plain = emit(Config::default(), false);
        assert!(!plain.1.iter().any(|name| name.contains("poll")));
        for word in [
            ChainLocation::ThreadLocal,
            ChainLocation::VmContext { offset: 8 },
        ] {
            assert_eq!(emit(Config::default().poll_word(word), true), plain);
        }
    }
}

#[test]
fn the_emitted_runtime_has_limits_only_when_asked() {
    let has_limits = |bytes: &[u8]| symbols(bytes, true).contains(&"sjlj_enter_limit".into());
    for model in [Model::Direct, Model::Abort] {
        let (isa, config) = (isa(X86_64, &[]), Config::default().model(model));
        let usual = runtime_object(&*isa, &config).unwrap();
        assert!(!has_limits(&usual));
        let mut imports = symbols(&usual, false);
        // All but the first of these are weak.
        let others = ["__tls_get_addr", "_Unwind_", "dl", "getauxval"];
        imports.retain(|name| !others.iter().any(|other| name.starts_with(other)));
        assert_eq!(imports, ["abort", "write"]);

        let asked = config.clone().poll_word(ChainLocation::Global);
        assert!(has_limits(&runtime_object(&*isa, &asked).unwrap()));

        let mut module = crate::object(isa, config);
        define(&mut module, POLLS).unwrap();
        let whole = module.finish_with_runtime().unwrap().emit().unwrap();
        assert!(has_limits(&whole));
        assert!(
            !symbols(&whole, false)
                .iter()
                .any(|name| name.contains("sjlj"))
        );
    }
}

#[test]
fn a_function_that_polls_can_throw() {
    let (mut module, func) = (jit(), parse(POLLS));
    let id = declare(&mut module, &func, Linkage::Local);
    assert_eq!(module.infer_nothrow([(id, &func)]), []);
}

#[test]
fn a_poll_alone_needs_no_context() {
    let compiler = Compiler::new(&*host(&[]), Config::default()).unwrap();
    let stats = compiler.describe(&parse(WITH_METADATA)).unwrap().stats;
    assert_eq!((stats.contexts, stats.local_throws), (0, 1));
}

#[test]
fn the_cold_path_has_the_polls_stack_map_and_source_location() {
    for model in MODELS {
        let compiler = Compiler::new(&*isa(X86_64, &[]), Config::default().model(model)).unwrap();
        let mut ctx = Context::for_function(parse(WITH_METADATA));
        let compiled = compiler.compile(&mut ctx).unwrap();
        let buffer = &ctx.compiled_code().unwrap().buffer;
        let calls_of_stubs = compiled.parts[0].relocations.iter().filter(|relocation| {
            matches!(relocation.target, cranelift_sjlj::RelocationTarget::Part(index)
                if matches!(&compiled.parts[index].kind, cranelift_sjlj::PartKind::SharedCode(name)
                    if name.contains("poll")))
        });
        let mut lines = Vec::from_iter(calls_of_stubs.map(|call| {
            let (at, after) = (call.offset, call.offset + 4);
            assert!(buffer.user_stack_maps().iter().any(|map| map.0 == after));
            crate::versions::location_at(ctx.compiled_code().unwrap(), at).unwrap()
        }));
        lines.sort();
        assert_eq!(lines, [7, 9], "{model:?}");
    }
}

#[test]
fn misuse_is_refused() {
    let in_vmctx = |offset| ChainLocation::VmContext { offset };
    let refusal = |config, text: &str| {
        let compiler = Compiler::new(&*host(&[]), config);
        let listing = compiler.and_then(|compiler| compiler.describe(&parse(text)));
        listing.unwrap_err().to_string()
    };
    let usual = Config::default;
    let with_result = POLLS
        .replace("poll()", "poll() -> i32")
        .replace("call", "v1 = call");
    let by_address = POLLS.replace("call fn0()", "v1 = func_addr.i64 fn0");
    for (config, text, reason) in [
        (
            usual().chain(in_vmctx(0)),
            POLLS,
            "needs a place of its own",
        ),
        (
            usual().poll_word(in_vmctx(0)),
            POLLS,
            "the poll word is in the vmctx",
        ),
        (
            usual().chain(in_vmctx(0)).poll_word(ChainLocation::Global),
            POLLS,
            "the chain is in the vmctx",
        ),
        (
            usual().chain(in_vmctx(8)).poll_word(in_vmctx(0)),
            POLLS,
            "overlap",
        ),
        (
            usual().chain(in_vmctx(0)).poll_word(in_vmctx(0)),
            POLLS,
            "overlap",
        ),
        (
            usual().poll_word(ChainLocation::PinnedRegister { offset: 0 }),
            POLLS,
            "`enable_pinned_reg`",
        ),
        (usual(), &with_result, "must have the signature `()`"),
        (usual(), &by_address, "sjlj_poll has no address"),
    ] {
        let refusal = refusal(config, text);
        assert!(refusal.contains(reason), "{refusal}");
    }
    let signature = jit().make_signature();
    assert!(
        jit()
            .declare_function("sjlj_poll", Linkage::Export, &signature)
            .is_err()
    );
}
