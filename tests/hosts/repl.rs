//! The JIT as a REPL uses it: for long, with bad lines in between, and with its memory anywhere.
//!
//! Any panic ends these tests, as under `panic = "abort"`; `main.rs` also runs them built that way.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use cranelift_sjlj::codegen::Context;
use cranelift_sjlj::codegen::ir::LibCall;
use cranelift_sjlj::jit::{
    ArenaMemoryProvider, BranchProtection, JITBuilder, JITMemoryKind, JITMemoryProvider, JITModule,
};
use cranelift_sjlj::module::{
    DataDescription, FuncId, Linkage, Module, ModuleError, ModuleResult, default_libcall_names,
};
use cranelift_sjlj::{Config, Error, Model, SjljModule};

use crate::frames::catch;

cases![
    thousands_of_lines_with_failures_between,
    every_part_far_from_every_other,
    address_out_of_reach,
    line_waits_for_what_it_lacks,
    old_failures_are_not_asked_about_at_each_line,
    data_waits_like_code,
    missing_libcall,
    memory_that_cannot_be_made_executable,
];

struct Repl(SjljModule<JITModule>);

impl Repl {
    fn new(model: Model, configure: impl FnOnce(&mut JITBuilder)) -> Self {
        Self::with_libcalls(model, default_libcall_names(), configure)
    }

    fn with_libcalls(
        model: Model,
        names: Box<dyn Fn(LibCall) -> String + Send + Sync>,
        configure: impl FnOnce(&mut JITBuilder),
    ) -> Self {
        std::panic::set_hook(Box::new(|panic| {
            eprintln!("{panic}");
            std::process::abort()
        }));
        let flags = [("enable_multi_ret_implicit_sret", "true")];
        let mut builder = JITBuilder::with_flags(&flags, names).unwrap();
        configure(&mut builder);
        let mut repl = Self(SjljModule::jit(builder, Config::default().model(model)).unwrap());
        repl.line(FAIL).unwrap();
        repl
    }

    fn define(&mut self, text: &str) -> ModuleResult<FuncId> {
        let options = cranelift_reader::ParseOptions {
            default_calling_convention: self.0.isa().default_call_conv(),
            ..Default::default()
        };
        let (func, _) = cranelift_reader::parse_test(text, options)
            .unwrap()
            .functions
            .remove(0);
        let name = func.name.to_string();
        let id = self
            .0
            .declare_function(&name[1..], Linkage::Local, &func.signature)?;
        self.0
            .define_function(id, &mut Context::for_function(func))?;
        Ok(id)
    }

    fn line(&mut self, text: &str) -> ModuleResult<FuncId> {
        let id = self.define(text)?;
        self.0.finalize_definitions().map(|()| id)
    }

    fn call(&self, id: FuncId, argument: i64) -> i64 {
        // SAFETY: the tests call only functions of this type.
        let function: extern "C" fn(i64) -> i64 =
            unsafe { std::mem::transmute(self.0.get_finalized_function(id)) };
        catch(|| function(argument)).unwrap()
    }

    fn evaluate(&mut self, text: &str, argument: i64) -> i64 {
        let id = self.line(text).unwrap();
        self.call(id, argument)
    }
}

/// Throws its argument.
const FAIL: &str = "
function %fail(i64) -> i64 {
    fn0 = %sjlj_throw(i32, i64, i64)
block0(v0: i64):
    v1 = iconst.i32 1
    call fn0(v1, v0, v0)
    trap user1
}";

/// One more than what `callee` returns or throws, or 0 for 0. That early exit needs the setjmp stub.
fn increment(name: &str, callee: &str) -> String {
    format!(
        "function %{name}(i64) -> i64 {{
            sig0 = (i64) -> i64
            fn0 = {callee} sig0
        block0(v0: i64):
            brif v0, block1, block3(v0)
        block1:
            try_call fn0(v0), sig0, block2(ret0), [tag1: block2(exn0)]
        block2(v1: i64):
            v2 = iconst.i64 1
            v3 = iadd v1, v2
            jump block3(v3)
        block3(v4: i64):
            return v4
        }}"
    )
}

#[track_caller]
fn symbol_in<T: std::fmt::Debug>(result: ModuleResult<T>) -> String {
    let ModuleError::Backend(error) = result.unwrap_err() else {
        panic!("not our error")
    };
    match error.downcast().unwrap() {
        Error::Symbol { name, .. } => name,
        other => panic!("{other}"),
    }
}

