//! Telling the runtime of a module's calls.

use std::collections::BTreeMap;

use cranelift_module::FuncId;

use crate::compiled::Calls;

#[derive(Default)]
pub(super) struct Recorded {
    /// The parts whose calls are in no table yet.
    waiting: BTreeMap<FuncId, Caller>,
    /// A module that is dropped leaves its code in place, and so its tables.
    #[cfg(feature = "jit")]
    registered: Vec<std::mem::ManuallyDrop<crate::call_table::CallTable>>,
}

#[cfg_attr(
    not(any(feature = "jit", feature = "object")),
    expect(dead_code, reason = "no module can be made")
)]
struct Caller {
    /// The function whose name it goes by.
    owner: FuncId,
    calls: Calls,
}

impl Recorded {
    pub(super) fn add(&mut self, part: FuncId, owner: FuncId, calls: Calls) {
        if !calls.sites.is_empty() {
            self.waiting.insert(part, Caller { owner, calls });
        }
    }
}

#[cfg(feature = "jit")]
mod jit {
    use std::mem::ManuallyDrop;
    use std::ops::Range;

    use cranelift_module::{FuncOrDataId, ModuleDeclarations};

    use super::{Caller, Recorded};
    use crate::call_table::Rows;

    impl Recorded {
        /// Registers the parts that have just been linked.
        #[expect(unsafe_code, reason = "a walk trusts the addresses")]
        pub(in crate::sjlj_module) fn register(
            &mut self,
            linked: &[(FuncOrDataId, Range<usize>)],
            declarations: &ModuleDeclarations,
        ) {
            let (mut rows, before) = (Rows::default(), self.waiting.len());
            for (id, code) in linked {
                if let FuncOrDataId::Func(part) = id
                    && let Some(Caller { owner, calls }) = self.waiting.remove(part)
                {
                    let name = declarations.get_function_decl(owner).linkage_name(owner);
                    rows.add(&name, &calls, code.start as u64);
                }
            }
            if self.waiting.len() < before {
                // SAFETY: linked code stays where it is until `free_memory`, which unregisters first.
                let table = unsafe { rows.register() };
                self.registered.push(ManuallyDrop::new(table));
            }
        }

        pub(in crate::sjlj_module) fn unregister(self) {
            for table in self.registered {
                drop(ManuallyDrop::into_inner(table));
            }
        }
    }
}

#[cfg(feature = "object")]
mod object {
    use cranelift_module::{DataId, FuncId, FuncOrDataId, Linkage, Module, ModuleResult};
    use cranelift_object::{ObjectModule, ObjectProduct};

    use crate::call_table::Rows;
    use crate::error::Error;
    use crate::runtime_object::{ON_LOAD, ON_UNLOAD, Runtime, TABLE};
    use crate::sjlj_module::SjljModule;
    use crate::sjlj_module::install::constant_data;
    use crate::sjlj_module::object::format;

    /// A table that still lacks what `cranelift-object` cannot write.
    pub(in crate::sjlj_module) struct Unfinished {
        table: DataId,
        /// Where in it each function's address belongs.
        starts: Vec<(usize, FuncId)>,
        on_load: FuncId,
        on_unload: FuncId,
    }

    impl SjljModule<ObjectModule> {
        /// Defines the table and the functions that register it, if there are any calls.
        pub(in crate::sjlj_module) fn define_call_table(
            &mut self,
        ) -> ModuleResult<Option<Unfinished>> {
            let (mut rows, mut starts) = (Rows::default(), Vec::new());
            for (part, caller) in std::mem::take(&mut self.recorded.waiting) {
                let (name, _) = self.describe_symbol(FuncOrDataId::Func(caller.owner));
                let place = rows.add(&name, &caller.calls, 0);
                starts.extend(place.map(|place| (place, part)));
            }
            if starts.is_empty() {
                return Ok(None);
            }
            let inner = self.inner.get_mut();
            let table = inner.declare_data(TABLE, Linkage::Local, true, false)?;
            self.define_contents(table, &constant_data(rows.encode(), []))?;
            let reason = "the table of calls needs the C library's; rename yours";
            self.define_runtime(
                Runtime::registration(self.isa(), self.compiler.plan.walks())?,
                reason,
            )?;
            let [on_load, on_unload] = [ON_LOAD, ON_UNLOAD].map(|name| match self.get_name(name) {
                Some(FuncOrDataId::Func(id)) => id,
                _ => unreachable!("it has just been defined"),
            });
            Ok(Some(Unfinished {
                table,
                starts,
                on_load,
                on_unload,
            }))
        }
    }

    impl Unfinished {
        pub(in crate::sjlj_module) fn finish(
            self,
            product: &mut ObjectProduct,
        ) -> Result<(), Error> {
            let table = product.data_symbol(self.table);
            for (offset, function) in self.starts {
                let function = product.function_symbol(function);
                format::point_at_own_code(&mut product.object, table, offset, function)?;
            }
            let [on_load, on_unload] =
                [self.on_load, self.on_unload].map(|id| product.function_symbol(id));
            format::run_on_load(&mut product.object, on_load, Some(on_unload))
        }
    }
}
