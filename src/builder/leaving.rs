//! The ways out of a scope, and what they carry.

use cranelift_codegen::ir::{Block, Type, Value, types};

/// The exception that a `catch` received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caught {
    /// The tag that was thrown, an `i32`. With a matcher it may differ from the clause's.
    pub tag: Value,
    /// The two pointer-sized words.
    pub payload: [Value; 2],
}

impl Caught {
    pub(super) fn types(word: Type) -> [Type; 3] {
        [types::I32, word, word]
    }

    /// The arguments of a throw.
    pub(super) fn values(self) -> [Value; 3] {
        [self.tag, self.payload[0], self.payload[1]]
    }

    pub(super) fn of(values: &[Value]) -> Self {
        Self {
            tag: values[0],
            payload: [values[1], values[2]],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Destination {
    /// What follows the scope or statement.
    After(Block),
    Block(Block),
    /// A block that offers the exception to the clauses after a `catch`.
    NextClause(Block),
    Return,
    Rethrow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Exit {
    /// How many levels stay open.
    pub(super) depth: usize,
    pub(super) to: Destination,
}

impl Exit {
    /// An exception on its way out, which leaves levels until a clause takes it.
    pub(super) const UNWINDING: Self = Self {
        depth: 0,
        to: Destination::Rethrow,
    };
}

/// A way out of a scope or a `try`, with the values that it carries.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Leaving {
    /// To what follows it: with the values of a [`yield_`](super::Scopes::yield_), or off its end with none.
    End(Vec<Value>),
    /// By a [`jump`](super::Scopes::jump) to the label of this block.
    Jump(Block, Vec<Value>),
    /// By a [`return_`](super::Scopes::return_).
    Return(Vec<Value>),
    /// With an exception.
    Throw(Caught),
}

impl Leaving {
    pub(super) fn of(destination: Destination, args: &[Value]) -> Self {
        match destination {
            Destination::After(_) => Self::End(args.to_vec()),
            Destination::Block(block) => Self::Jump(block, args.to_vec()),
            Destination::Return => Self::Return(args.to_vec()),
            Destination::Rethrow | Destination::NextClause(_) => Self::Throw(Caught::of(args)),
        }
    }

    pub(super) fn carries_values(&self) -> bool {
        match self {
            Self::End(values) | Self::Jump(_, values) | Self::Return(values) => !values.is_empty(),
            Self::Throw(_) => true,
        }
    }
}
