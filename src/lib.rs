//! Working, fast exceptions for languages built on Cranelift.
//!
//! Emit `try_call` as Cranelift defines it, throw by calling the import `sjlj_throw`, and put
//! [`SjljModule`] where your `JITModule` or `ObjectModule` was. Each function is optimised, lowered
//! to setjmp/longjmp-style code, checked and compiled, in that order.
//!
//! **To add exceptions to a language, start with the [`guide`].**
//!
//! ```
//! # #[cfg(feature = "jit")]
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! use cranelift_sjlj::jit::JITBuilder;
//! use cranelift_sjlj::module::{Linkage, Module, default_libcall_names};
//! use cranelift_sjlj::{Config, SjljModule};
//!
//! let builder = JITBuilder::new(default_libcall_names())?;
//! let mut module = SjljModule::jit(builder, Config::default())?;
//!
//! let mut ctx = module.make_context();
//! ctx.func = cranelift_reader::parse_functions(
//!     "function %answer(i64) -> i64 system_v {
//!          sig0 = (i32, i64, i64) system_v
//!          fn0 = %sjlj_throw sig0
//!      block0(v0: i64):
//!          v1 = iconst.i32 7
//!          try_call fn0(v1, v0, v0), sig0, block1, [tag7: block2(exn0)]
//!      block1:
//!          trap user1
//!      block2(v2: i64):
//!          return v2
//!      }",
//! )?
//! .remove(0);
//! ctx.func.signature.call_conv = module.isa().default_call_conv();
//! let id = module.declare_function("answer", Linkage::Export, &ctx.func.signature)?;
//! module.define_function(id, &mut ctx)?;
//! module.finalize_definitions()?;
//!
//! // SAFETY: this is the function's signature.
//! let answer: extern "C" fn(i64) -> i64 =
//!     unsafe { std::mem::transmute(module.get_finalized_function(id)) };
//! assert_eq!(answer(42), 42);
//! # Ok(())
//! # }
//! # #[cfg(not(feature = "jit"))]
//! # fn main() {}
//! ```
//!
//! # The contract
//!
//! - An exception is a `u32` tag and two pointer-sized words, which handlers get as `exn0` and
//!   `exn1`. A table is read left to right and the first match wins; `default` matches everything.
//!   With no match, and for every plain `call`, the exception goes on to the caller.
//! - The [`Intrinsic`]s, such as `sjlj_throw`, are imports that are recognised by name.
//! - Callees may use any calling convention, also those that Cranelift refuses under a `try_call`.
//! - An exception that nothing catches prints its tag and aborts, unless a hook is set.
//!
//! Hosts throw and catch through [`runtime`]. Without a `Module`, or on several threads, use
//! [`Compiler`].

#![deny(unsafe_code)]
#![warn(missing_debug_implementations)]

pub use cranelift_codegen as codegen;
#[cfg(feature = "frontend")]
pub use cranelift_frontend as frontend;
#[cfg(feature = "jit")]
pub use cranelift_jit as jit;
pub use cranelift_module as module;
#[cfg(feature = "object")]
pub use cranelift_object as object;
pub use cranelift_sjlj_runtime as runtime;

#[cfg(feature = "frontend")]
pub mod builder;

mod abi;
mod analysis;
mod assemble;
mod call_table;
mod check;
mod compiled;
mod compiler;
mod config;
mod cranelift;
mod error;
mod facts;
mod generator_frame;
mod inspect;
mod ir;
mod lower;
mod model;
mod pipeline;
mod plan;
mod prepare;
mod report;
#[cfg(feature = "object")]
mod runtime_object;
mod sjlj_module;
mod tag;
mod target;
mod unwind;

pub use call_table::CallTable;
pub use compiled::{Compiled, Import, ImportKind, Part, PartKind, Relocation, RelocationTarget};
pub use compiler::Compiler;
pub use config::{ChainLocation, Config, Model};
#[cfg(feature = "jit")]
#[doc(hidden)]
pub use cranelift::jit_is_pic;
pub use cranelift::with_verifiable_calls;
pub use error::Error;
pub use facts::{Intrinsic, Symbol};
pub use generator_frame::GeneratorFrame;
pub use report::{Listing, Stats};
#[cfg(feature = "object")]
pub use sjlj_module::runtime_object;
pub use sjlj_module::{AnyModule, CompilerSnapshot, SjljModule};
pub use tag::{TagKind, named_tag};
#[doc(hidden)]
pub use target::object_flags;

// Its snippets are parts of programs, which `tests/hosts/guide` runs, so they are no doctests.
#[cfg(all(doc, not(doctest)))]
pub mod guide;
