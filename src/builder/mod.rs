//! `try`, `catch`, `finally` and cleanups for front ends that use a [`FunctionBuilder`].
//!
//! Keep one [`Scopes`] beside the builder and tell it where each part of a statement begins.
//! Emit calls, throws and early exits through it, and everything else as usual. The module
//! refuses a function in which any went past it.
//!
//! ```
//! use cranelift_sjlj::builder::{Clause, Scopes};
//! use cranelift_sjlj::codegen::ir::{ExceptionTag, FuncRef, InstBuilder, types::I64};
//! use cranelift_sjlj::frontend::FunctionBuilder;
//! use cranelift_sjlj::module::Module;
//!
//! /// `try { return read(); } catch NotFound(code) { return code + 1; } finally { close(); }`
//! fn body(
//!     module: &mut impl Module,
//!     b: &mut FunctionBuilder,
//!     [read, close]: [FuncRef; 2],
//!     not_found: ExceptionTag,
//! ) -> anyhow::Result<()> {
//!     let mut scopes = Scopes::new(module, b)?;
//!
//!     scopes.begin_try(b, &[Clause::Catch(not_found), Clause::Finally])?;
//!     let results = scopes.call(b, read, &[])?;
//!     scopes.return_(b, &results)?;
//!
//!     let [code, _] = scopes.begin_catch(b)?.payload;
//!     let one = b.ins().iconst(I64, 1);
//!     let result = b.ins().iadd(code, one);
//!     scopes.return_(b, &[result])?;
//!
//!     scopes.begin_finally(b)?;
//!     scopes.call(b, close, &[])?;
//!     scopes.end_try(b)?;
//!
//!     Ok(scopes.finish()?)
//! }
//! ```
//!
//! # Owned values
//!
//! [`defer`] puts off the release of a value until control leaves its scope, by whatever way, and
//! [`cancel`] calls that off where the value is moved.
//!
//! ```
//! use cranelift_sjlj::builder::{ScopeError, Scopes};
//! use cranelift_sjlj::codegen::ir::FuncRef;
//! use cranelift_sjlj::frontend::FunctionBuilder;
//!
//! /// `{ let list = make(); fill(list); return list; }`
//! fn body(
//!     scopes: &mut Scopes,
//!     b: &mut FunctionBuilder,
//!     [make, fill, release]: [FuncRef; 3],
//! ) -> Result<(), ScopeError> {
//!     scopes.begin_scope(b)?;
//!     let list = scopes.call(b, make, &[])?[0];
//!     let owned = scopes.defer(b, move |scopes, b| scopes.call(b, release, &[list]).map(drop))?;
//!     scopes.call(b, fill, &[list])?;
//!     scopes.cancel(b, owned)?;
//!     scopes.return_(b, &[list])?;
//!     scopes.end_scope(b)
//! }
//! ```
//!
//! # Blocks and variables
//!
//! [`throw`], [`rethrow`], [`decline`], [`jump`], [`yield_`] and [`return_`] end the current block,
//! as Cranelift's own terminators do. A scope or a part of a `try` may stop in such a block or in
//! an open one. After [`end_try`] the builder is in a new block, which
//! [`FunctionBuilder::is_unreachable`] if no part can get there.
//! `Scopes` seals the blocks that it creates. The traps that it ends them with, after a throw or in
//! dead code, have the code `user1` and never run.
//!
//! A `Variable` read in a handler has the value that it had at the call that threw.
//!
//! [`FunctionBuilder`]: cranelift_frontend::FunctionBuilder
//! [`FunctionBuilder::is_unreachable`]: cranelift_frontend::FunctionBuilder::is_unreachable
//! [`defer`]: Scopes::defer
//! [`cancel`]: Scopes::cancel
//! [`decline`]: Scopes::decline
//! [`yield_`]: Scopes::yield_
//! [`throw`]: Scopes::throw
//! [`rethrow`]: Scopes::rethrow
//! [`jump`]: Scopes::jump
//! [`return_`]: Scopes::return_
//! [`end_try`]: Scopes::end_try

// The types, which know nothing of `Scopes`.
mod audit;
mod blocks;
mod budget;
mod checked;
mod clauses;
mod error;
mod events;
mod finally;
mod flags;
mod landings;
mod leaving;
mod params;
mod parts;
mod shared;
mod states;
mod summary;

// `Scopes` itself.
mod scopes;

// Its methods. `calls`, `exits`, `cleanups`, `pending`, `ownership`, `ladder`, `scope`, `statement` and
// `variables` build on each other in that order.
mod calls;
mod check;
mod cleanups;
mod exits;
mod ladder;
mod ownership;
mod pending;
mod scope;
mod statement;
mod suspend;
mod variables;

pub use checked::{CheckError, Checks, Fault, Sign};
pub use clauses::Clause;
pub use error::ScopeError;
pub use events::Cleanup;
pub use exits::Label;
pub use leaving::{Caught, Leaving};
pub use scopes::Scopes;
pub use variables::Owner;
