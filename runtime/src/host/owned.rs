//! Exceptions that own a Rust value.

use core::any::{Any, type_name};
use core::error::Error;
use core::fmt;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::boxed::Box;
use std::sync::{Mutex, PoisonError};

use super::pending_throw::replace_note;
use super::tickets::Tickets;
use crate::Exception;
use crate::abi::RUNTIME_MARK;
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
/// A handler gets the tag and two opaque words, which stand for the value under any tag. If it does not
/// use the words, the value is dropped for it. Otherwise it throws them again, or passes them to
/// `sjlj_release`. The value can be had only once: after that, copies of the words are an ordinary exception.
///
/// One that is made from the words of a [panic](crate::ExceptionKind::Panic) owns that panic. So a
/// helper can end whatever a handler received by dropping it, as `sjlj_release` does.
pub struct OwnedException {
    exception: Exception,
    boxed: Option<Boxed>,
    was_caught: bool,
    unnoticed: Unnoticed,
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

/// Set in the second word of an owned value, and in none of the marks, which are text.
const OWNED: usize = 1 << 31;
const LOW_HALF: usize = u32::MAX as usize;

/// A ticket's low half is the first word, and the rest follows the runtime's mark in the second.
fn new_payload() -> [usize; 2] {
    let ticket = IN_FLIGHT.issue();
    [
        ticket & LOW_HALF,
        (RUNTIME_MARK as usize) << 32 | OWNED | ticket >> 32,
    ]
}

/// The ticket that the words are, if they are one. A panic has its mark for the rest.
fn ticket_of(exception: &Exception) -> Option<usize> {
    let [low, high] = exception.payload;
    (exception.has_runtime_payload() && low <= LOW_HALF).then_some(high << 32 | low)
}

/// Says so if an exception that was unwinding is dropped, and nobody has looked at it. The thread would
/// otherwise end in silence.
#[derive(Default)]
struct Unnoticed {
    tag: u32,
    is_armed: AtomicBool,
}

impl Drop for Unnoticed {
    fn drop(&mut self) {
        if *self.is_armed.get_mut() {
            crate::fatal::report(format_args!(
                "an exception with tag {} has unwound past every helper and `catch_owned`; a plain \
                 `catch` does not stop `OwnedException::unwind`",
                self.tag
            ));
        }
    }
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
            exception: Exception::new(tag, new_payload()),
            boxed: Some(Boxed { value, view }),
            was_caught: false,
            unnoticed: Unnoticed::default(),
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
        self.as_exception().tag
    }

    /// The tag and the words that handlers see. To throw the value too, use [`Into::into`].
    pub fn as_exception(&self) -> &Exception {
        self.notice();
        &self.exception
    }

    /// The value, if there is one and it is a `T`.
    pub fn downcast_ref<T: Any>(&self) -> Option<&T> {
        self.notice();
        self.boxed.as_ref()?.value.downcast_ref()
    }

    /// Takes the value, if there is one and it is a `T`. Otherwise gives the exception back.
    pub fn downcast<T: Any>(mut self) -> Result<T, Self> {
        self.notice();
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
    /// this is an exception again. Anything else that stops a panic gets `self` as the payload, and a
    /// message is printed if that is dropped unread.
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
    pub fn unwind(mut self) -> ! {
        if cfg!(panic = "abort") {
            crate::fatal::fatal(format_args!(
                "an exception cannot unwind Rust frames under panic = \"abort\": {self}"
            ))
        }
        self.unnoticed = Unnoticed {
            tag: self.tag(),
            is_armed: true.into(),
        };
        std::panic::resume_unwind(Box::new(self))
    }

    pub(crate) fn notice(&self) {
        self.unnoticed.is_armed.store(false, Relaxed);
    }

    fn view(&self) -> Option<View<'_>> {
        self.notice();
        let Boxed { value, view } = self.boxed.as_ref()?;
        Some(view(&**value))
    }
}

/// Takes the value that the words stand for, if they do and nobody has taken it.
impl From<Exception> for OwnedException {
    #[inline]
    fn from(exception: Exception) -> Self {
        let boxed = ticket_of(&exception).and_then(|ticket| IN_FLIGHT.take(ticket));
        Self {
            exception,
            boxed,
            was_caught: false,
            unnoticed: Unnoticed::default(),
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
        self.notice();
        if let Some((ticket, boxed)) = ticket_of(&self.exception).zip(self.boxed) {
            IN_FLIGHT.put(ticket, boxed);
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
