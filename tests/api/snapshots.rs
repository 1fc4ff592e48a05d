//! Compiling with a snapshot, while the module changes.

use std::sync::mpsc;
use std::thread;

use cranelift_sjlj::codegen::ir::{ExceptionTag, UserFuncName};
use cranelift_sjlj::{Compiled, CompilerSnapshot, Model, TagKind};

use super::*;

fn compile(compiler: &CompilerSnapshot, id: FuncId, text: &str) -> Compiled {
    let mut func = parse(text);
    func.name = UserFuncName::user(0, id.as_u32());
    compiler.compile(&mut Context::for_function(func)).unwrap()
}

/// A module in which `risky` is defined, and the id of `guard`, which is not.
fn before_guard(config: Config) -> (SjljModule<JITModule>, FuncId) {
    let mut module = jit_with(&[], config);
    define(&mut module, RISKY).unwrap();
    let guard = declare(&mut module, &parse(GUARD), Linkage::Export);
    (module, guard)
}

/// Code from `old` is refused for a reason with these words, and a new snapshot's is taken.
#[track_caller]
fn refuses(
    module: &mut SjljModule<impl Module>,
    old: &CompilerSnapshot,
    (id, text): (FuncId, &str),
    words: &str,
) {
    let refused = module.define_compiled(id, compile(old, id, text));
    let message = refused.unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
    let new = module.compiler_snapshot();
    module.define_compiled(id, compile(&new, id, text)).unwrap();
}

#[test]
fn a_thread_compiles_while_the_module_goes_on() {
    let (mut module, guard) = before_guard(Config::default());
    let compiler = module.compiler_snapshot();
    let (go, wait) = mpsc::channel();
    let worker = thread::spawn(move || {
        wait.recv().unwrap();
        compile(&compiler, guard, GUARD)
    });
    let other = define(&mut module, &GUARD.replace("%guard", "%other")).unwrap();
    assert_eq!(run(&mut module, other, 2), Ok(4));
    module.describe_tag(ExceptionTag::from_u32(8), TagKind::Cleanup);
    go.send(()).unwrap();
    (module.define_compiled(guard, worker.join().unwrap())).unwrap();
    assert_eq!(run(&mut module, guard, 21), Ok(42));
}

