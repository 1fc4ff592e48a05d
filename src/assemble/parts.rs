//! Gathers a compiled function and its companions into parts, and resolves the names among them.

use std::sync::Arc;

use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::ir::{ExternalName, Function, GlobalValueData, StackSlot};
use cranelift_codegen::isa::{CallConv, TargetIsa};
use cranelift_codegen::{Context, FxHashMap};
use cranelift_sjlj_runtime::abi::backtrace::WalkedCall;
use cranelift_sjlj_runtime::abi::symbol;
use cranelift_sjlj_runtime::jit::Reservation;

use super::protected_calls::ProtectedCalls;
use super::shared_code::SharedCode;
use crate::abi::names::{self, local};
use crate::compiled::{Import, ImportKind, Part, PartKind, Relocation, RelocationTarget};
use crate::cranelift::code::{Referent, alignment, referent};
use crate::cranelift::{Returns, call_sites, stack_limit};
use crate::error::Fault;
use crate::inspect::{call_signature, insts};
use crate::target::{self, Patches, Stub};
use crate::unwind::{self, Landing, Passage};

/// Bytes, and the offsets in them where a symbol's address belongs.
pub(crate) type EncodedTables<'a> = (Vec<u8>, Vec<(u32, &'a str)>);

/// What goes into a program beside a function.
#[derive(Default)]
pub(crate) struct Companions<'a> {
    /// The entry point, if the function itself had to change its signature.
    pub(crate) wrapper: Option<Function>,
    pub(crate) thunks: Vec<Function>,
    pub(crate) tables: Option<EncodedTables<'a>>,
    pub(crate) handlers: Option<Handlers>,
}

/// What throws and other unwinders need to know of a function that has a context.
pub(crate) struct Handlers {
    pub(crate) context: StackSlot,
    pub(crate) passage: Option<Passage>,
    pub(crate) protected_calls: Option<ProtectedCalls>,
    /// Of the calls that those two list.
    pub(crate) returns: Returns,
}

#[derive(Clone, Copy)]
pub(crate) struct Assembler<'a> {
    /// For the companions.
    pub(crate) isa: &'a dyn TargetIsa,
    pub(crate) shared_code: &'a SharedCode,
    pub(crate) patches: Patches,
    pub(crate) wants_unwind_info: bool,
    pub(crate) has_backtraces: bool,
    pub(crate) walks: bool,
    pub(crate) reservation: &'a Arc<Reservation>,
}

/// The names that the parts have used so far.
#[derive(Default)]
struct Names {
    targets: FxHashMap<Vec<u8>, RelocationTarget>,
    imports: Vec<Import>,
    /// They become the last parts.
    stubs: Vec<Stub>,
    first_stub: usize,
}

