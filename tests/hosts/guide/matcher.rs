//! "Tags and matchers". The tests of object files use named tags.

use cranelift_sjlj::builder::Clause;
use cranelift_sjlj::codegen::ir::ExceptionTag;
use cranelift_sjlj::jit::{JITBuilder, JITModule};
use cranelift_sjlj::module::default_libcall_names;
use cranelift_sjlj::{Config, Error, Model, SjljModule};

use super::front_end::{catching, define, install, link, write_fail};
use crate::frames::catch;

cases![clauses_take_subclasses];

// The guide begins.
/// The parent of each class: Error, ArithmeticError, DivisionByZero.
static PARENT: [Option<u32>; 3] = [None, Some(0), Some(1)];
/// The tag of a clause whose class is its context.
const DYNAMIC: u32 = 1000;

extern "C" fn is_a(context: usize, clause: u32, thrown: u32, _: usize, _: usize) -> bool {
    let wanted = match clause {
        DYNAMIC => context as u32,
        class => class,
    };
    let parent = |&class: &u32| *PARENT.get(class as usize)?;
    std::iter::successors(Some(thrown), parent).any(|class| class == wanted)
}

fn with_classes(mut builder: JITBuilder, config: Config) -> Result<SjljModule<JITModule>, Error> {
    builder.symbol("is_a", is_a as *const u8);
    SjljModule::jit(builder, config.matcher("is_a"))
}
// The guide ends.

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
        (unknown, error, None),
        (panic, error, None),
    ] {
        let result = catch(|| classify(thrown.into(), class.into()));
        let result = result.map_err(|exception| exception.tag);
        assert_eq!(result, clause.ok_or(thrown), "{thrown} as {class}");
    }
}
