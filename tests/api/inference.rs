//! Types that callers may leave to the compiler. A release must keep this file compiling.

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
