//! The choices that hold for a whole program.

/// How exceptions are implemented. The input IR is the same for all four.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Model {
    /// A throw jumps to the newest context, whose own code matches the tag or passes it on.
    #[default]
    Direct,
    /// A try links and stores nothing, and a throw walks the stack to the nearest call that has handlers. It needs the
    /// runtime crate, and unwind tables for the host's frames.
    Walk,
    /// LLVM's SjLj ABI: a throw searches tables for a handler, then unwinds to it.
    Personality,
    /// A `try_call` is a plain call, and a throw prints a message and aborts.
    Abort,
}

/// Where the chain of contexts lives: one word, zero at first. All code that throws to and
/// catches from each other must use the same chain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ChainLocation {
    /// In the runtime's thread-local storage, reached without a call where the target allows.
    #[default]
    ThreadLocal,
    /// The same chain, always reached by a call: for loaders that have no TLS relocations, and on
    /// Windows for code whose runtime is in another DLL or executable.
    ThreadLocalByCall,
    /// In the structure that each function's `vmctx` parameter points to.
    VmContext {
        /// The field's offset in bytes.
        offset: i32,
    },
    /// In the structure that the pinned register points to.
    PinnedRegister {
        /// The field's offset in bytes.
        offset: i32,
    },
    /// In a plain global of the runtime, for programs with one thread.
    Global,
}

impl ChainLocation {
    pub(crate) fn is_thread_local(self) -> bool {
        matches!(self, Self::ThreadLocal | Self::ThreadLocalByCall)
    }
}

/// The options of the lowering. The default suits most languages.
///
/// ```
/// use cranelift_sjlj::{ChainLocation, Config};
///
/// let config = Config::default()
///     .chain(ChainLocation::VmContext { offset: 16 })
///     .matcher("is_subclass");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Config {
    pub(crate) model: Model,
    pub(crate) chain: ChainLocation,
    pub(crate) poll_word: Option<ChainLocation>,
    pub(crate) matcher: Option<String>,
    pub(crate) spare_matcher: bool,
    matcher_reads_payload: bool,
    pub(crate) verify_input: bool,
    pub(crate) backtraces: bool,
    pub(crate) runtime_in_same_image: bool,
    pub(crate) stack_maps_use_body: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            model: Model::default(),
            chain: ChainLocation::default(),
            poll_word: None,
            matcher: None,
            spare_matcher: true,
            matcher_reads_payload: true,
            verify_input: true,
            backtraces: false,
            runtime_in_same_image: false,
            stack_maps_use_body: false,
        }
    }
}

impl Config {
    /// Chooses the model.
    pub fn model(self, model: Model) -> Self {
        Self { model, ..self }
    }

    /// Chooses where the chain lives. The personality model needs it thread-local.
    pub fn chain(self, chain: ChainLocation) -> Self {
        Self { chain, ..self }
    }

    /// Chooses where [polls](crate::Intrinsic::Poll) find their [`PollWord`](crate::runtime::PollWord),
    /// in any model. By default it is thread-local or global if the chain is. With another chain there
    /// is no default, and a poll is refused.
    pub fn poll_word(self, location: ChainLocation) -> Self {
        Self {
            poll_word: Some(location),
            ..self
        }
    }

    /// `None` if it would be at an offset that nobody has given.
    pub(crate) fn poll_word_location(&self) -> Option<ChainLocation> {
        let is_the_runtimes = self.chain.is_thread_local() || self.chain == ChainLocation::Global;
        self.poll_word.or(is_the_runtimes.then_some(self.chain))
    }

    /// Lets a function of yours decide whether a table's tag matches, in place of equality:
    ///
    /// ```
    /// extern "C" fn matcher(
    ///     context: usize, // The table's last `context` item before the tag, or 0.
    ///     table_tag: u32,
    ///     thrown_tag: u32,
    ///     exn0: usize,
    ///     exn1: usize,
    /// ) -> bool {
    ///     table_tag == thrown_tag
    /// }
    /// ```
    ///
    /// It may be asked the same question more than once and must answer alike. It must not let an
    /// exception escape, and it is not a safepoint.
    ///
    /// By default it is asked only about exceptions whose tag and payload are your own. A panic or a foreign
    /// exception matches no tag, and an `OwnedException` matches the tag that is equal to its own.
    pub fn matcher(self, symbol: impl Into<String>) -> Self {
        Self {
            matcher: Some(symbol.into()),
            ..self
        }
    }

    /// Say `false` to have the matcher asked about every exception, whatever its tag and payload.
    pub fn spare_matcher(self, spare_matcher: bool) -> Self {
        Self {
            spare_matcher,
            ..self
        }
    }

    /// Say `false` if the matcher looks only at the tags. It is then asked about an `OwnedException` too.
    pub fn matcher_reads_payload(self, matcher_reads_payload: bool) -> Self {
        Self {
            matcher_reads_payload,
            ..self
        }
    }

    /// Whether there is a matcher, and equality stands in for it when the payload is an owned value's.
    pub(crate) fn hides_owned(&self) -> bool {
        self.matcher.is_some() && self.spare_matcher && self.matcher_reads_payload
    }

    /// Whether to record each call's function and `SourceLoc`, so that a
    /// [`Backtrace`](cranelift_sjlj_runtime::Backtrace) has the code's frames. That adds a table, and
    /// changes no instruction. An emitted runtime can capture backtraces only with this on.
    pub fn backtraces(self, backtraces: bool) -> Self {
        Self { backtraces, ..self }
    }

    /// Promises that an object will be linked into the same executable or library as its runtime.
    ///
    /// On Windows and macOS it then reads the runtime's thread-locals itself, instead of calling for
    /// them, which takes a sixth off the instructions of a try. A broken promise makes the link fail,
    /// or is harmless. Linux objects and the JIT need no such promise.
    pub fn runtime_in_same_image(self, runtime_in_same_image: bool) -> Self {
        Self {
            runtime_in_same_image,
            ..self
        }
    }

    /// Says that your collector adds the offsets of a function's stack maps to the address of
    /// [`body_of`](crate::SjljModule::body_of) that function.
    ///
    /// A function that polls and has a frame of over 4 KiB is compiled behind a wrapper. Until you say this,
    /// one that also has stack maps is refused, since its roots would be looked for in the wrong place.
    pub fn stack_maps_use_body(self, stack_maps_use_body: bool) -> Self {
        Self {
            stack_maps_use_body,
            ..self
        }
    }

    /// Whether to verify input even when Cranelift's `enable_verifier` flag is off. The default is
    /// to do so, once per function. Turn it off only for a front end that you trust.
    pub fn verify_input(self, verify_input: bool) -> Self {
        Self {
            verify_input,
            ..self
        }
    }
}
