//! The forms that `helpers!` takes, and what its functions do.

use cranelift_sjlj::Model;
use cranelift_sjlj::runtime::{Chain, Exception, helpers};

use crate::catching::{panic_of, panic_with};
use crate::frames::{Frames, ONE, catch};
use crate::owned::{Counted, drops};

cases![
    signatures_of_every_form,
    arguments_and_locals_are_dropped_first,
    panics_cross_generated_code,
    a_chain_among_the_arguments,
];

#[repr(C)]
pub struct Pair(u32, u32);

pub enum Failure {
    Ordinary,
    Unconvertible,
}

impl From<Failure> for Exception {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Ordinary => ONE,
            Failure::Unconvertible => panic_with(8),
        }
    }
}

type Fallible<T> = Result<T, Failure>;

helpers! {}

helpers! {
    /// Has a name in the program.
    #[unsafe(no_mangle)]
    pub fn helpers_test_count_down(mut number: u64) -> Fallible<u64> {
        number = number.checked_sub(1).ok_or(Failure::Ordinary)?;
        Ok(number)
    }

    pub(crate) fn patterns(Pair(a, b): Pair, _: u8, &c: &u32, d: u32, _: f64,) -> Fallible<u32> {
        Ok(a + b + c + d)
    }

    fn longer<'a, 'b: 'a>(first: &'a u32, second: &'b u32) -> Fallible<&'a u32> {
        Ok(first.max(second))
    }

    fn first(pair: &mut Pair) -> Result<&mut u32, Exception> {
        Ok(&mut pair.0)
    }

    #[inline(never)]
    unsafe fn read(read: *const u32) -> Fallible<u32> {
        // SAFETY: the caller passes null or a valid pointer.
        unsafe { read.as_ref() }.copied().ok_or(Failure::Ordinary)
    }

    #[cfg(any())]
    fn absent() -> Missing {}

    fn consume(_unused: Box<Counted>, _: Box<Counted>, used: Box<Counted>) -> Fallible<()> {
        let _local = Counted(used.0.clone());
        Err(Failure::Ordinary)
    }

    fn broken(in_conversion: bool) -> Fallible<()> {
        if in_conversion {
            return Err(Failure::Unconvertible);
        }
        panic_with(7)
    }
}

fn signatures_of_every_form(model: Model) {
    unsafe extern "C" {
        #[link_name = "helpers_test_count_down"]
        fn count_down(number: u64) -> u64;
    }
    let frames = Frames::new(model);
    let read: unsafe extern "C" fn(*const u32) -> u32 = read;
    // SAFETY: the arguments are valid, and the closures that throw own nothing.
    unsafe {
        assert_eq!(count_down(5), 4);
        assert_eq!(frames.catch_one(|| _ = count_down(0)), Err(ONE));
        assert_eq!(patterns(Pair(1, 20), 0, &300, 4000, 0.0), 4321);
        assert_eq!(*longer(&1, &2), 2);
        assert_eq!(*first(&mut Pair(3, 4)), 3);
        assert_eq!(read(&6), 6);
        assert_eq!(catch(|| read(std::ptr::null())), Err(ONE));
    }
}

fn arguments_and_locals_are_dropped_first(model: Model) {
    let frames = Frames::new(model);
    let value = || Box::new(Counted(Box::new(0)));
    // SAFETY: the closure has given away what it made.
    let call = || unsafe { consume(value(), value(), value()) };
    let body = || frames.with_cleanup(call, || assert_eq!(drops(), 4));
    assert_eq!((catch(body), drops()), (Err(ONE), 0));
}

fn panics_cross_generated_code(model: Model) {
    let frames = Frames::new(model);
    for (in_conversion, payload) in [(false, 7), (true, 8)] {
        // SAFETY: the closures own nothing.
        let run = || catch(|| frames.pass(|| unsafe { broken(in_conversion) }));
        assert_eq!(panic_of(run), Some(payload));
    }
}

fn a_chain_among_the_arguments(_: Model) {
    struct Vm {
        fuel: u64,
        chain: Chain,
    }
    helpers! {
        chain = &vm.chain;

        fn burn(cost: u64, vm: &mut Vm) -> Fallible<u64> {
            vm.fuel = vm.fuel.checked_sub(cost).ok_or(Failure::Ordinary)?;
            Ok(vm.fuel)
        }

        fn fail(mut vm: &Vm, other: &'static Vm) -> Fallible<()> {
            assert_eq!(vm.fuel, 1);
            vm = other;
            panic_with(vm.fuel as u32)
        }
    }
    helpers! {
        // SAFETY: callers pass a valid pointer.
        chain = unsafe { &(*vm).chain };

        unsafe fn fail_by_pointer(vm: *const Vm) -> Fallible<()> {
            let _ = vm;
            Err(Failure::Ordinary)
        }
    }
    let new = |fuel| Vm {
        fuel,
        chain: Chain::new(),
    };
    let (mut vm, other) = (new(3), &*Box::leak(Box::new(new(9))));
    // SAFETY: only this stack uses the chain, and the closures own nothing.
    unsafe {
        assert_eq!(burn(2, &mut vm), 1);
        assert_eq!(vm.chain.catch(|| fail_by_pointer(&vm)), Err(ONE));
        assert_eq!(panic_of(|| vm.chain.catch(|| fail(&vm, other))), Some(9));
    }
}
