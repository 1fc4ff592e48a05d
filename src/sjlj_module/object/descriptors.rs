//! Giving thread-local accesses their descriptors, on the way into an object.

use std::borrow::Cow;

use cranelift_codegen::binemit::Reloc;
use cranelift_module::{FuncId, FuncOrDataId, Module, ModuleReloc};

use super::format::TlsAccess;
use crate::abi::thread_local::ThreadLocal;
use crate::cranelift::symbol_of;
use crate::error::Error;
use crate::sjlj_module::SjljModule;
use crate::target::descriptor::{self, at};

impl<M: Module> SjljModule<M> {
    /// Rewrites each access in `bytes`, and takes its relocations out of `relocs`.
    pub(in crate::sjlj_module) fn write_descriptors(
        &self,
        function: FuncId,
        bytes: &mut Cow<'_, [u8]>,
        relocs: &mut Cow<'_, [ModuleReloc]>,
    ) -> Result<Vec<TlsAccess>, Error> {
        // The emitted runtime may have them even if the module's own code does not.
        if !self.compiler.plan.target.has_tls_descriptors {
            return Ok(Vec::new());
        }
        let ours = |reloc: &ModuleReloc| match (reloc.kind, symbol_of(&reloc.name)?) {
            (Reloc::X86SecRel, FuncOrDataId::Data(id)) => {
                let name = self.declarations().get_data_decl(id).name.as_ref()?;
                ThreadLocal::named(name.as_bytes()).map(|_| id)
            }
            _ => None,
        };
        let (mut kept, mut accesses) = (Vec::<ModuleReloc>::new(), Vec::new());
        for reloc in relocs.iter() {
            let Some(variable) = ours(reloc) else {
                kept.push(reloc.clone());
                continue;
            };
            let start = reloc.offset.wrapping_sub(at::VARIABLE);
            kept.pop_if(|index| index.offset == start.wrapping_add(at::INDEX))
                .and_then(|_| descriptor::write(bytes.to_mut(), start))
                .ok_or_else(|| {
                    let (name, _) = self.describe_symbol(FuncOrDataId::Func(function));
                    Error::symbol(
                        name,
                        "it reaches the runtime's thread-local by unexpected code",
                    )
                })?;
            accesses.push(TlsAccess {
                function,
                variable,
                start,
            });
        }
        *relocs = Cow::Owned(kept);
        Ok(accesses)
    }
}
