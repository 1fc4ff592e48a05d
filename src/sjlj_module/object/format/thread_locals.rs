//! The x86-64 ELF relocations of TLS descriptors, which `cranelift-object` cannot be asked for.

use cranelift_module::{DataId, FuncId};
use cranelift_object::ObjectProduct;
use cranelift_object::object::write::Relocation;
use cranelift_object::object::{RelocationFlags, elf};

use crate::error::Error;
use crate::target::descriptor::at;

/// Patched code whose relocations are still to be written.
pub(crate) struct TlsAccess {
    pub(crate) function: FuncId,
    pub(crate) variable: DataId,
    /// Where in the function its sequence starts.
    pub(crate) start: u32,
}

impl TlsAccess {
    pub(crate) fn relocate(self, product: &mut ObjectProduct) -> Result<(), Error> {
        let relocations = [
            (at::DESCRIPTOR, elf::R_X86_64_GOTPC32_TLSDESC, -4),
            (at::CALL, elf::R_X86_64_TLSDESC_CALL, 0),
        ];
        let symbol = product.data_symbol(self.variable);
        let function = (product.object).symbol(product.function_symbol(self.function));
        let (section, start) = (function.section.id(), function.value);
        for (offset, r_type, addend) in relocations {
            let relocation = Relocation {
                offset: start + u64::from(self.start + offset),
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
