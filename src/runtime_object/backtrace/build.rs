//! Which functions there are.

use cranelift_codegen::ir::{InstBuilder, types::I32};
use cranelift_codegen::isa::TargetIsa;
use cranelift_sjlj_runtime::abi::symbol;
use target_lexicon::{Architecture, BinaryFormat};

use crate::config::{ChainLocation, Model};
use crate::cranelift::with_flags;
use crate::error::Error;
use crate::runtime_object::memory::address_of;
use crate::runtime_object::runtime::Runtime;

/// An object's table of calls, and the functions that its loader runs.
pub(crate) const TABLE: &str = "sjlj_own.call_table";
pub(crate) const ON_LOAD: &str = "sjlj_own.on_load";
pub(crate) const ON_UNLOAD: &str = "sjlj_own.on_unload";

impl Runtime {
    /// For functions that neither throw nor catch.
    fn plain(isa: &dyn TargetIsa) -> Result<Self, Error> {
        Self::new(isa, Model::Abort, ChainLocation::default())
    }

    pub(in crate::runtime_object) fn backtraces(
        &mut self,
        isa: &dyn TargetIsa,
    ) -> Result<(), Error> {
        // An unwinder is shown other frames' return addresses as if they were these functions'.
        let can_sign = matches!(isa.triple().architecture, Architecture::Aarch64(_));
        let unsigned = can_sign.then_some(("sign_return_address", "false"));
        let mut part = Self::plain(&*with_flags(isa, unsigned.as_slice())?)?;
        part.registry(isa.triple())?;
        part.walk(isa.triple())?;
        part.cross_hosts(isa.triple())?;
        self.variables.append(&mut part.variables);
        self.functions.append(&mut part.functions);
        Ok(())
    }

    /// What an object with a table needs beside it.
    pub(crate) fn registration(isa: &dyn TargetIsa, walks: bool) -> Result<Self, Error> {
        let mut part = Self::plain(isa)?;
        let has_destructors = isa.triple().binary_format == BinaryFormat::Elf;
        let entries = match walks {
            true => [
                symbol::REGISTER_WALKED_CALLS,
                symbol::UNREGISTER_WALKED_CALLS,
            ],
            false => [symbol::REGISTER_CALLS, symbol::UNREGISTER_CALLS],
        };
        for (name, entry) in [ON_LOAD, ON_UNLOAD].into_iter().zip(entries) {
            part.function(name, [], &[], |editor, []| {
                let table = editor.data_address(TABLE);
                editor.call_nothrow(entry, &[table], &[]);
                if name == ON_LOAD && !has_destructors {
                    // There it also runs when a library is unloaded.
                    let on_unload = address_of(editor, ON_UNLOAD, &[], &[]);
                    editor.call_nothrow("atexit", &[on_unload], &[I32]);
                }
                editor.ins().return_(&[]);
            })?;
        }
        Ok(part)
    }
}