fn old_failures_are_not_asked_about_at_each_line(model: Model) {
    static QUESTIONS: AtomicUsize = AtomicUsize::new(0);
    static HAS_LOADED: AtomicBool = AtomicBool::new(false);
    extern "C" fn loaded(x: i64) -> i64 {
        x
    }
    let mut repl = Repl::new(model, |builder| {
        builder.symbol_lookup_fn(Box::new(|name| {
            QUESTIONS.fetch_add(1, Ordering::Relaxed);
            (name.starts_with("typo") && HAS_LOADED.load(Ordering::Relaxed)).then_some(loaded as _)
        }));
    });
    let (mut failed, mut costs) = (Vec::new(), Vec::new());
    for n in 0..100 {
        let line = increment(&format!("bad{n}"), &format!("%typo{n}"));
        failed.push(repl.define(&line).unwrap());
        assert_eq!(symbol_in(repl.0.finalize_definitions()), format!("typo{n}"));
        QUESTIONS.store(0, Ordering::Relaxed);
        assert_eq!(
            repl.evaluate(&increment(&format!("good{n}"), "%fail"), 1),
            2
        );
        costs.push(QUESTIONS.load(Ordering::Relaxed));
    }
    assert_eq!(costs[30], costs[99]);

    // An old line links when a new one needs it, a recent one at any line, and each when nothing is new.
    HAS_LOADED.store(true, Ordering::Relaxed);
    assert_eq!(repl.evaluate(&increment("user", "%bad0"), 1), 3);
    assert_eq!(repl.call(failed[99], 1), 2);
    repl.0.finalize_definitions().unwrap();
    assert!(failed.into_iter().all(|line| repl.call(line, 1) == 2));
}

/// Memory in which no two allocations in a row are within 2 GiB of each other.
struct Scattered {
    arenas: Vec<ArenaMemoryProvider>,
    allocations: usize,
}

fn scatter(builder: &mut JITBuilder) {
    let arena = |_| ArenaMemoryProvider::new_with_size(5 << 29).unwrap();
    builder.memory_provider(Box::new(Scattered {
        arenas: (0..5).map(arena).collect(),
        allocations: 0,
    }));
}

static REFUSE_TO_FINALIZE: AtomicBool = AtomicBool::new(false);

impl JITMemoryProvider for Scattered {
    fn allocate(&mut self, size: usize, align: u64, kind: JITMemoryKind) -> io::Result<*mut u8> {
        self.allocations += 1;
        let index = self.allocations % self.arenas.len();
        self.arenas[index].allocate(size, align, kind)
    }

    unsafe fn free_memory(&mut self) {}

    fn finalize(&mut self, protection: BranchProtection) -> ModuleResult<()> {
        if REFUSE_TO_FINALIZE.swap(false, Ordering::Relaxed) {
            let err = io::ErrorKind::PermissionDenied.into();
            return Err(ModuleError::Allocation { err });
        }
        (self.arenas.iter_mut()).try_for_each(|arena| arena.finalize(protection))
    }
}

fn thousands_of_lines_with_failures_between(model: Model) {
    let mut repl = Repl::new(model, |_| {});
    let (mut previous, mut expected) = (String::from("fail"), 1);
    let mut reserved = Vec::new();
    for number in 0..2400 {
        let name = format!("line{number}");
        let good = increment(&name, &format!("colocated %{previous}"));
        match number % 12 {
            3 => assert_eq!(symbol_in(repl.line(&increment(&name, "%typo"))), "typo"),
            5 => assert!(repl.line(&good.replace("return v4", "return")).is_err()),
            7 => {
                let user_of_bad_line = increment(&name, &format!("colocated %line{}", number - 4));
                assert_eq!(symbol_in(repl.line(&user_of_bad_line)), "typo");
            }
            _ => {
                (previous, expected) = (name, expected + 1);
                assert_eq!(repl.evaluate(&good, 1), expected);
            }
        }
        // As a collector would, so that later code lands far from the first.
        if number % 800 == 1 {
            reserved.push(ArenaMemoryProvider::new_with_size(4 << 30).unwrap());
        }
    }
}

/// The stub, the body behind a wrapper, the tables and the thunk are each an allocation.
fn every_part_far_from_every_other(model: Model) {
    let mut repl = Repl::new(model, scatter);
    let results = ["i64"; 10].join(", ");
    for round in 0..5 {
        let wide = format!(
            "function %wide{round}(i64) -> {results} {{
                sig0 = (i32, i64, i64) tail
                fn0 = %sjlj_throw sig0
            block0(v0: i64):
                v1 = func_addr.i64 fn0
                v2 = iconst.i32 1
                try_call_indirect v1(v2, v0, v0), sig0, block1(v0), [tag1: block1(exn0)]
            block1(v3: i64):
                v4 = ineg v3
                return v0, v0, v0, v0, v0, v0, v0, v0, v0, v4
            }}"
        );
        let last = format!(
            "function %last{round}(i64) -> i64 {{
                fn0 = colocated %wide{round}(i64) -> {results}
            block0(v0: i64):
                v1, v2, v3, v4, v5, v6, v7, v8, v9, v10 = call fn0(v0)
                return v10
            }}"
        );
        repl.define(&wide).unwrap();
        assert_eq!(repl.evaluate(&last, 7), -7);
        assert_eq!(
            repl.evaluate(&increment(&format!("next{round}"), "colocated %fail"), 7),
            8
        );
    }
}