impl Assembler<'_> {
    /// The parts, the index of the one that `ctx` has compiled, and the imports.
    pub(crate) fn assemble(
        self,
        ctx: &Context,
        Companions {
            wrapper,
            thunks,
            tables,
            handlers,
        }: Companions<'_>,
    ) -> Result<(Vec<Part>, usize, Vec<Import>), Fault> {
        let thunk_name = |thunk: &Function| thunk.name.to_string().split_off(1);
        let own_names = (wrapper.iter().map(|_| local::BODY.to_owned()))
            .chain(thunks.iter().map(thunk_name))
            .chain(tables.iter().map(|_| local::TABLES.to_owned()));
        let mut names = Names::default();
        for (name, index) in own_names.zip(1..) {
            names
                .targets
                .insert(name.into_bytes(), RelocationTarget::Part(index));
        }
        names.first_stub = 1 + names.targets.len();

        let mut parts = Vec::new();
        if let Some(wrapper) = wrapper {
            parts.push(self.companion(wrapper, PartKind::Code, &mut names)?);
        }
        let body = parts.len();
        parts.push(self.code(ctx, PartKind::Code, handlers, &mut names)?);
        for thunk in thunks {
            let kind = PartKind::SharedCode(thunk_name(&thunk));
            parts.push(self.companion(thunk, kind, &mut names)?);
        }
        if let Some(tables) = tables {
            parts.push(self.tables(tables, &mut names)?);
        }
        for stub in names.stubs {
            let arch = self
                .patches
                .arch
                .expect("only the jumping models call stubs");
            let mut part = Part::new(PartKind::SharedCode(stub.name().into()), arch.code(stub));
            part.unwinding =
                (self.wants_unwind_info).then(|| arch.unwinding(stub, self.isa.triple()));
            parts.push(part);
        }
        Ok((parts, body, names.imports))
    }

    fn companion(self, func: Function, kind: PartKind, names: &mut Names) -> Result<Part, Fault> {
        let is_shared = matches!(kind, PartKind::SharedCode(_));
        let once = SharedCode::default();
        let compiled = if is_shared { self.shared_code } else { &once };
        let mut part = compiled.with(func, self.isa, |ctx| self.code(ctx, kind, None, names))?;
        part.calls.are_hidden = true;
        Ok(part)
    }

    fn code(
        self,
        ctx: &Context,
        kind: PartKind,
        handlers: Option<Handlers>,
        names: &mut Names,
    ) -> Result<Part, Fault> {
        let compiled = ctx.compiled_code().expect("it has just been compiled");
        let mut part = Part::new(kind, compiled.code_buffer().to_vec());
        part.alignment = alignment(compiled).into();
        if self.has_backtraces || self.walks {
            part.calls.sites = call_sites(compiled);
            part.calls.are_hidden = !self.has_backtraces;
        }
        if self.walks {
            part.calls.walked = vec![WalkedCall::WITHOUT_HANDLERS; part.calls.sites.len()];
        }

        let frame_size = compiled
            .buffer
            .frame_layout()
            .map(|frame| frame.frame_to_fp_offset);
        let mut kinds = None;
        for relocation in compiled.buffer.relocs() {
            let target = match referent(&relocation.target) {
                Referent::Offset(offset) => RelocationTarget::Offset(offset),
                Referent::Name(name) => match name {
                    ExternalName::User(name) => {
                        RelocationTarget::User(ctx.func.params.user_named_funcs()[*name].clone())
                    }
                    ExternalName::LibCall(call) => RelocationTarget::LibCall(*call),
                    ExternalName::KnownSymbol(symbol) => RelocationTarget::KnownSymbol(*symbol),
                    ExternalName::TestCase(name) => {
                        let place = (relocation.offset as usize, relocation.kind, name.raw());
                        if self.patches.apply(&mut part.bytes, place, frame_size)? {
                            // That patch has also written over the use of `_tls_index`.
                            (part.relocations).pop_if(|_| relocation.kind == Reloc::X86SecRel);
                            continue;
                        }
                        self.resolve(name.raw(), names, || {
                            kinds.get_or_insert_with(|| named_symbols(&ctx.func))[name.raw()]
                                .clone()
                        })
                    }
                },
            };
            part.relocations.push(Relocation {
                offset: relocation.offset,
                kind: relocation.kind,
                target,
                addend: relocation.addend,
            });
        }
        let (mut landing, mut placed) = (None, None);
        if let Some(handlers) = handlers {
            let (passage, returns) = (handlers.passage.as_ref(), &handlers.returns);
            let entry = (self.patches.arch.zip(passage.and_then(|it| it.entrance)))
                .map(|(arch, entrance)| {
                    target::append_unwind_entry(
                        arch,
                        (compiled, returns),
                        entrance,
                        &mut part.bytes,
                    )
                })
                .transpose()?;
            landing = self.append_landing(ctx, &handlers, &mut part)?;
            placed = passage.and_then(|it| it.place(compiled, returns, entry));
        }
        if self.wants_unwind_info {
            // A jump through a personality context's buffer has no stack pointer to show to Windows.
            let is_landed_blindly = placed.is_some() && !self.patches.has_own_landings;
            let is_steady = || !is_landed_blindly && has_steady_stack(&ctx.func);
            let code = (compiled, &part.bytes[..]);
            part.unwinding = unwind::describe(self.isa, code, landing, placed, is_steady)?;
        }
        Ok(part)
    }

    /// Gives the code that `ctx` has compiled its own landing, if it needs one.
    pub(crate) fn append_landing(
        self,
        ctx: &Context,
        handlers: &Handlers,
        Part { bytes, calls, .. }: &mut Part,
    ) -> Result<Option<Landing>, Fault> {
        let arch = self.patches.arch.filter(|_| self.patches.has_own_landings);
        let (Some(arch), Some(compiled)) = (arch, ctx.compiled_code()) else {
            return Ok(None);
        };
        let Handlers {
            context, returns, ..
        } = handlers;
        let Some(protected) = &handlers.protected_calls else {
            return target::append_landing(arch, (&ctx.func, compiled), *context, bytes);
        };
        let handler = protected.handler(returns)?;
        let landing = target::append_walked_landing(arch, compiled, (*context, handler), bytes)?;
        protected.fill_in(&mut calls.walked, &calls.sites, returns, landing.entry());
        Ok(Some(landing))
    }

    fn tables(self, (bytes, symbols): EncodedTables<'_>, names: &mut Names) -> Result<Part, Fault> {
        let mut part = Part::new(PartKind::Tables, bytes);
        for (offset, symbol) in symbols {
            names::check_import(symbol, false)
                .map_err(|reason| Fault::new(format!("the type info {symbol}: {reason}")))?;
            part.relocations.push(Relocation {
                offset,
                kind: Reloc::Abs8,
                target: self.resolve(symbol.as_bytes(), names, || ImportKind::Data),
                addend: 0,
            });
        }
        Ok(part)
    }

    fn resolve(
        self,
        name: &[u8],
        names: &mut Names,
        kind: impl FnOnce() -> ImportKind,
    ) -> RelocationTarget {
        if let Some(known) = names.targets.get(name) {
            return known.clone();
        }
        let stub = Stub::ALL
            .into_iter()
            .find(|stub| stub.name().as_bytes() == name);
        let target = if let Some(stub) = stub {
            names.stubs.push(stub);
            RelocationTarget::Part(names.first_stub + names.stubs.len() - 1)
        } else {
            let text = symbol::linked_name(&String::from_utf8_lossy(name)).into();
            names
                .imports
                .push(Import::new(text, kind(), self.reservation));
            RelocationTarget::Import(names.imports.len() - 1)
        };
        names.targets.insert(name.to_vec(), target.clone());
        target
    }
}

