//! Putting compiled parts into the inner module.

use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::{Context, FxHashMap, control::ControlPlane};
use cranelift_module::{
    DataDescription, DataId, FuncId, FuncOrDataId, Linkage, Module, ModuleReloc, ModuleRelocTarget,
    ModuleResult,
};

use super::{SjljModule, user_name};
use crate::abi::names::local::{BODY, TABLES};
use crate::assemble::Companions;
use crate::compiled::{Compiled, Import, ImportKind, Part, PartKind, RelocationTarget};
use crate::cranelift::{relocation_is_lacking, symbol_of};
use crate::error::{Error, contain_panic};
use crate::{ir, prepare};

impl<M: Module> SjljModule<M> {
    pub(super) fn install(&mut self, function: FuncId, compiled: Compiled) -> ModuleResult<()> {
        self.install_parts(function, compiled.parts, compiled.body, &compiled.imports)
    }

    fn install_parts(
        &mut self,
        function: FuncId,
        parts: Vec<Part>,
        body: usize,
        imports: &[Import],
    ) -> ModuleResult<()> {
        // 1. Everything that can fail because of the input, before anything is defined.
        for relocation in parts.iter().flat_map(|part| &part.relocations) {
            if let RelocationTarget::User(name) = &relocation.target {
                let target = ModuleRelocTarget::user(name.namespace, name.index);
                self.declared_targets([&target].into_iter(), FuncOrDataId::Func(function))?;
            }
        }
        let mut imported = FxHashMap::default();
        for relocation in parts.iter().flat_map(|part| &part.relocations) {
            if let RelocationTarget::Import(index) = relocation.target {
                imported.insert(index, self.import(&imports[index])?);
            }
        }

        // 2. Name the parts.
        let mut ids = vec![FuncOrDataId::Func(function)];
        for part in &parts[1..] {
            let (owner, _) = self.describe_symbol(ids[0]);
            ids.push(match &part.kind {
                PartKind::Code => {
                    FuncOrDataId::Func(self.declare_helper(&format!("{owner}.{BODY}"))?)
                }
                PartKind::SharedCode(name) => FuncOrDataId::Func(self.declare_helper(name)?),
                PartKind::Tables => {
                    let name = format!("{owner}.{TABLES}");
                    FuncOrDataId::Data(self.inner.get_mut().declare_data(
                        &name,
                        Linkage::Local,
                        false,
                        false,
                    )?)
                }
            });
        }

        // 3. Define them.
        #[cfg(feature = "jit")]
        let parts = self.with_unwind_codes(parts);
        for (part, &id) in parts.into_iter().zip(&ids) {
            let target_of = |target: &RelocationTarget| match (target, id) {
                (RelocationTarget::User(name), _) => {
                    ModuleRelocTarget::user(name.namespace, name.index)
                }
                (RelocationTarget::LibCall(call), _) => ModuleRelocTarget::LibCall(*call),
                (RelocationTarget::KnownSymbol(symbol), _) => {
                    ModuleRelocTarget::KnownSymbol(*symbol)
                }
                (RelocationTarget::Import(index), _) => imported[index].into(),
                (RelocationTarget::Part(index), _) => ids[*index].into(),
                (RelocationTarget::Offset(offset), FuncOrDataId::Func(own)) => {
                    ModuleRelocTarget::FunctionOffset(own, *offset)
                }
                (RelocationTarget::Offset(_), FuncOrDataId::Data(_)) => {
                    unreachable!("tables refer only to type info")
                }
            };
            let relocs = part.relocations.iter().map(|reloc| ModuleReloc {
                offset: reloc.offset,
                kind: reloc.kind,
                name: target_of(&reloc.target),
                addend: reloc.addend,
            });
            match id {
                FuncOrDataId::Func(id) if self.defined.contains(id) => {}
                FuncOrDataId::Func(id) => {
                    self.define_bytes(
                        id,
                        part.alignment,
                        &part.bytes,
                        &relocs.collect::<Vec<_>>(),
                    )?;
                    self.unwinding.extend(part.unwinding.map(|info| (id, info)));
                    self.recorded.add(id, function, part.calls);
                }
                FuncOrDataId::Data(id) => {
                    let data = constant_data(
                        part.bytes.clone(),
                        relocs.map(|reloc| (reloc.offset, reloc.name)),
                    );
                    self.define_contents(id, &data)?;
                }
            }
        }
        if let (1.., FuncOrDataId::Func(id)) = (body, ids[body]) {
            self.bodies.insert(function, id);
        }
        Ok(())
    }

    /// Only relocations refer to it, so its signature does not matter.
    fn declare_helper(&mut self, name: &str) -> ModuleResult<FuncId> {
        let signature = self.make_signature();
        self.inner
            .get_mut()
            .declare_function(name, Linkage::Local, &signature)
    }

    /// A relocation needs only an address, so any declaration of the name will do.
    fn import(&mut self, import: &Import) -> ModuleResult<FuncOrDataId> {
        if let Some(declared) = self.get_name(&import.name) {
            return Ok(declared);
        }
        Ok(match &import.kind {
            ImportKind::Function(signature) => FuncOrDataId::Func(self.declare_function(
                &import.name,
                Linkage::Import,
                signature,
            )?),
            kind => FuncOrDataId::Data(self.declare_data(
                &import.name,
                Linkage::Import,
                false,
                *kind == ImportKind::ThreadLocal,
            )?),
        })
    }

