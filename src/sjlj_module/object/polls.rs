//! Giving the tests of polls their final form, on the way into an x86-64 ELF object.

use std::borrow::Cow;

use cranelift_codegen::binemit::Reloc;
use cranelift_module::{FuncId, FuncOrDataId, Module, ModuleReloc};
use cranelift_sjlj_runtime::abi::symbol;

use super::format::{TlsAccess, TlsForm};
use crate::cranelift::descriptor::at;
use crate::cranelift::poll_descriptor::{self, Written};
use crate::cranelift::{poll_test, symbol_of};
use crate::error::Error;
use crate::sjlj_module::SjljModule;

impl<M: Module> SjljModule<M> {
    /// Rewrites each test in `bytes`, and takes its relocation out of `relocs`.
    pub(in crate::sjlj_module) fn write_poll_tests(
        &self,
        function: FuncId,
        bytes: &mut Cow<'_, [u8]>,
        relocs: &mut Cow<'_, [ModuleReloc]>,
    ) -> Result<Vec<TlsAccess>, Error> {
        let word =
            (self.get_name(symbol::THREAD_POLL_WORD)).filter(|_| self.compiler.plan.patches_polls);
        let Some(id @ FuncOrDataId::Data(word)) = word else {
            return Ok(Vec::new());
        };
        let is_test = |reloc: &mut ModuleReloc| {
            matches!(reloc.kind, Reloc::Abs8 | Reloc::X86GOTPCRel4)
                && symbol_of(&reloc.name) == Some(id)
        };
        let mut tests = Vec::new();
        for reloc in relocs.to_mut().extract_if(.., is_test) {
            let form = write_test(bytes.to_mut(), &reloc).ok_or_else(|| {
                let (name, _) = self.describe_symbol(FuncOrDataId::Func(function));
                Error::symbol(name, "it reaches the poll word by unexpected code")
            })?;
            tests.extend(form.map(|form| TlsAccess {
                function,
                variable: word,
                form,
            }));
        }
        Ok(tests)
    }
}

/// How the test now refers to the word, if it does. `None` if the code is not the expected one.
fn write_test(code: &mut [u8], reloc: &ModuleReloc) -> Option<Option<TlsForm>> {
    if reloc.kind == Reloc::Abs8 {
        let displacement = poll_test::through_got(code, reloc.offset as usize)?;
        return Some(displacement.map(|displacement| TlsForm::InitialExec { displacement }));
    }
    let start = reloc.offset.checked_sub(at::DESCRIPTOR)?;
    Some(match poll_descriptor::write(code, start)? {
        Written::Asking(start) => Some(TlsForm::Descriptor { start }),
        Written::Guarded(start) => Some(TlsForm::DescriptorAddress { start }),
        Written::AlwaysDue => None,
    })
}
