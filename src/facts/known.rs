//! What the front end has said about its symbols and tags.

use cranelift_codegen::ir::{
    ExceptionTag, ExternalName, FuncRef, Function, UserExternalName, UserFuncName,
};
use cranelift_codegen::{FxHashMap, FxHashSet};
use cranelift_sjlj_runtime::abi::symbol;

use crate::abi::origin::Origin;
use crate::facts::LayeredMap;
use crate::tag::TagKind;

/// An import that the lowering knows. It replaces all but `SwapChain`, so declare those in any
/// calling convention.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Intrinsic {
    /// `sjlj_throw(i32, i64, i64)` throws a tag and two words, and never returns. Under a
    /// `try_call` the same function's handlers apply. Its address may be taken.
    Throw,
    /// `sjlj_caught_tag() -> i32` is the tag that this activation caught last, or 0. A handler
    /// rethrows that tag and its two words.
    CaughtTag,
    /// `sjlj_swap_chain(i64)` exchanges the current chain with a parked one. It is the runtime's C
    /// function, and its caller protects each call on the chain that is current at that call.
    SwapChain,
    /// `sjlj_rethrow(i32, i64, i64)` is [`Throw`](Self::Throw) for an exception that was caught and
    /// goes on its way. The only difference is that first-throw hooks do not run.
    Rethrow,
    /// `sjlj_poll()` throws if the stack is too deep or an interrupt waits; the handler of a
    /// [`Limit`](crate::runtime::Limit) chooses what. Call it at the entry of each function and in each
    /// loop, as you would call any function that may throw. It is replaced by a comparison and a branch.
    Poll,
    /// `sjlj_suspend(frame, results…) -> parameters…` makes its function a [generator](crate::GeneratorFrame). It
    /// returns `results` to the caller, and runs no handler. When the function is next called with the same `frame`,
    /// which is one of its parameters, it goes on from here with the parameters of that call. That is a new
    /// activation, so a handler reads [its tag](Self::CaughtTag) before it suspends.
    Suspend,
}

impl Intrinsic {
    /// Those that the lowering replaces.
    pub(crate) const REPLACED: [Self; 5] = [
        Self::Throw,
        Self::Rethrow,
        Self::CaughtTag,
        Self::Poll,
        Self::Suspend,
    ];

    /// The name to import it by.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Throw => symbol::THROW,
            Self::Rethrow => symbol::RETHROW,
            Self::CaughtTag => crate::abi::names::CAUGHT_TAG,
            Self::SwapChain => symbol::SWAP_CHAIN,
            Self::Poll => crate::abi::names::POLL,
            Self::Suspend => crate::abi::names::SUSPEND,
        }
    }

    /// What hooks are told, if it throws.
    pub(crate) fn origin(self) -> Option<Origin> {
        match self {
            Self::Throw => Some(Origin::Throw),
            Self::Rethrow => Some(Origin::Rethrow),
            _ => None,
        }
    }

    /// The one of this name, if the lowering replaces it.
    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::REPLACED
            .into_iter()
            .find(|intrinsic| intrinsic.name() == name)
    }
}

/// How IR refers to a function.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Symbol {
    /// By number, as a `Module` does.
    User(UserExternalName),
    /// By name, as `%name` does in CLIF text.
    Named(String),
}

impl From<UserExternalName> for Symbol {
    fn from(name: UserExternalName) -> Self {
        Self::User(name)
    }
}

impl From<&str> for Symbol {
    fn from(name: &str) -> Self {
        Self::Named(name.to_owned())
    }
}

impl Symbol {
    pub(crate) fn text(&self) -> String {
        match self {
            Self::User(name) => name.to_string(),
            Self::Named(name) => format!("%{name}"),
        }
    }

    pub(crate) fn of_function(func: &Function) -> Self {
        match &func.name {
            UserFuncName::User(name) => Self::User(name.clone()),
            UserFuncName::Testcase(name) => Self::Named(String::from_utf8_lossy(name.raw()).into()),
        }
    }

    /// `None` for Cranelift's own symbols, and for a reference that is not valid.
    pub(crate) fn of_name(func: &Function, name: &ExternalName) -> Option<Self> {
        match name {
            ExternalName::User(name) => func
                .params
                .user_named_funcs()
                .get(*name)
                .cloned()
                .map(Self::User),
            ExternalName::TestCase(name) => {
                Some(Self::Named(String::from_utf8_lossy(name.raw()).into()))
            }
            ExternalName::LibCall(_) | ExternalName::KnownSymbol(_) => None,
        }
    }
}

