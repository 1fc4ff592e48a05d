//! "Tags and matchers". The tests of object files use named tags.

use cranelift_sjlj::Model;
use cranelift_sjlj::builder::Clause;
use cranelift_sjlj::module::default_libcall_names;

use super::front_end::{catching, define, import, install, jit, link, write_fail};
use crate::frames::{Frames, TWO, catch};
use crate::kinds::{Foreign, expect_the_panic, panic_in_a_helper};

cases![
    clauses_take_subclasses,
    a_panic_is_of_no_class,
    each_kind_is_described
];

// The guide begins.
use cranelift_sjlj::jit::{JITBuilder, JITModule};
use cranelift_sjlj::{Config, Error, SjljModule};

/// The parent of each class: Error, ArithmeticError, DivisionByZero.
static PARENT: [Option<u32>; 3] = [None, Some(0), Some(1)];
/// The tag of a clause whose class is a run-time value.
const DYNAMIC: u32 = 1000;

extern "C" fn is_a(value: usize, clause: u32, thrown: u32, _: usize, _: usize) -> bool {
    let wanted = match clause {
        DYNAMIC => value as u32,
        class => class,
    };
    let parent = |&class: &u32| PARENT[class as usize];
    std::iter::successors(Some(thrown), parent).any(|class| class == wanted)
}

fn with_classes(mut builder: JITBuilder, config: Config) -> Result<SjljModule<JITModule>, Error> {
    builder.symbol("is_a", is_a as *const u8);
    SjljModule::jit(builder, config.matcher("is_a"))
}
// The guide ends.

// The guide begins.
use cranelift_sjlj::TagKind;
use cranelift_sjlj::codegen::ir::ExceptionTag;

/// Returns the tag for `catch (e)`, a clause that names no class.
fn any_class<M: cranelift_sjlj::module::Module>(
    module: &mut cranelift_sjlj::SjljModule<M>,
) -> ExceptionTag {
    let tag = ExceptionTag::from_u32(2000);
    module.describe_tag(tag, TagKind::Native);
    tag
}
// The guide ends.

// The guide begins.
use cranelift_sjlj::runtime::{Exception, ExceptionKind};

fn describe(exception: &Exception) -> String {
    match exception.kind() {
        ExceptionKind::Native => format!("an error of class {}", exception.tag),
        ExceptionKind::Panic => "a panic in a helper".to_owned(),
        _ => "another language's exception".to_owned(),
    }
}
// The guide ends.

fn a_panic_is_of_no_class(model: Model) {
    extern "C" fn helper(tag: u32) {
        match tag {
            0 => panic_in_a_helper(),
            _ => crate::frames::throw(Exception::new(tag, [7, 0])),
        }
    }
    let module = &mut jit(model, &[("helper", helper as _)]);
    let (helper, any_class) = (import(module, "helper", 1, 0), any_class(module));
    let id = define(module, "guard", 1, |f| {
        f.begin_try(&[Clause::Catch(any_class)])?;
        f.call(helper, &[f.params[0]])?;
        f.return_(&[f.params[0]])?;
        let word = f.begin_catch()?;
        f.return_(&[word])?;
        f.end_last_try()
    });
    // SAFETY: this is its signature.
    let guard: extern "C" fn(u64) -> u64 = unsafe { link(module, id) };
    assert_eq!(guard(5), 7);
    expect_the_panic(|| guard(0));
}

fn each_kind_is_described(model: Model) {
    let (frames, foreign) = (Frames::new(model), Foreign::new());
    let caught = |body: &dyn Fn()| describe(&frames.catch_all(body).unwrap_err());
    assert_eq!(caught(&|| frames.throw(TWO)), "an error of class 2");
    assert_eq!(caught(&panic_in_a_helper), "a panic in a helper");
    assert_eq!(caught(&|| foreign.raise()), "another language's exception");
}

fn clauses_take_subclasses(model: Model) {
    let [error, arithmetic, division, unknown, panic] = [0, 1, 2, 3, u32::MAX];
    let builder = JITBuilder::new(default_libcall_names()).unwrap();
    let module = &mut with_classes(builder, Config::default().model(model)).unwrap();
    let fail = write_fail(module);
    let fail = install(module, fail);
    // try { fail(thrown); } catch (class) { return 1; } catch ArithmeticError { return 2; }
    let id = define(module, "classify", 2, |f| {
        let dynamic = Clause::CatchWithContext(ExceptionTag::from_u32(DYNAMIC), f.params[1]);
        f.begin_try(&[dynamic, catching(arithmetic)])?;
        let results = f.call(fail, &[f.params[0]])?;
        f.return_(&results)?;
        for clause in [1, 2] {
            f.begin_catch()?;
            let clause = f.int(clause);
            f.return_(&[clause])?;
        }
        f.end_last_try()
    });
    // SAFETY: this is its signature.
    let classify: extern "C" fn(u64, u64) -> u64 = unsafe { link(module, id) };
    for (thrown, class, clause) in [
        (division, division, Some(1)),
        (division, error, Some(1)),
        (division, unknown, Some(2)),
        (arithmetic, division, Some(2)),
        (error, error, Some(1)),
        (error, division, None),
        (panic, error, None),
    ] {
        let result = catch(|| classify(thrown.into(), class.into()));
        let result = result.map_err(|exception| exception.tag);
        assert_eq!(result, clause.ok_or(thrown), "{thrown} as {class}");
    }
}
