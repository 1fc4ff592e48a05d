//! The JIT, linked to the runtime crate of this process.

pub(super) mod linker;
mod unwind_tables;

use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{DataId, FuncId, FuncOrDataId, Module, ModuleRelocTarget, ModuleResult};
use cranelift_sjlj_runtime::jit::{Code, has_hardware_shadow_stack};

use super::SjljModule;
use super::inner::Inner;
use crate::compiler::Compiler;
use crate::config::Config;
use crate::error::Error;
use crate::model;
use crate::plan::Placement;
use linker::Linker;

impl SjljModule<JITModule> {
    /// Use in place of `JITModule::new`. The [crate's overview](crate) has an example.
    ///
    /// A process cannot hold abort-model code and code of the other models at once: a jump over code
    /// that has lost its handlers would skip them silently. So this refuses the second kind, and
    /// from the time that abort-model code is finalised until it is freed, every throw aborts.
    /// Nor can it hold the walk model's code beside code that has neither unwind tables nor backtraces.
    ///
    /// It also refuses the models that jump if this thread has a hardware shadow stack.
    pub fn jit(builder: JITBuilder, config: Config) -> Result<Self, Error> {
        let linker = Linker::new(builder, model::select(config.model).rules().code(&config))?;
        let compiler = Compiler::placing(linker.isa(), config, Placement::Jit)?;
        if compiler.reservation.code() != Code::Aborting && has_hardware_shadow_stack() {
            return Err(Error::Config(
                "this process has a hardware shadow stack (Intel CET or Arm GCS), which a throw does \
                 not unwind; turn it off (on Windows, link with /CETCOMPAT:NO) or use the abort model"
                    .into(),
            ));
        }
        (compiler.reservation.reserve()).map_err(|reason| Error::Config(reason.into()))?;
        Ok(Self::wrap(Inner::Jit(Box::new(linker)), compiler))
    }

    /// Links what has been defined and makes it executable. The system's unwinder learns of it too,
    /// unless the ISA's `unwind_info` flag is off.
    ///
    /// A definition that needs a missing symbol, itself or through others, stays behind and does not
    /// hold up the rest. The error names the symbol, and a later call links the definition once
    /// the symbol exists. So does one with a plain call inside a try, until its callee is known not to throw.
    ///
    /// The process or a lookup function may gain a symbol at any time. Each call asks again for those that its new
    /// definitions need, and for the 16 that were missed last. A call with no new definition asks for all.
    ///
    /// The result is about what has changed since the last call: new definitions, and old ones that
    /// now lack something else. So a REPL's bad line fails once, and then only the lines that need
    /// it do. If nothing has changed, the result is the same again.
    pub fn finalize_definitions(&mut self) -> ModuleResult<()> {
        let refused = self.settle_doubts();
        let Inner::Jit(linker) = &mut self.inner else {
            unreachable!("`jit` made this module")
        };
        let result = linker.link(refused, &self.promised);
        let (linked, isa) = (linker.take_newly_linked(), linker.isa());
        unwind_tables::register(&linked, isa, &mut self.unwinding, &mut self.unwind_tables);
        self.recorded.register(&linked, linker.declarations());
        if linker.has_linked_anything() {
            let has_place = self.compiler.reservation.load();
            debug_assert!(has_place, "`jit` reserved one");
        }
        result
    }

    /// The address of a function that has been finalised.
    ///
    /// # Panics
    ///
    /// If it has not been, or could not be.
    #[track_caller]
    pub fn get_finalized_function(&self, function: FuncId) -> *const u8 {
        match self.linker().finalized(FuncOrDataId::Func(function)) {
            (jit, FuncOrDataId::Func(own)) => jit.get_finalized_function(own),
            _ => unreachable!("a function is placed as one"),
        }
    }

    /// The address and size of data that has been finalised.
    ///
    /// # Panics
    ///
    /// If it has not been, or could not be.
    #[track_caller]
    pub fn get_finalized_data(&self, data: DataId) -> (*const u8, usize) {
        match self.linker().finalized(FuncOrDataId::Data(data)) {
            (jit, FuncOrDataId::Data(own)) => jit.get_finalized_data(own),
            _ => unreachable!("data is placed as such"),
        }
    }

    /// The address that a relocation of this target would get: that of a definition, or of an import
    /// or libcall as the builder's symbols, the runtime and the process supply it. A `Preemptible`
    /// symbol that is nowhere is null.
    ///
    /// A definition has its address before it is finalised, and keeps it unless
    /// [`finalize_definitions`](Self::finalize_definitions) has to leave it behind.
    ///
    /// # Panics
    ///
    /// If the target is defined nowhere, or was left behind.
    #[track_caller]
    pub fn get_address(&self, target: &ModuleRelocTarget) -> *const u8 {
        match self.linker().address(target) {
            Ok(address) => std::ptr::with_exposed_provenance(address),
            Err(error) => panic!("{error}"),
        }
    }

    /// Frees the module's code and data.
    ///
    /// # Safety
    ///
    /// None of its functions is running or suspended, and no address from it is used again.
    #[expect(unsafe_code, reason = "forwards an unsafe method")]
    pub unsafe fn free_memory(self) {
        self.unwind_tables.remove();
        self.recorded.unregister();
        if let Inner::Jit(linker) = self.inner {
            // SAFETY: the inner method has the same contract.
            unsafe { linker.into_jit().free_memory() }
        }
        self.compiler.reservation.release();
    }

    fn linker(&self) -> &Linker<JITModule> {
        let Inner::Jit(linker) = &self.inner else {
            unreachable!("`jit` made this module")
        };
        linker
    }
}
