//! The macro that turns Rust functions into helpers.

use super::barrier::without_throws;
use super::panics;
use super::pending_throw::PendingThrow;
use crate::throw::default_chain;
use crate::{Chain, Exception};

/// Turns functions that return `Result<T, E>` into helpers that generated code can call.
///
/// Each becomes an `unsafe extern "C" fn` that returns `T`, and throws its error as
/// [`throwing`](crate::throwing) does: after its arguments and locals have been dropped. `E` is
/// anything that is `Into<Exception>`. The body stays safe Rust, unless the function is `unsafe`.
///
/// ```
/// use cranelift_sjlj_runtime::{Exception, catch, helpers};
///
/// const DIVISION_BY_ZERO: Exception = Exception::new(1, [0, 0]);
///
/// helpers! {
///     /// Rounds towards zero.
///     #[unsafe(no_mangle)]
///     pub fn my_divide(a: u64, b: u64) -> Result<u64, Exception> {
///         a.checked_div(b).ok_or(DIVISION_BY_ZERO)
///     }
/// }
///
/// // SAFETY: the closure owns nothing.
/// assert_eq!(unsafe { catch(|| my_divide(6, 0)) }, Err(DIVISION_BY_ZERO));
/// ```
///
/// The body calls generated code only inside [`catch`](crate::catch). A debug build stops the process
/// if a throw leaves it.
///
/// A function may have attributes, a visibility, lifetime parameters and any patterns. It may not
/// have type parameters or a `where` clause.
///
/// A module knows these functions for helpers, and refuses a promise that one does not throw.
///
/// # Another chain
///
/// Helpers throw on the thread's chain, unless the macro begins with `chain = ...;`. That
/// expression is a [`&Chain`](crate::Chain). It can name the parameters that are references or
/// `Copy`. It is evaluated to throw, and in a debug build also before the body.
///
/// ```
/// use cranelift_sjlj_runtime::{Chain, Exception, helpers};
///
/// struct Vm {
///     chain: Chain,
///     fuel: u64,
/// }
///
/// helpers! {
///     chain = &vm.chain;
///
///     fn check_fuel(vm: &Vm, cost: u64) -> Result<u64, Exception> {
///         vm.fuel.checked_sub(cost).ok_or(Exception::new(2, [0, 0]))
///     }
/// }
///
/// let vm = Vm { chain: Chain::new(), fuel: 1 };
/// // SAFETY: the closure owns nothing.
/// assert_eq!(unsafe { vm.chain.catch(|| check_fuel(&vm, 5)) }.unwrap_err().tag, 2);
/// ```
///
/// It cannot borrow from a temporary, such as a lock's guard, which the throw would never drop:
///
/// ```compile_fail,E0716
/// # use cranelift_sjlj_runtime::{Chain, Exception, helpers};
/// helpers! {
///     chain = &vm.borrow().0;
///     fn pass(vm: &std::cell::RefCell<(Chain,)>) -> Result<(), Exception> { Ok(()) }
/// }
/// ```
///
/// # Safety
///
/// Whoever calls a helper keeps the [safety rules](crate#safety-rules), so safe Rust cannot:
///
/// ```compile_fail,E0133
/// # use cranelift_sjlj_runtime::{Exception, helpers};
/// helpers! {
///     fn fail() -> Result<(), Exception> { Err(Exception::new(1, [0, 0])) }
/// }
/// fail();
/// ```
///
/// Nor does the macro lend its own `unsafe` to a body:
///
/// ```compile_fail,E0133
/// # use cranelift_sjlj_runtime::{Exception, helpers};
/// helpers! {
///     fn read(address: *const u8) -> Result<u8, Exception> { Ok(*address) }
/// }
/// ```
///
/// Or to the chain:
///
/// ```compile_fail
/// # use cranelift_sjlj_runtime::{Chain, Exception, helpers};
/// helpers! {
///     chain = &*chain;
///     fn pass(chain: *const Chain) -> Result<(), Exception> { Ok(()) }
/// }
/// ```
#[macro_export]
macro_rules! helpers {
    (chain = $chain:expr; $($functions:tt)*) => {
        $crate::__helper! { @each [$chain] $($functions)* }
    };
    ($($functions:tt)*) => {
        $crate::__helper! { @each [] $($functions)* }
    };
}

