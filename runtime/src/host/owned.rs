//! Exceptions that own a Rust value.

use core::any::{Any, type_name};
use core::error::Error;
use core::fmt;
use std::boxed::Box;
use std::sync::{Mutex, PoisonError};

use super::pending_throw::replace_note;
use super::tickets::Tickets;
use crate::Exception;
use crate::exception::Reserved;

/// An exception that may own a Rust value, and drops it unless it is thrown again.
///
/// Throw one by returning it from a [helper](crate::helpers), and receive one from
/// [`catch_owned`](crate::catch_owned). Every [`Exception`] converts to one and back unchanged.
/// When a helper returns one that `catch_owned` caught, that is a [rethrow](crate::rethrow).
///
/// ```
/// use cranelift_sjlj_runtime::{OwnedException, catch_owned, helpers};
/// use std::num::ParseIntError;
///
/// helpers! {
///     fn parse(digit: u8) -> Result<u32, OwnedException> {
///         let text = char::from(digit).to_string();
///         text.parse::<u32>().map_err(|error| OwnedException::error(7, error))
///     }
/// }
///
/// // SAFETY: the closure owns nothing.
/// let caught = unsafe { catch_owned(|| parse(b'x')) }.unwrap_err();
/// assert_eq!(caught.tag(), 7);
/// assert_eq!(caught.to_string(), "invalid digit found in string");
/// assert!(caught.downcast::<ParseIntError>().is_ok());
/// ```
///
/// # In generated code
///
/// A handler gets the tag and two opaque words, which stand for the value under any tag. It either
/// throws them again, or passes them to `sjlj_release`, which drops the value. The value can be had
/// only once: after that, copies of the words are an ordinary exception.
///
/// One that is made from the words of a [panic](crate::ExceptionKind::Panic) owns that panic. So a
/// helper can end whatever a handler received by dropping it, as `sjlj_release` does.
pub struct OwnedException {
    exception: Exception,
    boxed: Option<Boxed>,
    was_caught: bool,
}

struct Boxed {
    value: Box<dyn Any + Send + Sync>,
    view: fn(&dyn Any) -> View<'_>,
}

/// What can be shown of a value.
enum View<'a> {
    Error(&'a (dyn Error + 'static)),
    TypeName(&'static str),
}

pub(crate) type Panic = Box<dyn Any + Send>;

/// The value of a panic. The lock is there to make it `Sync`.
struct HeldPanic(Mutex<Panic>);

static IN_FLIGHT: Tickets<Boxed> = Tickets::new();

/// The second word, after the ticket. An address tells our tickets from those of another copy of
/// this crate, and no number that a program throws is likely to equal it.
fn mark() -> usize {
    (&raw const IN_FLIGHT).addr()
}

impl OwnedException {
    /// An exception with this tag that owns `value`.
    pub fn new<T: Any + Send + Sync>(tag: u32, value: T) -> Self {
        Self::carrying(tag, Box::new(value), |_| View::TypeName(type_name::<T>()))
    }

    /// [`new`](Self::new) for an error, whose message and source become the exception's.
    ///
    /// `E` is a type that implements [`Error`], or one that holds an error as
    /// `Box<dyn Error + Send + Sync>` and `anyhow::Error` do. The compiler infers `How`.
    pub fn error<E: AsError<How>, How>(tag: u32, error: E) -> Self {
        Self::carrying(tag, Box::new(error), |value| {
            let error: &E = value.downcast_ref().expect("it was boxed just above");
            View::Error(error.as_error())
        })
    }

    fn carrying(
        tag: u32,
        value: Box<dyn Any + Send + Sync>,
        view: fn(&dyn Any) -> View<'_>,
    ) -> Self {
        Self {
            exception: Exception::new(tag, [IN_FLIGHT.issue(), mark()]),
            boxed: Some(Boxed { value, view }),
            was_caught: false,
        }
    }

    pub(crate) fn from_panic(panic: Panic) -> Self {
        let value = Box::new(HeldPanic(Mutex::new(panic)));
        let mut owner = Self::carrying(0, value, |_| View::TypeName("a panic"));
        owner.exception = Reserved::Panic.wrap(owner.exception.payload[0]);
        owner
    }

    pub(crate) fn into_panic(self) -> Result<Panic, Self> {
        let HeldPanic(panic) = self.downcast()?;
        Ok(panic.into_inner().unwrap_or_else(PoisonError::into_inner))
    }

    /// One that a helper will rethrow.
    pub(crate) fn caught(exception: Exception) -> Self {
        Self {
            was_caught: true,
            ..exception.into()
        }
    }

    /// What exception tables match on.
    pub fn tag(&self) -> u32 {
        self.exception.tag
    }

