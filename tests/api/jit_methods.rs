//! Each method of `JITModule`, against the wrapper's.

use std::panic::{AssertUnwindSafe, catch_unwind};

use cranelift_sjlj::codegen::ir::{KnownSymbol, LibCall};
use cranelift_sjlj::module::{DataDescription, ModuleRelocTarget};

use super::*;

const DOUBLE: &str = "function %double(i64) -> i64 {
block0(v0: i64):
    v1 = iadd v0, v0
    return v1
}";

static IN_TABLE: u8 = 1;
static BY_LOOKUP: u8 = 2;

fn builder() -> JITBuilder {
    let mut builder = JITBuilder::with_isa(host(&[]), default_libcall_names());
    builder.symbol("in_table", &IN_TABLE);
    builder.symbol("ceilf", &IN_TABLE);
    builder.symbol_lookup_fn(Box::new(|name| {
        (name == "by_lookup").then_some(&raw const BY_LOOKUP)
    }));
    builder
}

/// The same program for both types, which share no trait for these methods.
macro_rules! exercise {
    ($module:expr) => {{
        let mut module = $module;
        let signature = module.make_signature();
        let mut import = |name, linkage| module.declare_function(name, linkage, &signature);
        let imports = [
            import("in_table", Linkage::Import),
            import("malloc", Linkage::Import),
            import("nowhere", Linkage::Preemptible),
        ];
        let [in_table, malloc, nowhere] = imports.map(|id| ModuleRelocTarget::from(id.unwrap()));
        let by_lookup = module.declare_data("by_lookup", Linkage::Import, false, false);
        assert_eq!(module.get_address(&in_table), &IN_TABLE);
        // On Windows, the address that Rust takes is that of a jump to the function.
        let found = module.get_address(&malloc);
        assert!(found == libc::malloc as _ || (cfg!(windows) && !found.is_null()));
        assert!(module.get_address(&nowhere).is_null());
        assert_eq!(module.get_address(&by_lookup.unwrap().into()), &BY_LOOKUP);
        let ceil = ModuleRelocTarget::LibCall(LibCall::CeilF32);
        assert_eq!(module.get_address(&ceil), &IN_TABLE);

        let double = define(&mut module, DOUBLE).unwrap();
        let data = module.declare_anonymous_data(false, false).unwrap();
        let mut contents = DataDescription::new();
        contents.define([7, 8, 9].into());
        module.define_data(data, &contents).unwrap();
        let targets = [
            double.into(),
            ModuleRelocTarget::FunctionOffset(double, 4),
            data.into(),
        ];
        let early = targets.each_ref().map(|target| module.get_address(target));

        // A module can move to another thread.
        let finalize = move || module.finalize_definitions().map(|()| module).unwrap();
        let module = std::thread::spawn(finalize).join().unwrap();
        let (code, (bytes, size)) = (
            module.get_finalized_function(double),
            module.get_finalized_data(data),
        );
        assert_eq!(early, [code, code.wrapping_add(4), bytes]);
        assert_eq!(early, targets.map(|target| module.get_address(&target)));
        assert_eq!(call(code, 21), Ok(42));
        // SAFETY: the data is still there, and nothing is used once it has been freed.
        unsafe {
            assert_eq!(std::slice::from_raw_parts(bytes, size), [7, 8, 9]);
            module.free_memory();
        }
    }};
}

#[test]
fn the_wrapper_answers_as_the_jit_does() {
    exercise!(JITModule::new(builder()));
    exercise!(SjljModule::jit(builder(), Config::default()).unwrap());
}

#[test]
fn a_missing_address_is_a_panic_that_spoils_nothing() {
    let mut module = jit();
    let guard = define(&mut module, GUARD).unwrap();
    module.finalize_definitions().unwrap_err();
    let risky = module.get_name("risky").unwrap();
    for (target, words) in [
        (risky.into(), "risky"),
        (guard.into(), "risky"),
        (ModuleRelocTarget::user(5, 0), "neither"),
        (
            ModuleRelocTarget::KnownSymbol(KnownSymbol::CoffTlsIndex),
            "lacks",
        ),
    ] {
        let panic = catch_unwind(AssertUnwindSafe(|| module.get_address(&target)));
        let message = panic.unwrap_err().downcast::<String>().unwrap();
        assert!(message.contains(words), "{message}");
    }
    define(&mut module, RISKY).unwrap();
    assert_eq!(run(&mut module, guard, 21), Ok(42));
    assert_eq!(call(module.get_address(&guard.into()), 4), Ok(8));
}

#[test]
fn a_module_that_writes_an_object_can_be_shared() {
    let module = object(isa(X86_64, &[]), Config::default());
    let seen = std::thread::scope(|scope| scope.spawn(|| module.stats()).join());
    assert_eq!(seen.unwrap().functions, 0);
}
