//! What the front end has said about its symbols and tags.

use cranelift_codegen::ir::{
    ExceptionTag, ExternalName, FuncRef, Function, UserExternalName, UserFuncName,
};
use cranelift_codegen::{FxHashMap, FxHashSet};
use cranelift_sjlj_runtime::abi::symbol;

use crate::TagKind;

/// An import that the lowering replaces. Declare it in any calling convention.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Intrinsic {
    /// `sjlj_throw(i32, i64, i64)` throws a tag and two words, and never returns. Under a
    /// `try_call` the same function's handlers apply. Its address may be taken.
    Throw,
    /// `sjlj_caught_tag() -> i32` is the tag that this activation caught last, or 0. A rethrow is a
    /// throw of that tag and the two words.
    CaughtTag,
}

impl Intrinsic {
    /// The name to import it by.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Throw => symbol::THROW,
            Self::CaughtTag => "sjlj_caught_tag",
        }
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        [Self::Throw, Self::CaughtTag]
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

/// What is known about the target of a direct call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Callee {
    Intrinsic(Intrinsic),
    NoThrow,
    MayThrow(Symbol),
}

#[derive(Default)]
pub(crate) struct Facts {
    pub(crate) intrinsics: FxHashMap<UserExternalName, Intrinsic>,
    pub(crate) nothrow: FxHashSet<Symbol>,
    pub(crate) tags: FxHashMap<ExceptionTag, TagKind>,
    pub(crate) personalities: FxHashMap<Symbol, String>,
}

impl Facts {
    pub(crate) fn callee(&self, func: &Function, callee: FuncRef) -> Callee {
        let data = func.dfg.ext_funcs.get(callee);
        let Some(symbol) = data.and_then(|data| Symbol::of_name(func, &data.name)) else {
            return Callee::NoThrow;
        };
        let intrinsic = match &symbol {
            Symbol::User(name) => self.intrinsics.get(name).copied(),
            Symbol::Named(name) => Intrinsic::named(name),
        };
        match intrinsic {
            Some(intrinsic) => Callee::Intrinsic(intrinsic),
            None if self.nothrow.contains(&symbol) => Callee::NoThrow,
            None => Callee::MayThrow(symbol),
        }
    }
}
