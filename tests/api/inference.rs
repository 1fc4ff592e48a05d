//! Types that callers may leave to the compiler. A release must keep this file compiling.

use cranelift_sjlj::builder::ScopeError;
use cranelift_sjlj::runtime::{catch, throwing};

/// This holds only while `Exception` has no `From` but the reflexive one.
#[test]
fn an_error_that_nothing_names_is_an_exception() {
    let body = || {
        let number = Ok(5);
        Ok(number? + 1)
    };
    // SAFETY: the closures own nothing.
    assert_eq!(unsafe { catch(|| throwing(body)) }, Ok(6));
}

/// The same for `ScopeError`.
#[test]
fn an_error_that_nothing_names_is_a_scope_error() {
    fn emit(step: Result<u32, ScopeError>) -> Result<u32, ScopeError> {
        let inner = || Ok(step? + 1);
        Ok(inner()? + 1)
    }
    assert_eq!(emit(Err(ScopeError::NoOpenTry)), Err(ScopeError::NoOpenTry));
}