/// The steps of [`helpers`]. Only the parameters of one function are read by recursion, so any
/// number of functions stays within the compiler's limit.
#[doc(hidden)]
#[macro_export]
macro_rules! __helper {
    (@each $chain:tt $(
        $(#[$($attribute:tt)*])*
        $visibility:vis $($word:ident)+
        $(<$($lifetime:lifetime $(: $bound:lifetime)?),* $(,)?>)?
        ($($parameter:tt)*) -> $result:ty $body:block
    )*) => {$(
        $crate::__helper! {
            @parameters [] [$($parameter)*]
            $chain [[$([$($attribute)*])*] $visibility] [$($word)+]
            [$($($lifetime $(: $bound)?),*)?] [$($parameter)*] $result $body
        }
    )*};

    // The outer function needs a name for each parameter: its own if it has one, for the chain's
    // expression to use, and otherwise a new one.
    (@parameters [$($named:tt)*] [$name:ident: $type:ty $(, $($more:tt)*)?] $($rest:tt)*) => {
        $crate::__helper! { @parameters [$($named)* $name: $type,] [$($($more)*)?] $($rest)* }
    };
    (@parameters $named:tt [mut $($more:tt)*] $($rest:tt)*) => {
        $crate::__helper! { @parameters $named [$($more)*] $($rest)* }
    };
    (@parameters $named:tt [] $($rest:tt)*) => {
        $crate::__helper! { @function $named $($rest)* }
    };
    (@parameters $named:tt $pattern:tt $($rest:tt)*) => {
        $crate::__helper! { @pattern $named $pattern $($rest)* }
    };
    (@pattern $named:tt [: $($more:tt)*] $($rest:tt)*) => {
        $crate::__helper! { @parameters $named [argument: $($more)*] $($rest)* }
    };
    (@pattern $named:tt [$skipped:tt $($more:tt)*] $($rest:tt)*) => {
        $crate::__helper! { @pattern $named [$($more)*] $($rest)* }
    };

    (@function $named:tt $chain:tt $prefix:tt [fn $name:ident] $($rest:tt)*) => {
        $crate::__helper! { @emit $named $chain $prefix [] $name $($rest)* }
    };
    (@function $named:tt $chain:tt $prefix:tt [unsafe fn $name:ident] $($rest:tt)*) => {
        $crate::__helper! { @emit $named $chain $prefix [unsafe] $name $($rest)* }
    };
    (@function $named:tt $chain:tt $prefix:tt [$($word:ident)+] $($rest:tt)*) => {
        ::core::compile_error! {
            ::core::concat!(
                "expected `fn name` or `unsafe fn name`, found `", ::core::stringify!($($word)+), "`"
            )
        }
    };

    (
        @emit [$($argument:ident: $type:ty,)*] $chain:tt
        [[$($attribute:tt)*] $visibility:vis] [$($unsafe:tt)?]
        $name:ident [$($generics:tt)*] [$($parameters:tt)*] $result:ty $body:block
    ) => {
        #[allow(clippy::missing_safety_doc, reason = "the macro's own section applies")]
        $(#$attribute)* $visibility unsafe extern "C" fn $name<$($generics)*>(
            $($argument: $type),*
        ) -> <$result as $crate::__Outcome>::Value
        where
            // Only here is the function's name sure not to be hidden by a parameter's.
            [(); {
                $crate::__list_helper!(At($name as *const ()));
                0
            }]:,
        {
            $($crate::__helper!(@export $name $attribute);)*
            $crate::__list_helper!(@distinguish);

            // A function of its own is no unsafe context, and drops the arguments.
            // Its parameters are a C function's, which Clippy cannot know.
            #[allow(clippy::ptr_arg, clippy::boxed_local)]
            $($unsafe)? fn __body<$($generics)*>($($parameters)*) -> $result $body

            let chain = $crate::__helper!(@chain $chain);
            // So that the result may borrow from an argument.
            fn __once<T, F: ::core::ops::FnOnce() -> T>(body: F) -> F {
                body
            }
            // SAFETY: an unsafe body has the helper's own contract.
            let body = __once(|| $($unsafe)? { __body($($argument),*) });
            // SAFETY: the helper's caller keeps the rules.
            match unsafe { $crate::__Outcome::of(chain, body) } {
                ::core::result::Result::Ok(value) => value,
                ::core::result::Result::Err(pending) => {
                    $crate::__helper!(@throw $chain pending)
                }
            }
        }
    };

    (@export $name:ident [unsafe($($attribute:tt)*)]) => {
        $crate::__helper!(@export $name [$($attribute)*]);
    };
    (@export $name:ident [no_mangle]) => {
        $crate::__list_helper!(Attributed((::core::stringify!($name), "no_mangle")));
        $crate::__helper!(@export $name [export_name = ::core::stringify!($name)]);
    };
    (@export $name:ident [export_name = $symbol:expr]) => {
        $crate::__list_helper!(Named($symbol));
        const _: () = {
            #[unsafe(export_name = ::core::concat!($crate::__promise_prefix!(), $symbol))]
            static MAY_THROW: u8 = 0;
        };
    };
    (@export $name:ident [doc $($text:tt)*]) => {};
    (@export $name:ident $attribute:tt) => {
        $crate::__list_helper!(Attributed((::core::stringify!($name), ::core::stringify!($attribute))));
    };

    (@chain []) => { ::core::option::Option::None };
    (@chain [$chain:expr]) => {{
        #[forbid(unsafe_op_in_unsafe_fn)]
        let chain = match $crate::__CHECKS_BODIES {
            true => ::core::option::Option::Some(::core::ptr::from_ref::<$crate::Chain>($chain)),
            false => ::core::option::Option::None,
        };
        chain
    }};

    (@throw [] $pending:ident) => {
        // SAFETY: this frame owns nothing any more, and its caller keeps the rules.
        unsafe { $pending.throw() }
    };
    (@throw [$chain:expr] $pending:ident) => {{
        // As an argument, it keeps no temporary alive for the throw to skip.
        #[forbid(unsafe_op_in_unsafe_fn)]
        let chain = ::core::convert::identity::<&$crate::Chain>($chain);
        // SAFETY: as above.
        unsafe { $pending.throw_on(chain) }
    }};
}

/// There is no list to add to.
#[cfg(not(feature = "helper-list"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __list_helper {
    ($($entry:tt)*) => {};
}

/// The result type of a helper, under whatever alias.
#[diagnostic::on_unimplemented(
    message = "a helper returns `Result<T, E>` where `E: Into<Exception>`, not `{Self}`"
)]
pub trait Outcome: Sized {
    /// What generated code gets.
    type Value;

    /// Runs a helper's body, and gives what is to be returned or thrown.
    ///
    /// # Safety
    ///
    /// [Rule 2](crate#safety-rules) holds for `chain`, or without one for the thread's.
    unsafe fn of(
        chain: Option<*const Chain>,
        body: impl FnOnce() -> Self,
    ) -> Result<Self::Value, PendingThrow>;
}

impl<T, E: Into<Exception>> Outcome for Result<T, E> {
    type Value = T;

    #[inline]
    unsafe fn of(
        chain: Option<*const Chain>,
        body: impl FnOnce() -> Self,
    ) -> Result<T, PendingThrow> {
        // SAFETY: the caller's contract.
        unsafe {
            let chain = || chain.map_or_else(|| default_chain(), |chain| &*chain);
            without_throws(chain, || panics::into_exception(body))
        }
    }
}
