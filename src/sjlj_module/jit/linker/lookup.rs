//! Both ends of the JIT's symbol lookup: answering for aliases, and asking without a panic.
//!
//! The JIT tries its builder's table, then our function, then the user's functions and the process.
//! It remembers every answer.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cranelift_codegen::ir::LibCall;
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{
    DataId, FuncOrDataId, Linkage, Module, ModuleRelocTarget, ModuleResult, default_libcall_names,
};
use cranelift_sjlj_runtime::jit::Code;

use crate::error::contain_panic;

/// Starts the name of an alias. No symbol of a process can contain it.
const ALIAS: char = '\0';
/// The address that we give a libcall which we know to be missing, in place of the JIT's panic.
const MISSING: usize = usize::MAX;

#[derive(Default)]
struct Answers {
    aliases: Vec<usize>,
    missing_libcall: Option<String>,
    was_asked: bool,
}

#[derive(Clone, Default)]
pub(super) struct Lookup(Arc<Mutex<Answers>>);

impl Lookup {
    /// Also makes the runtime's symbols known, as `code` needs them.
    pub(super) fn install(builder: &mut JITBuilder, code: Code) -> Self {
        let lookup = Self::default();
        let shared = lookup.clone();
        builder.symbol_lookup_fn(Box::new(move |name| {
            let mut answers = shared.answers();
            answers.was_asked = true;
            let address = match name.strip_prefix(ALIAS) {
                Some(number) => *answers.aliases.get(number.parse::<usize>().ok()?)?,
                None if answers.missing_libcall.as_deref() == Some(name) => MISSING,
                None => return code.symbol(name),
            };
            Some(std::ptr::with_exposed_provenance(address))
        }));
        lookup
    }

    fn answers(&self) -> MutexGuard<'_, Answers> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether a definition may have this name in the JIT.
    pub(super) fn is_free(jit: &impl Module, name: &str) -> bool {
        !name.contains(ALIAS) && jit.get_name(name).is_none()
    }

    /// The number of the first, and their ids.
    pub(super) fn declare_aliases(
        &self,
        jit: &mut impl Module,
        count: usize,
    ) -> ModuleResult<(usize, Vec<DataId>)> {
        let aliases = &mut self.answers().aliases;
        let first = aliases.len();
        aliases.resize(first + count, 0);
        let declare =
            |number| jit.declare_data(&format!("{ALIAS}{number}"), Linkage::Import, false, false);
        Ok((
            first,
            (first..first + count)
                .map(declare)
                .collect::<ModuleResult<_>>()?,
        ))
    }

    pub(super) fn set_aliases(&self, first: usize, addresses: &[usize]) {
        self.answers().aliases[first..][..addresses.len()].copy_from_slice(addresses);
    }

    /// The address of a symbol outside the module. A missing one that is `Preemptible` is null.
    pub(super) fn import(&self, jit: &mut JITModule, name: &str) -> Option<usize> {
        let weak = match jit.get_name(name) {
            _ if name.contains(ALIAS) => return None,
            Some(id @ FuncOrDataId::Data(_)) => id,
            // That is one of the module's own functions.
            Some(FuncOrDataId::Func(_)) => return None,
            None => FuncOrDataId::Data(
                jit.declare_data(name, Linkage::Preemptible, false, false)
                    .ok()?,
            ),
        };
        let address = || jit.get_address(&weak.into()).expose_provenance();
        match address() {
            MISSING => None,
            // Null may be the answer, which the JIT then remembers rather than ask again.
            0 => {
                self.answers().was_asked = false;
                let again = address();
                (!self.answers().was_asked).then_some(again)
            }
            found => Some(found),
        }
    }

    /// The address of a libcall, or why it has none, which is final.
    ///
    /// Only the JIT knows the name, and only one that is Cranelift's default can be tried first.
    pub(super) fn libcall(&self, jit: &mut JITModule, call: LibCall) -> Result<usize, String> {
        let usual = default_libcall_names()(call);
        let is_own = matches!(jit.get_name(&usual), Some(FuncOrDataId::Func(_)));
        let is_missing = !is_own && self.import(jit, &usual).is_none();
        self.answers().missing_libcall = is_missing.then(|| usual.clone());
        let address = contain_panic(|| jit.get_address(&ModuleRelocTarget::LibCall(call)));
        self.answers().missing_libcall = None;
        match address.map(<*const u8>::expose_provenance) {
            Ok(MISSING) => Err(usual),
            Ok(address) => Ok(address),
            Err(_) => Err(call.to_string()),
        }
    }
}
