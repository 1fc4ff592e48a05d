//! Carrying a Rust panic across generated frames as an exception, so that their handlers run.

use crate::Exception;

cfg_select! {
    feature = "std" => {
        use std::any::Any;
        use std::boxed::Box;
        use std::collections::BTreeMap;
        use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
        use std::sync::atomic::{AtomicUsize, Ordering};
        use std::sync::{Mutex, PoisonError};

        use crate::exception::Passenger;

        /// Panics in flight, by ticket. Generated code can copy or forge an exception, so it is
        /// given a ticket rather than a pointer.
        static IN_FLIGHT: Mutex<BTreeMap<usize, Box<dyn Any + Send>>> = Mutex::new(BTreeMap::new());
        static NEXT_TICKET: AtomicUsize = AtomicUsize::new(0);

        #[inline]
        pub(crate) fn into_exception<T>(
            body: impl FnOnce() -> Result<T, Exception>,
        ) -> Result<T, Exception> {
            // The panic is resumed later, so nobody sees broken state who would not have anyway.
            catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| Err(park(panic)))
        }

        #[cold]
        fn park(panic: Box<dyn Any + Send>) -> Exception {
            let ticket = NEXT_TICKET.fetch_add(1, Ordering::Relaxed);
            IN_FLIGHT.lock().unwrap_or_else(PoisonError::into_inner).insert(ticket, panic);
            Passenger::Panic.wrap(ticket)
        }

        #[inline]
        pub(crate) fn resume_if_panic(exception: &Exception) {
            if let Some(ticket) = Passenger::Panic.unwrap(exception) {
                resume(ticket);
            }
        }

        /// Returns if the ticket is forged or spent.
        #[cold]
        fn resume(ticket: usize) {
            let panic = IN_FLIGHT.lock().unwrap_or_else(PoisonError::into_inner).remove(&ticket);
            if let Some(panic) = panic {
                resume_unwind(panic);
            }
        }
    }
    _ => {
        pub(crate) fn into_exception<T>(
            body: impl FnOnce() -> Result<T, Exception>,
        ) -> Result<T, Exception> {
            body()
        }

        pub(crate) fn resume_if_panic(_: &Exception) {}
    }
}