    pub(super) fn define_bytes(
        &mut self,
        function: FuncId,
        alignment: u64,
        bytes: &[u8],
        relocs: &[ModuleReloc],
    ) -> ModuleResult<()> {
        let targets = self.declared_targets(
            relocs.iter().map(|reloc| &reloc.name),
            FuncOrDataId::Func(function),
        )?;
        #[cfg(feature = "object")]
        let (bytes, relocs) = (&mut bytes.into(), &mut relocs.into());
        #[cfg(feature = "object")]
        let accesses = self.write_descriptors(function, bytes, relocs)?;
        // `cranelift-object` panics on a relocation that the file format lacks.
        contain_panic(|| {
            self.inner
                .get_mut()
                .define_function_bytes(function, alignment, bytes, relocs)
        })
        .map_err(|panic| {
            let (name, _) = self.describe_symbol(FuncOrDataId::Func(function));
            Error::symbol(name, relocation_is_lacking(self.isa(), &panic))
        })??;
        #[cfg(feature = "object")]
        self.tls_accesses.extend(accesses);
        self.defined.insert(function);
        self.referenced.extend(targets);
        Ok(())
    }

    pub(super) fn define_contents(
        &mut self,
        id: DataId,
        data: &DataDescription,
    ) -> ModuleResult<()> {
        let relocs: Vec<ModuleReloc> = data.all_relocs(Reloc::Abs8).collect();
        let targets = self.declared_targets(
            relocs.iter().map(|reloc| &reloc.name),
            FuncOrDataId::Data(id),
        )?;
        self.inner.get_mut().define_data(id, data)?;
        self.defined_data.insert(id);
        self.referenced.extend(targets);
        Ok(())
    }

    /// The functions and data among `targets`. The inner module would panic later on an unknown one.
    fn declared_targets<'a>(
        &self,
        targets: impl Iterator<Item = &'a ModuleRelocTarget>,
        user: FuncOrDataId,
    ) -> Result<Vec<FuncOrDataId>, Error> {
        let declarations = self.declarations();
        let (functions, data) = (
            declarations.get_functions().size_hint().0,
            declarations.get_data_objects().size_hint().0,
        );
        let is_declared = |id: &FuncOrDataId| match *id {
            FuncOrDataId::Func(id) => (id.as_u32() as usize) < functions,
            FuncOrDataId::Data(id) => (id.as_u32() as usize) < data,
        };
        let declared = |target: &ModuleRelocTarget| {
            let id = match *target {
                ModuleRelocTarget::User { .. } => symbol_of(target),
                ModuleRelocTarget::FunctionOffset(id, _) if FuncOrDataId::Func(id) != user => {
                    Some(FuncOrDataId::Func(id))
                }
                _ => return None,
            };
            Some(id.filter(is_declared).ok_or_else(|| {
                let reason = format!("it refers to {target}, which is not declared");
                Error::symbol(self.describe_symbol(user).0, reason)
            }))
        };
        targets.filter_map(declared).collect()
    }

    /// Where data or raw code refers to a throw, points it at code in the declared convention.
    pub(super) fn replace_intrinsic(&mut self, target: &mut ModuleRelocTarget) -> ModuleResult<()> {
        let Some(FuncOrDataId::Func(id)) = symbol_of(target) else {
            return Ok(());
        };
        let Some(&intrinsic) = self.compiler.facts.intrinsics.get(&user_name(id)) else {
            return Ok(());
        };
        let declared = &self.declarations().get_function_decl(id).signature;
        let refuse = |reason| Error::symbol(intrinsic.name(), reason);
        prepare::intrinsic_address(intrinsic, declared, &self.compiler.plan).map_err(refuse)?;
        if let Some(origin) = intrinsic.origin()
            && ir::needs_thunk(declared, &self.compiler.plan)
        {
            let (name, func) = ir::thunk(declared, origin, self.compiler.env());
            let mut ctx = Context::for_function(func);
            ctx.compile(
                &*self.compiler.plan.isas.companions,
                &mut ControlPlane::default(),
            )?;
            let (mut parts, body, imports) = self
                .compiler
                .assembler()
                .assemble(&ctx, Companions::default())
                .map_err(|fault| refuse(fault.reason))?;
            parts[body].calls.are_hidden = true;
            let thunk = self.declare_helper(&name)?;
            self.install_parts(thunk, parts, body, &imports)?;
            *target = thunk.into();
        }
        Ok(())
    }
}

/// Word-aligned data, with the addresses of other data at some offsets.
pub(super) fn constant_data(
    bytes: Vec<u8>,
    addresses: impl IntoIterator<Item = (u32, ModuleRelocTarget)>,
) -> DataDescription {
    let mut data = DataDescription::new();
    data.define(bytes.into());
    data.set_align(8);
    for (offset, target) in addresses {
        let target = data.import_global_value(target);
        data.write_data_addr(offset, target, 0);
    }
    data
}
