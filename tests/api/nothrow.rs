//! Calls that cannot throw, and throws that need no jump.

use std::borrow::Cow;

use cranelift_sjlj::codegen::CodegenResult;
use cranelift_sjlj::codegen::inline::{Inline, InlineCommand};
use cranelift_sjlj::codegen::ir::{FuncRef, Inst, Opcode, Value};

use super::*;

/// A function that passes its argument to `callee`, under a handler for tag 7 only.
fn calling(name: &str, callee: &str) -> String {
    GUARD
        .replace("%guard", &format!("%{name}"))
        .replace("%risky", &format!("%{callee}"))
}

const QUIET: &str = "function %risky(i64) -> i64 {\nblock0(v0: i64):\nreturn v0\n}";

#[test]
fn a_callee_defined_earlier() {
    for (callee, linkage, contexts) in [
        (QUIET, Linkage::Export, 0),
        (QUIET, Linkage::Preemptible, 1),
        (RISKY, Linkage::Local, 1),
    ] {
        let mut module = jit();
        let id = declare(&mut module, &parse(callee), linkage);
        module
            .define_function(id, &mut Context::for_function(parse(callee)))
            .unwrap();
        define(&mut module, GUARD).unwrap();
        assert_eq!(
            (module.stats().contexts, module.stats().nothrow_calls),
            (contexts, 1 - contexts),
            "{linkage:?}"
        );
    }
}

#[test]
fn self_recursion() {
    let mut module = jit();
    define(&mut module, &calling("spin", "spin")).unwrap();
    assert_eq!(module.stats().contexts, 0);
}

#[test]
fn cycles_in_any_order() {
    let edges = [
        ("a", "b"),
        ("b", "a"),
        ("c", "d"),
        ("d", "e"),
        ("e", "import"),
        ("f", "a"),
    ];
    let functions = edges.map(|(name, callee)| parse(&calling(name, callee)));
    let mut module = jit();
    let ids = functions
        .each_ref()
        .map(|func| declare(&mut module, func, Linkage::Local));
    assert_eq!(
        module.infer_nothrow(ids.into_iter().zip(&functions)),
        [ids[0], ids[1], ids[5]]
    );

    let import = module
        .declare_function("import", Linkage::Import, &functions[0].signature)
        .unwrap();
    module.assume_nothrow(import);
    assert_eq!(module.infer_nothrow(ids.into_iter().zip(&functions)), ids);
}

#[test]
fn a_body_that_belies_the_inference_is_refused() {
    let mut module = jit();
    let id = declare(&mut module, &parse(QUIET), Linkage::Export);
    module.infer_nothrow([(id, &parse(QUIET))]);
    assert!(
        define(&mut module, RISKY).is_err_and(|error| error.to_string().contains("it can throw"))
    );
    define(&mut module, QUIET).unwrap();
}

#[test]
fn a_function_that_is_defined_is_not_inferred_from_another_body() {
    let mut module = jit();
    let risky = define(&mut module, RISKY).unwrap();
    assert_eq!(module.infer_nothrow([(risky, &parse(QUIET))]), []);
    let guard = define(&mut module, GUARD).unwrap();
    assert_eq!(run(&mut module, guard, 5), Ok(10));
}

#[test]
fn a_failed_definition_teaches_nothing() {
    let mut module = jit();
    let invalid = calling("risky", "risky").replace("iadd v0, v2", "iadd v1, v2");
    define(&mut module, &invalid).unwrap_err();
    let guard = define(&mut module, GUARD).unwrap();
    define(&mut module, RISKY).unwrap();
    assert_eq!(run(&mut module, guard, 5), Ok(10));
}

#[test]
fn a_throw_that_the_inliner_brought_in_is_a_branch() {
    struct Once(Function);
    impl Inline for Once {
        fn inline(
            &mut self,
            _: &Function,
            _: Inst,
            _: Opcode,
            _: FuncRef,
            _: &[Value],
        ) -> InlineCommand<'_> {
            InlineCommand::Inline {
                callee: Cow::Borrowed(&self.0),
                visit_callee: false,
            }
        }
    }

    let mut module = jit();
    let mut ctx = Context::for_function(parse(GUARD));
    let inlined: CodegenResult<bool> = ctx.inline(Once(parse(RISKY)));
    assert!(inlined.unwrap());
    let id = declare(&mut module, &ctx.func, Linkage::Export);
    module.define_function(id, &mut ctx).unwrap();
    assert_eq!(
        (module.stats().local_throws, module.stats().contexts),
        (1, 0)
    );
    assert_eq!(
        [0, 21].map(|argument| run(&mut module, id, argument)),
        [Ok(0), Ok(42)]
    );
}

/// Whether `infer_nothrow` finds that `%outer` cannot throw, beside a `%risky` that cannot.
fn is_inferred(blocks: &str) -> bool {
    let outer = format!(
        "function %outer(i64) -> i64 {{
            sig0 = (i64) -> i64
            sig1 = ()
            fn0 = %risky sig0
            fn1 = %unknown sig0
            fn2 = %sjlj_poll sig1
        block0(v0: i64):
            {blocks}
        block9:
            return v0
        }}"
    );
    let functions = cranelift_reader::parse_functions(&format!("{outer}\n{QUIET}")).unwrap();
    let mut module = object(host(&[]), Config::default());
    let ids = [("outer", &functions[0]), ("risky", &functions[1])].map(|(name, func)| {
        (
            module
                .declare_function(name, Linkage::Local, &func.signature)
                .unwrap(),
            func,
        )
    });
    module.infer_nothrow(ids).contains(&ids[0].0)
}

#[test]
fn what_a_handler_does_counts_only_if_its_call_throws() {
    let handled_by_a_thrower = |callee, clause| {
        format!(
            "try_call {callee}(v0), sig0, block9, [ {clause}: block1 ]
        block1:
            v1 = call fn1(v0)
            jump block9"
        )
    };
    for clause in ["default", "tag1"] {
        assert!(is_inferred(&handled_by_a_thrower("fn0", clause)));
        assert!(!is_inferred(&handled_by_a_thrower("fn1", clause)));
    }
    assert!(is_inferred(
        "try_call fn1(v0), sig0, block9, [ default: block9 ]"
    ));
}

/// With a large frame it would poll in a wrapper too.
#[test]
fn a_function_that_polls_may_throw_whatever_it_catches() {
    assert!(!is_inferred(
        "try_call fn2(), sig1, block9, [ default: block9 ]"
    ));
}
