//! The JIT, linked to the runtime crate of this process.

use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{DataId, FuncId, FuncOrDataId, Module, ModuleResult};
use cranelift_sjlj_runtime::jit as runtime;

use super::SjljModule;
use crate::error::contain_panic;
use crate::{ChainLocation, Compiler, Config, Error, Model};

impl SjljModule<JITModule> {
    /// Use in place of `JITModule::new`. The [crate's overview](crate) has an example.
    ///
    /// A process can run the abort model or the other two, but not both: a jump over code that has
    /// lost its handlers would skip them silently.
    pub fn jit(mut builder: JITBuilder, mut config: Config) -> Result<Self, Error> {
        builder.symbol_lookup_fn(Box::new(runtime::symbol));
        let inner = contain_panic(|| JITModule::new(builder)).map_err(Error::Config)?;

        let mut compiler = Compiler::new(inner.isa(), config.clone())?;
        let can_resolve = compiler.target.arch.is_some_and(|arch| arch.has_jit_tls());
        let offset = runtime::thread_head_offset()
            .and_then(|offset| i32::try_from(offset).ok())
            .filter(|_| can_resolve);
        if compiler.target.inline_tls && offset.is_none() {
            config.chain = ChainLocation::ThreadLocalByCall;
            compiler = Compiler::new(inner.isa(), config)?;
        }
        compiler.target.thread_head_offset = offset;
        compiler.wants_unwind_info = false;
        if !runtime::select_model(compiler.config.model == Model::Abort) {
            return Err(Error::Config(
                "the abort model cannot share a process with code that has handlers".into(),
            ));
        }
        Ok(Self {
            is_jit: true,
            ..Self::wrap(inner, compiler)
        })
    }

    /// Links what has been defined and makes it executable. If a symbol is missing, the error names
    /// it, and this can be tried again once it is defined.
    pub fn finalize_definitions(&mut self) -> ModuleResult<()> {
        for &id in &self.referenced {
            let is_defined = match id {
                FuncOrDataId::Func(id) => self.defined.contains(id),
                FuncOrDataId::Data(id) => self.defined_data.contains(id),
            };
            if !is_defined {
                let (name, is_missing) = self.describe_symbol(id);
                // The JIT has no way to look a symbol up but one that panics.
                if is_missing || contain_panic(|| self.inner.get_address(&id.into())).is_err() {
                    return Err(Error::symbol(name, "it is used, but defined nowhere").into());
                }
            }
        }
        self.referenced.clear();
        contain_panic(|| self.inner.finalize_definitions())
            .map_err(|reason| Error::Config(format!("the JIT cannot link the code: {reason}")))?
    }

    /// The address of a function that has been finalised.
    ///
    /// # Panics
    ///
    /// If it has not been.
    pub fn get_finalized_function(&self, function: FuncId) -> *const u8 {
        self.inner.get_finalized_function(function)
    }

    /// The address and size of data that has been finalised.
    ///
    /// # Panics
    ///
    /// If it has not been.
    pub fn get_finalized_data(&self, data: DataId) -> (*const u8, usize) {
        self.inner.get_finalized_data(data)
    }

    /// Frees the module's code and data.
    ///
    /// # Safety
    ///
    /// None of its functions is running or suspended, and no address from it is used again.
    #[expect(unsafe_code, reason = "forwards an unsafe method")]
    pub unsafe fn free_memory(self) {
        // SAFETY: the inner method has the same contract.
        unsafe { self.inner.free_memory() }
    }
}