/// A `tail` callee may return with another stack pointer, and a failed check of the limit traps before the frame is
/// made. A `try_call` that is left in a lowered function never calls such a callee.
fn has_steady_stack(func: &Function) -> bool {
    let plain = insts(func).filter(|&inst| func.dfg.insts[inst].exception_table().is_none());
    let mut callees = plain.filter_map(|call| call_signature(func, call));
    !stack_limit::is_set(func)
        && callees.all(|callee| func.dfg.signatures[callee].call_conv != CallConv::Tail)
}

/// What each `%name` in a function stands for.
fn named_symbols(func: &Function) -> FxHashMap<&[u8], ImportKind> {
    let data = func
        .global_values
        .values()
        .filter_map(|global| match global {
            GlobalValueData::Symbol {
                name, tls: true, ..
            } => Some((name, ImportKind::ThreadLocal)),
            GlobalValueData::Symbol { name, .. } => Some((name, ImportKind::Data)),
            _ => None,
        });
    // The CLIF reader fills gaps in the numbering with entries that have no signature.
    let functions = func.dfg.ext_funcs.values().filter_map(|callee| {
        Some((
            &callee.name,
            ImportKind::Function(func.dfg.signatures.get(callee.signature)?.clone()),
        ))
    });
    data.chain(functions)
        .filter_map(|(name, kind)| match name {
            ExternalName::TestCase(name) => Some((name.raw(), kind)),
            _ => None,
        })
        .collect()
}
