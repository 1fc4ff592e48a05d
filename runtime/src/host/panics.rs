//! Where Rust's unwinding meets generated frames, whose handlers its unwinder would not run.
//!
//! A panic becomes an exception at a helper, and a panic again at a `catch`. An exception that is
//! [unwinding](crate::OwnedException::unwind) becomes itself again at a helper or a `catch_owned`.

use super::pending_throw::PendingThrow;
use crate::Exception;

cfg_select! {
    feature = "std" => {
        use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

        use crate::exception::Reserved;
        use super::owned::{OwnedException, Panic};

        /// Runs the body of a helper.
        #[inline]
        pub(crate) fn into_exception<T, E: Into<Exception>>(
            body: impl FnOnce() -> Result<T, E>,
        ) -> Result<T, PendingThrow> {
            let body = || body().map_err(PendingThrow::of);
            // The panic is resumed later, so nobody sees broken state who would not have anyway.
            match catch_unwind(AssertUnwindSafe(body)) {
                Ok(result) => result,
                Err(panic) => {
                    // Field by field, or else the normal path passes its result through memory too.
                    let PendingThrow { exception, is_rethrow } = park(panic);
                    let Exception { tag, payload: [first, second] } = exception;
                    let exception = Exception::new(tag, [first, second]);
                    Err(PendingThrow { exception, is_rethrow })
                }
            }
        }

        #[cold]
        fn park(panic: Panic) -> PendingThrow {
            PendingThrow::of(unwinding_exception(panic).unwrap_or_else(OwnedException::from_panic))
        }

        #[inline]
        pub(crate) fn resume_if_panic(exception: &Exception) {
            if Reserved::Panic.unwrap(exception).is_some() {
                resume_unless_spent(*exception);
            }
        }

        /// Words that are forged or spent stand for no panic, and stay as they were.
        #[cold]
        fn resume_unless_spent(exception: Exception) {
            match OwnedException::from(exception).into_panic() {
                Ok(panic) => resume_unwind(panic),
                Err(other) => _ = Into::<Exception>::into(other),
            }
        }

        /// Runs a `catch`, and also takes an exception that unwinds out of it. A plain `catch` does
        /// without, because `catch_unwind` aborts on a C++ exception or `pthread_exit`.
        #[inline]
        pub(crate) fn owning<T>(
            catch: impl FnOnce() -> Result<T, Exception>,
        ) -> Result<T, OwnedException> {
            match catch_unwind(AssertUnwindSafe(catch)) {
                Ok(result) => result.map_err(OwnedException::caught),
                Err(panic) => Err(resume_unless_exception(panic)),
            }
        }

        #[cold]
        fn resume_unless_exception(panic: Panic) -> OwnedException {
            unwinding_exception(panic).unwrap_or_else(|panic| resume_unwind(panic))
        }

        fn unwinding_exception(panic: Panic) -> Result<OwnedException, Panic> {
            let exception = panic.downcast::<OwnedException>()?;
            exception.notice();
            Ok(*exception)
        }
    }
    _ => {
        pub(crate) fn into_exception<T, E: Into<Exception>>(
            body: impl FnOnce() -> Result<T, E>,
        ) -> Result<T, PendingThrow> {
            body().map_err(PendingThrow::of)
        }

        pub(crate) fn resume_if_panic(_: &Exception) {}
    }
}
