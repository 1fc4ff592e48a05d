//! Where Rust's unwinding meets generated frames, which its unwinder cannot cross.
//!
//! A panic becomes an exception at a helper, and a panic again at a `catch`. An exception that is
//! [unwinding](crate::OwnedException::unwind) becomes itself again at a helper or a `catch_owned`.

use crate::Exception;

cfg_select! {
    feature = "std" => {
        use std::any::Any;
        use std::boxed::Box;
        use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

        use crate::OwnedException;
        use crate::exception::Passenger;
        use crate::tickets::Tickets;

        type Panic = Box<dyn Any + Send>;

        static IN_FLIGHT: Tickets<Panic> = Tickets::new();

        /// Runs the body of a helper.
        #[inline]
        pub(crate) fn into_exception<T>(
            body: impl FnOnce() -> Result<T, Exception>,
        ) -> Result<T, Exception> {
            // The panic is resumed later, so nobody sees broken state who would not have anyway.
            catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| Err(park(panic)))
        }

        #[cold]
        fn park(panic: Panic) -> Exception {
            unwinding_exception(panic).unwrap_or_else(|panic| {
                let ticket = IN_FLIGHT.issue();
                IN_FLIGHT.put(ticket, panic);
                Passenger::Panic.wrap(ticket)
            })
        }

        #[inline]
        pub(crate) fn resume_if_panic(exception: &Exception) {
            if let Some(panic) = take(exception) {
                resume_unwind(panic)
            }
        }

        /// Runs a `catch`, and also takes an exception that unwinds out of it. A plain `catch` does
        /// without, because `catch_unwind` aborts on a C++ exception or `pthread_exit`.
        #[inline]
        pub(crate) fn owning<T>(
            catch: impl FnOnce() -> Result<T, Exception>,
        ) -> Result<T, OwnedException> {
            catch_unwind(AssertUnwindSafe(catch))
                .unwrap_or_else(|panic| Err(resume_unless_exception(panic)))
                .map_err(OwnedException::from)
        }

        #[cold]
        fn resume_unless_exception(panic: Panic) -> Exception {
            unwinding_exception(panic).unwrap_or_else(|panic| resume_unwind(panic))
        }

        fn unwinding_exception(panic: Panic) -> Result<Exception, Panic> {
            Ok((*panic.downcast::<OwnedException>()?).into())
        }

        /// The panic that the exception stands for, unless its ticket is forged or spent.
        #[inline]
        fn take(exception: &Exception) -> Option<Panic> {
            let ticket = Passenger::Panic.unwrap(exception)?;
            core::hint::cold_path();
            IN_FLIGHT.take(ticket)
        }

        /// Drops the panic or the owned value that the exception stands for, if any.
        pub(crate) fn release(exception: Exception) {
            drop(take(&exception));
            drop(OwnedException::from(exception));
        }
    }
    _ => {
        pub(crate) fn into_exception<T>(
            body: impl FnOnce() -> Result<T, Exception>,
        ) -> Result<T, Exception> {
            body()
        }

        pub(crate) fn resume_if_panic(_: &Exception) {}

        pub(crate) fn release(_: Exception) {}
    }
}
