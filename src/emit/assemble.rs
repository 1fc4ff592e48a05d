//! Gathers a compiled function and its helpers into parts, and resolves the names among them.

use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{ExternalName, Function, GlobalValueData};
use cranelift_codegen::{CodegenError, Context, FinalizedRelocTarget, FxHashMap};

use crate::error::{Fault, in_cranelift};
use crate::ir::{Additions, local};
use crate::machine::Stub;
use crate::{Compiler, Import, ImportKind, Part, PartKind, Relocation, RelocationTarget};

/// The parts, the index of the one in `ctx`, and the imports.
pub(crate) fn assemble(
    compiler: &Compiler,
    ctx: &Context,
    additions: Additions,
) -> Result<(Vec<Part>, usize, Vec<Import>), Fault> {
    let Additions {
        wrapper,
        thunks,
        tables,
        ..
    } = additions;
    let mut assembler = Assembler {
        compiler,
        names: FxHashMap::default(),
        imports: Vec::new(),
        stubs: Vec::new(),
        first_stub: 0,
    };

    let body = usize::from(wrapper.is_some());
    let thunk_name = |thunk: &Function| thunk.name.to_string().split_off(1);
    let own_names = wrapper
        .iter()
        .map(|_| local::BODY.to_owned())
        .chain(thunks.iter().map(thunk_name))
        .chain(tables.iter().map(|_| local::TABLES.to_owned()));
    assembler.names.extend(
        own_names
            .zip(1..)
            .map(|(name, index)| (name.into_bytes(), RelocationTarget::Part(index))),
    );
    assembler.first_stub = 1 + assembler.names.len();

    let mut parts = Vec::new();
    if let Some(wrapper) = wrapper {
        parts.push(assembler.helper(wrapper, PartKind::Code)?);
    }
    parts.push(assembler.code(ctx, PartKind::Code)?);
    for thunk in thunks {
        let kind = PartKind::SharedCode(thunk_name(&thunk));
        parts.push(assembler.helper(thunk, kind)?);
    }
    if let Some(tables) = tables {
        let (bytes, symbols) = tables.encode();
        let mut part = Part::new(PartKind::Tables, bytes);
        for (offset, symbol) in symbols {
            crate::names::check_import(symbol, false)
                .map_err(|reason| Fault::new(format!("the type info {symbol}: {reason}")))?;
            let target = assembler.resolve(symbol.as_bytes(), || ImportKind::Data);
            part.relocations.push(Relocation {
                offset,
                kind: Reloc::Abs8,
                target,
                addend: 0,
            });
        }
        parts.push(part);
    }
    let arch = compiler.target.arch;
    parts.extend(
        assembler
            .stubs
            .iter()
            .zip(arch.into_iter().cycle())
            .map(|(&stub, arch)| {
                Part::new(PartKind::SharedCode(stub.name().into()), arch.code(stub))
            }),
    );
    Ok((parts, body, assembler.imports))
}

struct Assembler<'a> {
    compiler: &'a Compiler,
    names: FxHashMap<Vec<u8>, RelocationTarget>,
    imports: Vec<Import>,
    /// Those referred to so far. They become the last parts.
    stubs: Vec<Stub>,
    first_stub: usize,
}

impl Assembler<'_> {
    fn helper(&mut self, func: Function, kind: PartKind) -> Result<Part, Fault> {
        let mut ctx = Context::for_function(func);
        in_cranelift(|| {
            let compiled = ctx.compile(&*self.compiler.target.isa, &mut ControlPlane::default());
            compiled.map(drop).map_err(|error| error.inner)
        })?;
        self.code(&ctx, kind)
    }

    fn code(&mut self, ctx: &Context, kind: PartKind) -> Result<Part, Fault> {
        let compiled = ctx.compiled_code().expect("it has just been compiled");
        let mut part = Part::new(kind, compiled.code_buffer().to_vec());
        part.alignment = compiled.buffer.alignment.into();
        if self.compiler.wants_unwind_info {
            part.unwind_info = match compiled.create_unwind_info(&*self.compiler.target.isa) {
                // Windows cannot describe a prologue of over 255 bytes, such as `preserve_all` has.
                // The code is sound, and only a stack walk needs the description.
                Err(CodegenError::CodeTooLarge) => None,
                info => info?,
            };
        }

        let mut kinds = None;
        for relocation in compiled.buffer.relocs() {
            let mut patch = |name| {
                let (target, at) = (&self.compiler.target, relocation.offset as usize);
                target.arch.is_some_and(|arch| {
                    arch.patch(
                        &mut part.bytes,
                        at,
                        relocation.kind,
                        name,
                        target.thread_head_offset,
                    )
                })
            };
            let target = match &relocation.target {
                FinalizedRelocTarget::Func(offset) => RelocationTarget::Offset(*offset),
                FinalizedRelocTarget::ExternalName(name) => match name {
                    ExternalName::User(name) => {
                        RelocationTarget::User(ctx.func.params.user_named_funcs()[*name].clone())
                    }
                    ExternalName::LibCall(call) => RelocationTarget::LibCall(*call),
                    ExternalName::KnownSymbol(symbol) => RelocationTarget::KnownSymbol(*symbol),
                    ExternalName::TestCase(name) if patch(name.raw()) => continue,
                    ExternalName::TestCase(name) => self.resolve(name.raw(), || {
                        kinds.get_or_insert_with(|| named_symbols(&ctx.func))[name.raw()].clone()
                    }),
                },
            };
            part.relocations.push(Relocation {
                offset: relocation.offset,
                kind: relocation.kind,
                target,
                addend: relocation.addend,
            });
        }
        Ok(part)
    }

    fn resolve(&mut self, name: &[u8], kind: impl FnOnce() -> ImportKind) -> RelocationTarget {
        if let Some(known) = self.names.get(name) {
            return known.clone();
        }
        let target = if let Some(stub) = Stub::ALL
            .into_iter()
            .find(|stub| stub.name().as_bytes() == name)
        {
            self.stubs.push(stub);
            RelocationTarget::Part(self.first_stub + self.stubs.len() - 1)
        } else {
            self.imports.push(Import::new(
                String::from_utf8_lossy(name).into(),
                kind(),
                &self.compiler.tenant,
            ));
            RelocationTarget::Import(self.imports.len() - 1)
        };
        self.names.insert(name.to_vec(), target.clone());
        target
    }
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
