//! The x86-64 ELF relocations of thread-locals that `cranelift-object` cannot be asked for.

use cranelift_module::{DataId, FuncId};
use cranelift_object::ObjectProduct;
use cranelift_object::object::write::Relocation;
use cranelift_object::object::{RelocationFlags, elf};

use crate::cranelift::descriptor::at;
use crate::error::Error;

/// Patched code whose relocations are still to be written.
pub(crate) struct TlsAccess {
    pub(crate) function: FuncId,
    pub(crate) variable: DataId,
    pub(crate) form: TlsForm,
}

/// Each has an offset into the function.
pub(crate) enum TlsForm {
    Descriptor {
        start: u32,
    },
    /// The first instruction of that, without the call.
    DescriptorAddress {
        start: u32,
    },
    /// A load of the variable's distance from the thread pointer.
    InitialExec {
        displacement: u32,
    },
}

impl TlsAccess {
    pub(crate) fn relocate(self, product: &mut ObjectProduct) -> Result<(), Error> {
        let relocations: &[_] = match self.form {
            TlsForm::Descriptor { start } => &[
                (start + at::DESCRIPTOR, elf::R_X86_64_GOTPC32_TLSDESC, -4),
                (start + at::CALL, elf::R_X86_64_TLSDESC_CALL, 0),
            ],
            TlsForm::DescriptorAddress { start } => {
                &[(start + at::DESCRIPTOR, elf::R_X86_64_GOTPC32_TLSDESC, -4)]
            }
            TlsForm::InitialExec { displacement } => &[(displacement, elf::R_X86_64_GOTTPOFF, -4)],
        };
        let symbol = product.data_symbol(self.variable);
        let function = (product.object).symbol(product.function_symbol(self.function));
        let (section, start) = (function.section.id(), function.value);
        for &(offset, r_type, addend) in relocations {
            let relocation = Relocation {
                offset: start + u64::from(offset),
                symbol,
                addend,
                flags: RelocationFlags::Elf { r_type },
            };
            (product.object)
                .add_relocation(section.expect("it has been defined"), relocation)
                .map_err(|error| Error::Object(error.to_string()))?;
        }
        Ok(())
    }
}