    /// The tag and the words that handlers see. To throw the value too, use [`Into::into`].
    pub fn as_exception(&self) -> &Exception {
        &self.exception
    }

    /// The value, if there is one and it is a `T`.
    pub fn downcast_ref<T: Any>(&self) -> Option<&T> {
        self.boxed.as_ref()?.value.downcast_ref()
    }

    /// Takes the value, if there is one and it is a `T`. Otherwise gives the exception back.
    pub fn downcast<T: Any>(mut self) -> Result<T, Self> {
        let Some(Boxed { value, view }) = self.boxed.take() else {
            return Err(self);
        };
        value.downcast().map(|value| *value).map_err(|value| {
            self.boxed = Some(Boxed { value, view });
            self
        })
    }

    /// Leaves Rust code that cannot return an error, such as the closure of `sort_by`.
    ///
    /// The stack unwinds as in a panic, running destructors, but nothing is printed. At the nearest
    /// [helper](crate::helpers), [`throwing`](crate::throwing) or [`catch_owned`](crate::catch_owned),
    /// this is an exception again. Anything else that stops a panic gets `self` as the payload.
    ///
    /// ```
    /// use cranelift_sjlj_runtime::{OwnedException, catch_owned};
    ///
    /// let mut numbers = [2, 1];
    /// let sort = || numbers.sort_by(|_, _| OwnedException::new(7, "no order").unwind());
    /// // SAFETY: nothing jumps.
    /// let caught = unsafe { catch_owned(sort) }.unwrap_err();
    /// assert_eq!(caught.downcast_ref(), Some(&"no order"));
    /// ```
    ///
    /// # Aborts
    ///
    /// Under `panic = "abort"`, with a message that says so. Like any panic, it also cannot leave
    /// an `extern "C"` function.
    pub fn unwind(self) -> ! {
        if cfg!(panic = "abort") {
            crate::fatal::fatal(format_args!(
                "an exception cannot unwind Rust frames under panic = \"abort\": {self}"
            ))
        }
        std::panic::resume_unwind(Box::new(self))
    }

    fn view(&self) -> Option<View<'_>> {
        let Boxed { value, view } = self.boxed.as_ref()?;
        Some(view(&**value))
    }
}

/// Takes the value that the words stand for, if they do and nobody has taken it.
impl From<Exception> for OwnedException {
    #[inline]
    fn from(exception: Exception) -> Self {
        let [ticket, second] = exception.payload;
        let is_ticket = second == mark() || Reserved::Panic.unwrap(&exception).is_some();
        let boxed = is_ticket.then(|| IN_FLIGHT.take(ticket)).flatten();
        Self {
            exception,
            boxed,
            was_caught: false,
        }
    }
}

/// Leaves the value with the runtime, until the words are converted back or released.
#[expect(
    clippy::from_over_into,
    reason = "with a second `From`, `?` could no longer infer that an error is an `Exception`"
)]
impl Into<Exception> for OwnedException {
    #[inline]
    fn into(self) -> Exception {
        if let Some(boxed) = self.boxed {
            IN_FLIGHT.put(self.exception.payload[0], boxed);
        }
        if self.was_caught {
            replace_note(Some(self.exception));
        }
        self.exception
    }
}

impl fmt::Display for OwnedException {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.view() {
            None => self.exception.fmt(f),
            Some(View::Error(error)) => fmt::Display::fmt(error, f),
            Some(View::TypeName(name)) => write!(f, "exception with tag {} ({name})", self.tag()),
        }
    }
}

impl fmt::Debug for OwnedException {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("OwnedException");
        fields.field("tag", &self.tag());
        match self.view() {
            None => fields.field("payload", &self.exception.payload),
            Some(View::Error(error)) => fields.field("error", &error),
            Some(View::TypeName(name)) => fields.field("type", &name),
        };
        fields.finish()
    }
}

impl Error for OwnedException {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self.view()? {
            View::Error(error) => error.source(),
            View::TypeName(_) => None,
        }
    }
}

/// What [`OwnedException::error`] accepts. `How` keeps the two implementations from overlapping.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an error that is `Send + Sync + 'static`",
    note = "`OwnedException::new` takes values that are not errors"
)]
pub trait AsError<How>: Any + Send + Sync {
    fn as_error(&self) -> &(dyn Error + 'static);
}

#[derive(Debug)]
pub enum IsError {}

#[derive(Debug)]
pub enum HoldsError {}

impl<E: Error + Any + Send + Sync> AsError<IsError> for E {
    fn as_error(&self) -> &(dyn Error + 'static) {
        self
    }
}

impl<E: AsRef<dyn Error + Send + Sync> + Any + Send + Sync> AsError<HoldsError> for E {
    fn as_error(&self) -> &(dyn Error + 'static) {
        self.as_ref()
    }
}
