//! Companions that many functions share, each compiled once.

use std::collections::hash_map::Entry;
use std::sync::Mutex;

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::{Context, FxHashMap};
use cranelift_sjlj_runtime::jit::lock;

use super::back_end::compile;
use crate::error::Fault;

/// A poll's stub takes longer to compile than a small function does, and every function has one.
#[derive(Default)]
pub(crate) struct SharedCode {
    compiled: Mutex<FxHashMap<String, Context>>,
}

impl SharedCode {
    /// Shows `read` the compiled form of `func`, or of an earlier function of that name.
    pub(super) fn with<T>(
        &self,
        func: Function,
        isa: &dyn TargetIsa,
        read: impl FnOnce(&Context) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let mut compiled = lock(&self.compiled);
        read(match compiled.entry(func.name.to_string()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let mut ctx = Context::for_function(func);
                compile(&mut ctx, isa, &mut ControlPlane::default())?;
                place.insert(ctx)
            }
        })
    }
}