/// How it is known that a function cannot throw.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Basis {
    Promised,
    /// Which may depend on the order of definitions, so no refusal may depend on it.
    Inferred,
}

/// What is known about the target of a direct call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Callee {
    Intrinsic(Intrinsic),
    NoThrow(Basis),
    MayThrow(Symbol),
}

impl Callee {
    pub(crate) fn may_throw(&self) -> bool {
        !matches!(
            self,
            Self::NoThrow(_) | Self::Intrinsic(Intrinsic::CaughtTag | Intrinsic::Suspend)
        )
    }
}

/// Whether a symbol of the runtime is the chain or leads to it. None of these throws.
pub(crate) fn exposes_chain(name: &[u8]) -> bool {
    use symbol::{GLOBAL_HEAD, REGISTER, SWAP_CHAIN, THREAD_CHAIN, THREAD_HEAD, UNREGISTER};
    [
        SWAP_CHAIN,
        THREAD_CHAIN,
        THREAD_HEAD,
        GLOBAL_HEAD,
        REGISTER,
        UNREGISTER,
    ]
    .contains(&str::from_utf8(name).map_or("", symbol::linked_name))
}

/// Whether it is one of the runtime's other functions that generated code may call, and that cannot throw.
pub(crate) fn never_throws(name: &str) -> bool {
    [
        symbol::RELEASE,
        symbol::DISCARD,
        symbol::CAPTURE_BACKTRACE,
        symbol::RESOLVE_FRAME,
        symbol::HOLD_INTERRUPTS,
        symbol::THREAD_POLL_WORD_ADDRESS,
        symbol::INTERRUPT,
        symbol::CANCEL_INTERRUPT,
    ]
    .contains(&name)
}

/// A copy is cheap, since a module has few intrinsics and chain symbols.
#[derive(Clone, Default)]
pub(crate) struct Facts {
    /// Those that the lowering replaces.
    pub(crate) intrinsics: FxHashMap<UserExternalName, Intrinsic>,
    /// The front end's numbers for the names that [`exposes_chain`] accepts.
    pub(crate) chain_symbols: FxHashSet<UserExternalName>,
    pub(crate) nothrow: LayeredMap<Symbol, Basis>,
    pub(crate) tags: LayeredMap<ExceptionTag, TagKind>,
    pub(crate) personalities: LayeredMap<Symbol, String>,
}

impl Facts {
    pub(crate) fn declare_intrinsic(&mut self, name: UserExternalName, intrinsic: Intrinsic) {
        match intrinsic {
            Intrinsic::SwapChain => _ = self.chain_symbols.insert(name),
            replaced => _ = self.intrinsics.insert(name, replaced),
        }
    }

    pub(crate) fn is_chain_symbol(&self, func: &Function, name: &ExternalName) -> bool {
        match name {
            ExternalName::User(name) => (func.params.user_named_funcs().get(*name))
                .is_some_and(|name| self.chain_symbols.contains(name)),
            ExternalName::TestCase(name) => exposes_chain(name.raw()),
            ExternalName::LibCall(_) | ExternalName::KnownSymbol(_) => false,
        }
    }

    pub(crate) fn callee(&self, func: &Function, callee: FuncRef) -> Callee {
        let name = (func.dfg.ext_funcs.get(callee).map(|data| &data.name))
            .filter(|name| !self.is_chain_symbol(func, name));
        let Some(symbol) = name.and_then(|name| Symbol::of_name(func, name)) else {
            return Callee::NoThrow(Basis::Promised);
        };
        let intrinsic = match &symbol {
            Symbol::User(name) => self.intrinsics.get(name).copied(),
            Symbol::Named(name) if never_throws(name) => return Callee::NoThrow(Basis::Promised),
            Symbol::Named(name) => Intrinsic::named(name),
        };
        match (intrinsic, self.nothrow.get(&symbol)) {
            (Some(intrinsic), _) => Callee::Intrinsic(intrinsic),
            (None, Some(&basis)) => Callee::NoThrow(basis),
            (None, None) => Callee::MayThrow(symbol),
        }
    }
}
