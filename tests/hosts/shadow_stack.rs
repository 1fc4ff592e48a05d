//! A shadow stack that the jump hook trims keeps exactly the frames that live.

use std::cell::{Cell, RefCell};
use std::hint::black_box;

use cranelift_reader::parse_functions;
use cranelift_sjlj::runtime::{Exception, set_jump_hook};
use cranelift_sjlj::{Config, Model};

use crate::frames::{ONE, catch, throw};
use crate::jit::{Program, module};

cases![only_dying_frames_are_trimmed];

const SOURCE: &str = include_str!("clif/roots.clif");

thread_local! {
    static ROOTS: RefCell<Vec<*const u8>> = RefCell::default();
    static RESUMED: Cell<u32> = const { Cell::new(0) };
}

extern "C" fn push_roots(low: *const u8, high: *const u8) -> usize {
    ROOTS.with_borrow_mut(|roots| {
        roots.extend([low, high]);
        roots.len()
    })
}

extern "C" fn resumed(depth: usize) {
    assert_eq!(ROOTS.with_borrow(Vec::len), depth);
    RESUMED.set(RESUMED.get() + 1);
}

extern "C" fn trim(_: &Exception, frame: *const u8) {
    ROOTS.with_borrow_mut(|roots| roots.retain(|&root| root >= frame));
}

type Body = extern "C" fn(usize);
type Catcher = extern "C" fn(Body, usize);

fn push_local(local: &[u8; 200]) -> usize {
    push_roots(&black_box(local)[0], &local[199])
}

extern "C" fn throw_in_rust(_: usize) {
    let local = [0; 200];
    push_local(&local);
    throw(ONE);
}

extern "C" fn catch_in_rust(body: Body, argument: usize) {
    let local = [0; 200];
    let depth = push_local(&local);
    catch(|| body(argument)).unwrap_err();
    resumed(depth);
}

/// The closure's locals die, however close to the catcher's the optimiser puts them.
extern "C" fn catch_around_a_closure(body: Body, argument: usize) {
    let local = [0; 200];
    let depth = push_local(&local);
    let closure = || {
        let local = [0; 200];
        push_local(&local);
        body(argument)
    };
    catch(closure).unwrap_err();
    resumed(depth);
}

fn only_dying_frames_are_trimmed(model: Model) {
    let imports = [
        ("push_roots", push_roots as *const u8),
        ("resumed", resumed as _),
    ];
    let module = module(Config::default().model(model), &[], &imports);
    let has_stub = |function| {
        let explanation = module.compiler().describe(function).unwrap().explanation;
        explanation.iter().any(|line| line.contains("a stub saves"))
    };
    let functions = parse_functions(SOURCE).unwrap();
    assert_eq!(
        [&functions[0], &functions[1]].map(has_stub),
        [false, model != Model::Walk]
    );
    let program = Program::new(module, &[SOURCE]);
    assert!(model != Model::Direct || program.stats.local_throws == 1);

    // SAFETY: these are the file's signatures, and the hook accepts any exception.
    let ([inline, stub], [throws, cleans, passes], own_throw): (
        [Catcher; 2],
        [Body; 3],
        extern "C" fn(),
    ) = unsafe {
        set_jump_hook(Some(trim));
        (
            ["roots_inline", "roots_stub"].map(|name| program.function(name)),
            ["roots_throw", "roots_cleanup", "roots_pass"].map(|name| program.function(name)),
            program.function("roots_own_throw"),
        )
    };
    // Only the catcher's two roots are left, and every frame that resumed has checked its depth.
    let check = |resumptions| assert_eq!((ROOTS.take().len(), RESUMED.take()), (2, resumptions));
    for catcher in [inline, stub, catch_in_rust, catch_around_a_closure] {
        for thrower in [throws, throw_in_rust] {
            for (body, resumptions) in [(thrower, 1), (passes, 1), (cleans, 2)] {
                catcher(body, thrower as usize);
                check(resumptions);
            }
        }
    }
    own_throw();
    check(1);
    // SAFETY: no hook is no risk.
    unsafe { set_jump_hook(None) };
}
