//! What can go wrong.

use std::panic::{AssertUnwindSafe, catch_unwind};

use cranelift_codegen::CodegenError;
use cranelift_codegen::ir::entities::AnyEntity;
use cranelift_codegen::ir::{Function, Inst};
use cranelift_codegen::verifier::VerifierErrors;
use cranelift_module::ModuleError;

/// Why something could not be compiled. The `Module` methods return it as
/// [`ModuleError::Backend`], from which it can be downcast.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The model does not run on this target.
    #[error("unsupported target {triple}: {reason}")]
    #[non_exhaustive]
    UnsupportedTarget {
        /// The target.
        triple: String,
        /// What is missing.
        reason: String,
    },
    /// Options contradict each other, or the process.
    #[error("{0}")]
    Config(String),
    /// A function is invalid, or cannot be lowered correctly.
    #[error("function {function}: {reason}")]
    #[non_exhaustive]
    Function {
        /// The function's name.
        function: String,
        /// The instruction at fault, if it is one instruction.
        inst: Option<Inst>,
        /// What is wrong, with the text of the instruction.
        reason: String,
    },
    /// A symbol is missing, or used in a way that cannot work.
    #[error("symbol {name}: {reason}")]
    #[non_exhaustive]
    Symbol {
        /// The symbol's name.
        name: String,
        /// What is wrong.
        reason: String,
    },
    /// The JIT could not put code in place or make it executable.
    #[error("the JIT cannot link the code: {0}")]
    Link(String),
    /// An object file could not be put together.
    #[error("cannot write the object: {0}")]
    Object(String),
    /// Two names hash to one tag.
    #[error("the names {0:?} and {1:?} have the same tag; rename one")]
    TagCollision(String, String),
}

impl Error {
    #[cfg(any(feature = "jit", feature = "object"))]
    pub(crate) fn wrong_promise(helper: String) -> Self {
        let reason = "it was made by `helpers!` and may throw, if only a panic; do not give it to `assume_nothrow`";
        Self::symbol(helper, reason)
    }

    pub(crate) fn symbol(name: impl Into<String>, reason: impl ToString) -> Self {
        Self::Symbol {
            name: name.into(),
            reason: reason.to_string(),
        }
    }
}

impl From<Error> for ModuleError {
    fn from(error: Error) -> Self {
        Self::Backend(error.into())
    }
}

/// A fault in the function at hand. The compiler adds the function's name.
#[derive(Debug)]
pub(crate) struct Fault {
    inst: Option<Inst>,
    pub(crate) reason: String,
}

impl Fault {
    pub(crate) fn new(reason: impl Into<String>) -> Self {
        Self {
            inst: None,
            reason: reason.into(),
        }
    }

    pub(crate) fn at(func: &Function, inst: Inst, reason: impl AsRef<str>) -> Self {
        Self::about(
            inst,
            format!("{}: {}", place_of(func, inst), reason.as_ref()),
        )
    }

    /// `reason` describes the instruction already.
    pub(crate) fn about(inst: Inst, reason: String) -> Self {
        Self {
            inst: Some(inst),
            reason,
        }
    }

    /// Marks a fault in our own output, which no input should cause.
    pub(crate) fn internal(self) -> Self {
        Self::new(format!(
            "the lowered code is wrong, which is a bug in cranelift-sjlj: {}",
            self.reason
        ))
    }

    pub(crate) fn in_function(self, function: &str) -> Error {
        Error::Function {
            function: function.to_owned(),
            inst: self.inst,
            reason: self.reason,
        }
    }
}

impl From<VerifierErrors> for Fault {
    fn from(errors: VerifierErrors) -> Self {
        let Some(first) = errors.0.first() else {
            return Self::new("invalid IR");
        };
        let inst = match first.location {
            AnyEntity::Inst(inst) => Some(inst),
            _ => None,
        };
        Self {
            inst,
            reason: format!("invalid IR: {first}"),
        }
    }
}

impl From<CodegenError> for Fault {
    fn from(error: CodegenError) -> Self {
        match error {
            CodegenError::Verifier(errors) => errors.into(),
            other => Self::new(other.to_string()),
        }
    }
}

/// An instruction's name and text, and its source location if it has one.
pub(crate) fn place_of(func: &Function, inst: Inst) -> String {
    let (text, location) = (func.dfg.display_inst(inst), func.srcloc(inst));
    match location.is_default() {
        true => format!("{inst} (`{text}`)"),
        false => format!(
            "{inst} (`{text}`) at {location} (source location {})",
            location.bits()
        ),
    }
}

/// Turns a panic into its message.
pub(crate) fn contain_panic<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    // The callers drop, or document as spent, whatever `work` was changing.
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        text.or(panic.downcast_ref::<&str>().copied())
            .unwrap_or("it panicked")
            .to_owned()
    })
}