#[test]
fn a_snapshot_outlives_its_module_and_serves_no_other() {
    fn is_shareable(_: &(impl Clone + Send + Sync + 'static)) {}
    let (first, id) = before_guard(Config::default());
    let compiler = first.compiler_snapshot();
    is_shareable(&compiler);
    drop(first);
    let (mut second, _) = before_guard(Config::default());
    refuses(&mut second, &compiler, (id, GUARD), "another module's");
}

#[test]
fn an_intrinsic_that_was_declared_later() {
    let (mut module, id) = before_guard(Config::default());
    let old = module.compiler_snapshot();
    let signature = parse("function %f() -> i32 {}").signature.clone();
    let caught_tag = module.declare_function("sjlj_caught_tag", Linkage::Import, &signature);
    let import = format!("fn1 = u0:{}() -> i32\nblock0", caught_tag.unwrap().as_u32());
    let text = (GUARD.replacen("block0", &import, 1))
        .replace("v3 = iadd v0, v2", "v4 = call fn1()\nv3 = uextend.i64 v4");
    refuses(&mut module, &old, (id, &text), "of sjlj_caught_tag");
    assert_eq!(run(&mut module, id, 21), Ok(7));
}

#[test]
fn a_chain_symbol_that_was_declared_later() {
    let (mut module, id) = before_guard(Config::default());
    let old = module.compiler_snapshot();
    let signature = parse("function %f(i64) {}").signature.clone();
    let swap = module.declare_function("sjlj_swap_chain", Linkage::Import, &signature);
    let import = format!("fn1 = u0:{}(i64)\nblock0", swap.unwrap().as_u32());
    let text = (GUARD.replacen("block0", &import, 1)).replace("try_call", "call fn1(v0)\ntry_call");
    refuses(&mut module, &old, (id, &text), "of sjlj_swap_chain");

    let mut module = object(isa(X86_64, &[]), Config::default());
    let id = declare(&mut module, &parse(GUARD), Linkage::Export);
    let old = module.compiler_snapshot();
    let head = module.declare_data("sjlj_v1_global_head", Linkage::Import, true, false);
    let import = format!(
        "gv0 = symbol userextname0\nfn1 = u1:{}()\nblock0",
        head.unwrap().as_u32()
    );
    let text = (GUARD.replacen("block0", &import, 1))
        .replace("try_call", "v9 = symbol_value.i64 gv0\ntry_call");
    refuses(&mut module, &old, (id, &text), "_global_head");
}

#[test]
fn a_tag_that_was_described_later() {
    let [seven, eight] = [7, 8].map(ExceptionTag::from_u32);
    let text = GUARD.replace("tag7", "tag8");
    for earlier in [None, Some(TagKind::Filter(vec![seven]))] {
        let (mut module, id) = before_guard(Config::default());
        if let Some(kind) = earlier {
            module.describe_tag(eight, kind);
        }
        let old = module.compiler_snapshot();
        module.describe_tag(eight, TagKind::Filter(vec![]));
        refuses(&mut module, &old, (id, &text), "description of tag8");
        assert_eq!(run(&mut module, id, 21), Ok(42));
    }
}

#[test]
fn a_tag_in_a_filter_and_a_personality_that_were_set_later() {
    let [seven, eight] = [7, 8].map(ExceptionTag::from_u32);
    let text = GUARD.replace("tag7", "tag8");
    for describes in [false, true] {
        let config = Config::default().model(Model::Personality);
        let mut module = object(isa(X86_64, &[]), config);
        let id = declare(&mut module, &parse(GUARD), Linkage::Export);
        module.describe_tag(eight, TagKind::Filter(vec![seven]));
        module.set_personality(id, "first");
        let old = module.compiler_snapshot();
        let words = if describes {
            module.describe_tag(seven, TagKind::TypeInfo("seven".into()));
            "description of tag7"
        } else {
            module.set_personality(id, "second");
            "another personality"
        };
        refuses(&mut module, &old, (id, &text), words);
    }
}

#[test]
fn what_is_learnt_later_about_callees_costs_only_speed() {
    let mut module = jit();
    let [guard, other] = ["%guard", "%other"].map(|name| {
        declare(
            &mut module,
            &parse(&GUARD.replace("%guard", name)),
            Linkage::Export,
        )
    });
    let old = module.compiler_snapshot();
    let harmless = "function %risky(i64) -> i64 {\nblock0(v0: i64):\nreturn v0\n}";
    define(&mut module, harmless).unwrap();
    for (id, compiler, contexts) in [(guard, old, 1), (other, module.compiler_snapshot(), 0)] {
        let compiled = compile(&compiler, id, GUARD);
        assert_eq!(compiled.stats.contexts, contexts);
        module.define_compiled(id, compiled).unwrap();
        assert_eq!(run(&mut module, id, 5), Ok(5));
    }
}

/// If each snapshot had its own tables, these would need hundreds of gigabytes.
#[test]
fn a_snapshot_after_each_of_many_declarations() {
    let mut module = jit();
    let signature = parse(GUARD).signature.clone();
    let snapshots = Vec::from_iter((0..100_000).map(|number| {
        let id = module.declare_function(&format!("f{number}"), Linkage::Import, &signature);
        module.assume_nothrow(id.unwrap());
        module.compiler_snapshot()
    }));
    let calls_f500 = parse(&GUARD.replace("%risky", "%f500"));
    let contexts = |at: usize| snapshots[at].describe(&calls_f500).unwrap().stats.contexts;
    assert_eq!([0, 499, 500, 99_999].map(contexts), [1, 1, 0, 0]);
}
