//! "Hosts".

use std::cell::Cell;

use cranelift_sjlj::Model;
use cranelift_sjlj::builder::{Caught, Clause};
use cranelift_sjlj::codegen::ir::InstBuilder;
use cranelift_sjlj::codegen::ir::types::I32;
use cranelift_sjlj::module::{Linkage, Module};

use super::front_end::{catching, define, events, import, jit, link, words};
use crate::catching::{panic_of, panic_with};
use crate::owned::{counted, drops, number_in};

cases![
    helpers_throw_into_generated_code,
    a_panic_crosses_generated_code,
    helpers_throw_on_their_chain,
    an_error_comes_back_by_type,
    one_error_type_serves_many,
    a_handler_releases_what_it_has_looked_at,
    an_exception_leaves_a_sort,
    a_sort_of_ones_own_stops_at_any_comparison,
];

// The guide begins.
use cranelift_sjlj::runtime::{Exception, catch, helpers};

const NOT_A_DIGIT: u32 = 1;

helpers! {
    /// Generated code calls this as `digit_at(i64, i64) -> i64`.
    fn digit_at(number: u64, index: usize) -> Result<u64, Exception> {
        let text = number.to_string(); // Dropped before the throw.
        let digit = text.as_bytes().get(index);
        let digit = digit.ok_or(Exception::new(NOT_A_DIGIT, [index, 0]))?;
        Ok(u64::from(digit - b'0'))
    }
}

/// Generated code may throw, so give it a type that is `unsafe` to call.
type Generated = unsafe extern "C" fn(u64) -> u64;

fn run(generated: Generated, argument: u64) -> Result<u64, Exception> {
    // SAFETY: the closure owns nothing.
    unsafe { catch(|| generated(argument)) }
}
// The guide ends.

// The guide begins.
use cranelift_sjlj::runtime::Chain;

#[repr(C)]
struct Vm {
    chain: Chain,
    fuel: u64,
}

helpers! {
    chain = &vm.chain;

    fn fuel_after(vm: &Vm, cost: u64) -> Result<u64, Exception> {
        vm.fuel.checked_sub(cost).ok_or(Exception::new(2, [0, 0]))
    }
}
// The guide ends.

// The guide begins.
use cranelift_sjlj::runtime::{OwnedException, catch_owned};

const IO_ERROR: u32 = 3;

helpers! {
    fn file_size(path: &String) -> Result<u64, OwnedException> {
        match std::fs::metadata(path) {
            Ok(metadata) => Ok(metadata.len()),
            Err(error) => Err(OwnedException::error(IO_ERROR, error)),
        }
    }
}

type OnPath = unsafe extern "C" fn(&String) -> u64;

fn size_or_zero(generated: OnPath, path: String) -> anyhow::Result<u64> {
    // SAFETY: the closure owns nothing.
    match unsafe { catch_owned(|| generated(&path)) } {
        Ok(size) => Ok(size),
        // `downcast` gives any other exception back, and `?` passes that on.
        Err(exception) => match exception.downcast::<std::io::Error>()? {
            error if error.kind() == std::io::ErrorKind::NotFound => Ok(0),
            error => Err(error.into()),
        },
    }
}
// The guide ends.

// The guide begins.
/// The error of helpers that use `?` on anything.
struct Failure(anyhow::Error);

const HOST_ERROR: u32 = 4;

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl From<Failure> for Exception {
    fn from(Failure(error): Failure) -> Self {
        // An exception that is passing through keeps its own tag.
        let passing = error.downcast::<OwnedException>();
        let own = |error| OwnedException::error(HOST_ERROR, error);
        passing.unwrap_or_else(own).into()
    }
}

helpers! {
    fn apply(function: Generated, text: &String) -> Result<u64, Failure> {
        let argument = text.parse()?;
        // SAFETY: the closure owns nothing.
        Ok(unsafe { catch_owned(|| function(argument)) }?)
    }
}
// The guide ends.

// The guide begins.
type Comparison = unsafe extern "C" fn(u64, u64) -> i64;

helpers! {
    fn sort(list: &mut Vec<u64>, compare: Comparison) -> Result<(), Exception> {
        list.sort_by(|&a, &b| {
            // SAFETY: the inner closure owns nothing.
            let order = unsafe { catch_owned(|| compare(a, b)) };
            order.unwrap_or_else(|exception| exception.unwind()).cmp(&0)
        });
        Ok(())
    }
}
// The guide ends.