/// No veneer can stand in for an address, and `JITModule` would panic.
fn address_out_of_reach(model: Model) {
    let mut repl = Repl::new(model, scatter);
    let address = |name: &str, flag: &str| {
        format!(
            "function %{name}(i64) -> i64 {{
                fn0 = {flag} %fail(i64) -> i64
            block0(v0: i64):
                v1 = func_addr.i64 fn0
                return v1
            }}"
        )
    };
    if repl.0.isa().flags().is_pic() {
        // Such code loads the address from a word beside it.
        let near = repl.evaluate(&address("near", "colocated"), 0);
        return assert_eq!(near, repl.evaluate(&address("far", ""), 0));
    }
    let error = repl
        .line(&address("near", "colocated"))
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("symbol fail: near takes its address"),
        "{error}"
    );
    assert_eq!(symbol_in(repl.line(&increment("user", "%near"))), "fail");
    assert_ne!(repl.evaluate(&address("far", ""), 0), 0);
}

extern "C" fn negate(number: i64) -> i64 {
    -number
}

fn line_waits_for_what_it_lacks(model: Model) {
    static IS_LOADED: AtomicBool = AtomicBool::new(false);
    let mut repl = Repl::new(model, |builder| {
        builder.symbol("nothing", std::ptr::null());
        builder.symbol_lookup_fn(Box::new(|name| {
            (name == "plugin" && IS_LOADED.load(Ordering::Relaxed)).then_some(negate as _)
        }));
    });
    let outer = repl.define(&increment("outer", "%inner")).unwrap();
    let unrelated = repl.define(&increment("unrelated", "%fail")).unwrap();
    assert_eq!(symbol_in(repl.0.finalize_definitions()), "inner");
    assert_eq!(repl.call(unrelated, 1), 2);
    assert_eq!(symbol_in(repl.0.finalize_definitions()), "inner");

    assert_eq!(
        symbol_in(repl.line(&increment("inner", "%plugin"))),
        "plugin"
    );
    // A symbol may be null on purpose.
    assert_eq!(repl.evaluate(&increment("never_calls", "%nothing"), 0), 0);
    repl.0.finalize_definitions().unwrap();

    IS_LOADED.store(true, Ordering::Relaxed);
    repl.0.finalize_definitions().unwrap();
    assert_eq!(repl.call(outer, 10), -8);
}

/// Supplying one of two missing symbols must not pass for success.
fn data_waits_like_code(model: Model) {
    let mut repl = Repl::new(model, |_| {});
    let mut signature = repl.0.make_signature();
    let word = cranelift_sjlj::codegen::ir::AbiParam::new(repl.0.isa().pointer_type());
    (signature.params, signature.returns) = (vec![word], vec![word]);
    let mut table = DataDescription::new();
    table.define_zeroinit(16);
    table.set_align(8);
    let entries = [(0, "first"), (8, "second")].map(|(offset, name)| {
        let id = repl
            .0
            .declare_function(name, Linkage::Local, &signature)
            .unwrap();
        let entry = repl.0.declare_func_in_data(id, &mut table);
        table.write_function_addr(offset, entry);
        id
    });
    let id = repl.0.declare_anonymous_data(false, false).unwrap();
    repl.0.define_data(id, &table).unwrap();

    assert_eq!(symbol_in(repl.0.finalize_definitions()), "first");
    assert_eq!(symbol_in(repl.line(&increment("first", "%fail"))), "second");
    repl.line(&increment("second", "%first")).unwrap();
    // SAFETY: the data is two aligned addresses.
    let stored = unsafe {
        repl.0
            .get_finalized_data(id)
            .0
            .cast::<[*const u8; 2]>()
            .read()
    };
    assert_eq!(stored, entries.map(|id| repl.0.get_finalized_function(id)));
}

/// No C library has this one.
fn missing_libcall(model: Model) {
    let mut repl = Repl::new(model, |_| {});
    for name in ["first", "second"] {
        let line = increment(name, "%X86Pshufb");
        assert_eq!(symbol_in(repl.line(&line)), "__cranelift_x86_pshufb");
        assert!(repl.0.finalize_definitions().is_err());
    }
    assert_eq!(repl.evaluate(&increment("good", "%fail"), 1), 2);

    let mut renamed = Repl::with_libcalls(model, Box::new(|_| "mine".into()), |builder| {
        builder.symbol("mine", negate as _);
    });
    assert_eq!(renamed.evaluate(&increment("first", "%X86Pshufb"), 5), -4);
}

fn memory_that_cannot_be_made_executable(model: Model) {
    let mut repl = Repl::new(model, scatter);
    // The stub, which every later line needs, is in the line that fails.
    REFUSE_TO_FINALIZE.store(true, Ordering::Relaxed);
    let error = repl
        .line(&increment("first", "%fail"))
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("cannot link") && error.contains("permission denied"),
        "{error}"
    );
    assert_eq!(repl.evaluate(&increment("second", "%first"), 1), 3);
}