// The guide begins.
fn merge_sort(list: &mut [u64], compare: Comparison) -> Result<(), OwnedException> {
    if list.len() < 2 {
        return Ok(());
    }
    let (left, right) = list.split_at_mut(list.len() / 2);
    merge_sort(left, compare)?;
    merge_sort(right, compare)?;
    let (mut merged, mut left, mut right) = (Vec::new(), &*left, &*right);
    while let (&[a, ..], &[b, ..]) = (left, right) {
        // SAFETY: the closure owns nothing.
        let order = unsafe { catch_owned(|| compare(a, b)) }?;
        let least = if order > 0 { &mut right } else { &mut left };
        merged.extend(least.split_off_first());
    }
    merged.extend([left, right].concat());
    list.copy_from_slice(&merged);
    Ok(())
}
// The guide ends.

fn helpers_throw_into_generated_code(model: Model) {
    let module = &mut jit(model, &[("digit_at", digit_at as _)]);
    let helper = import(module, "digit_at", 2, 1);
    let digit = define(module, "digit", 1, |f| {
        let number = f.int(42);
        let results = f.call(helper, &[number, f.params[0]])?;
        f.return_(&results)
    });
    let guarded = define(module, "guarded", 1, |f| {
        f.begin_try(&[catching(NOT_A_DIGIT)])?;
        let results = f.call(digit, &[f.params[0]])?;
        f.return_(&results)?;
        let index = f.begin_catch()?;
        let result = f.add(index, 100);
        f.return_(&[result])?;
        f.end_last_try()
    });
    // SAFETY: `run` takes this signature.
    let [digit, guarded] = [digit, guarded].map(|id| unsafe { link(module, id) });
    assert_eq!(run(digit, 1), Ok(2));
    assert_eq!(run(digit, 5), Err(Exception::new(NOT_A_DIGIT, [5, 0])));
    assert_eq!(run(guarded, 0), Ok(4));
    assert_eq!(run(guarded, 5), Ok(105));
}

/// It runs each `finally`, and only a `CatchAll` stops it.
fn a_panic_crosses_generated_code(model: Model) {
    extern "C" fn broken() {
        crate::frames::throwing(|| panic_with(3))
    }
    let module = &mut jit(model, &[("broken", broken as _)]);
    let broken = import(module, "broken", 0, 0);
    let clauses = [("typed", catching(NOT_A_DIGIT)), ("all", Clause::CatchAll)];
    let [typed, all] = clauses.map(|(name, clause)| {
        let id = define(module, name, 1, |f| {
            f.begin_try(&[clause, Clause::Finally])?;
            f.call(broken, &[])?;
            f.begin_catch()?;
            f.note_int(1)?;
            f.begin_finally()?;
            f.note_int(2)?;
            f.end_try()?;
            f.return_(&[f.params[0]])
        });
        // SAFETY: `run` takes this signature.
        unsafe { link(module, id) }
    });
    assert_eq!((panic_of(|| run(typed, 9)), events()), (Some(3), vec![2]));
    assert_eq!((run(all, 9), events()), (Ok(9), vec![1, 2]));
}

fn helpers_throw_on_their_chain(_: Model) {
    let chain = Chain::new();
    let vm = Vm { chain, fuel: 5 };
    // SAFETY: only this stack uses the chain, and the closure owns nothing.
    let run = |cost| unsafe { vm.chain.catch(|| fuel_after(&vm, cost)) };
    assert_eq!([2, 6].map(run), [Ok(3), Err(Exception::new(2, [0, 0]))]);
}

/// A generated function that calls `helper` under a `finally`, which notes 1.
///
/// # Safety
///
/// `F` is a function pointer with `params` words as parameters, and one as its result.
unsafe fn calling<F: Copy>(model: Model, helper: *const u8, params: usize) -> F {
    let module = &mut jit(model, &[("helper", helper)]);
    let helper = import(module, "helper", params, 1);
    let id = define(module, "caller", params, |f| {
        f.begin_try(&[Clause::Finally])?;
        let results = f.call(helper, &f.params.clone())?;
        f.return_(&results)?;
        f.begin_finally()?;
        f.note_int(1)?;
        f.end_last_try()
    });
    // SAFETY: the caller's contract.
    unsafe { link(module, id) }
}

helpers! {
    fn fail_with(number: u64) -> Result<u64, OwnedException> {
        Err(counted(9, number))
    }
}

fn an_error_comes_back_by_type(model: Model) {
    // SAFETY: `size_or_zero` takes this signature.
    let [size, fail] = [file_size as _, fail_with as _].map(|f| unsafe { calling(model, f, 1) });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "four").unwrap();
    let path = file.path().display().to_string();
    assert_eq!(size_or_zero(size, path.clone()).unwrap(), 4);
    assert_eq!(size_or_zero(size, format!("{path}.not")).unwrap(), 0);
    let invalid = size_or_zero(size, "\0".into()).unwrap_err();
    assert!(invalid.is::<std::io::Error>());
    assert!(size_or_zero(fail, path).unwrap_err().is::<OwnedException>());
    assert_eq!((drops(), events()), (1, vec![1; 4]));
}

fn one_error_type_serves_many(model: Model) {
    type Function = extern "C" fn(u64) -> u64;
    // SAFETY: these are the signatures, and the closure owns nothing.
    let run = |text: &String| unsafe {
        let fail: Function = calling(model, fail_with as _, 1);
        let apply: extern "C" fn(Function, &String) -> u64 = calling(model, apply as _, 2);
        catch_owned(|| apply(fail, text)).unwrap_err()
    };
    let own = run(&"x".into());
    assert_eq!(own.tag(), HOST_ERROR);
    assert_eq!(own.to_string(), "invalid digit found in string");
    let passing = run(&"42".into());
    assert_eq!((passing.tag(), number_in(&passing)), (9, Some(42)));
}

fn a_handler_releases_what_it_has_looked_at(model: Model) {
    let module = &mut jit(model, &[("fail_with", fail_with as _)]);
    let fail = import(module, "fail_with", 1, 1);
    let mut signature = words(module, 3, 0);
    signature.params[0].value_type = I32;
    let release = module.declare_function("sjlj_release", Linkage::Import, &signature);
    let id = define(module, "swallow", 1, |f| {
        f.begin_try(&[catching(9)])?;
        f.call(fail, &[f.params[0]])?;
        let release = f.callee(release.unwrap());
        let Caught { tag, payload } = f.scopes.begin_catch(&mut f.b)?;
        f.b.ins().call(release, &[tag, payload[0], payload[1]]);
        f.end_try()?;
        f.return_(&[f.params[0]])
    });
    // SAFETY: `run` takes this signature.
    let swallows = unsafe { link(module, id) };
    assert_eq!((run(swallows, 5), drops()), (Ok(5), 1));
}

fn an_exception_leaves_a_sort(model: Model) {
    let module = &mut jit(model, &[("sort", sort as _), ("fail_with", fail_with as _)]);
    let (sort, fail) = (
        import(module, "sort", 2, 0),
        import(module, "fail_with", 1, 1),
    );
    let compare = define(module, "compare", 2, |f| {
        let (zero, order) = (f.b.create_block(), f.b.create_block());
        let product = f.b.ins().imul(f.params[0], f.params[1]);
        f.b.ins().brif(product, order, &[], zero, &[]);
        f.b.switch_to_block(zero);
        let results = f.call(fail, &[product])?;
        f.return_(&results)?;
        f.b.switch_to_block(order);
        let difference = f.b.ins().isub(f.params[0], f.params[1]);
        f.return_(&[difference])
    });
    let caller = define(module, "caller", 2, |f| {
        f.begin_try(&[Clause::Finally])?;
        f.call(sort, &f.params.clone())?;
        f.begin_finally()?;
        f.note_int(1)?;
        f.end_try()?;
        f.return_(&[f.params[0]])
    });
    // SAFETY: these are the signatures, and the closure owns nothing.
    let mut run = |list: &mut Vec<u64>| unsafe {
        let caller: extern "C" fn(&mut Vec<u64>, Comparison) -> u64 = link(module, caller);
        let compare = link(module, compare);
        catch_owned(|| caller(list, compare))
    };
    let mut list = vec![3, 1, 2];
    run(&mut list).unwrap();
    assert_eq!(list, [1, 2, 3]);
    list.push(0);
    let caught = run(&mut list).unwrap_err();
    assert_eq!((caught.tag(), number_in(&caught)), (9, Some(0)));
    assert_eq!((list.len(), events()), (4, vec![1, 1]));
}

fn a_sort_of_ones_own_stops_at_any_comparison(_: Model) {
    thread_local!(static FUEL: Cell<u64> = const { Cell::new(0) });
    helpers! {
        fn compare(a: u64, b: u64) -> Result<i64, OwnedException> {
            FUEL.set(FUEL.get().checked_sub(1).ok_or_else(|| counted(9, 0))?);
            Ok(a.cmp(&b) as i64)
        }
    }
    let (shuffled, sorted) = ((1..101).map(|n| n * 7919 % 101), Vec::from_iter(1..101));
    for fuel in 0.. {
        FUEL.set(fuel);
        let mut list = Vec::from_iter(shuffled.clone());
        if merge_sort(&mut list, compare).is_ok() {
            return assert_eq!((list, fuel > 500), (sorted, true));
        }
        list.sort();
        assert_eq!((&list, drops()), (&sorted, 1));
    }
}
