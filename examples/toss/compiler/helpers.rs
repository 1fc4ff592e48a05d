//! The functions that generated code imports, most of them from `runtime/helpers.rs`.

use cranelift_sjlj::Intrinsic;
use cranelift_sjlj::codegen::ir::types::{I32, I64};
use cranelift_sjlj::codegen::ir::{AbiParam, FuncRef, Function, Type};
use cranelift_sjlj::module::{FuncId, Linkage, Module, ModuleResult};

use super::ast;

/// It is `Copy`, so the closure of a cleanup can capture it.
#[derive(Clone, Copy)]
pub struct Helpers {
    pub new_array: FuncRef,
    pub carried_array: FuncRef,
    pub print_number: FuncRef,
    pub print_text: FuncRef,
    pub poll: FuncRef,
    // The rest cannot throw, so their calls need not go through `Scopes`.
    pub new_details: FuncRef,
    pub drop_details: FuncRef,
    pub drop_array: FuncRef,
    pub new_generator: FuncRef,
    pub drop_generator: FuncRef,
    pub drop_panic: FuncRef,
}

impl Helpers {
    pub fn import(module: &mut dyn Module, func: &mut Function) -> ModuleResult<Self> {
        let [
            new_details,
            drop_details,
            drop_array,
            new_generator,
            drop_generator,
            drop_panic,
        ] = declare_nothrow_helpers(module)?.map(|id| module.declare_func_in_func(id, func));
        let mut import = |name, params: &[Type], returns: &[Type]| {
            declare(module, name, params, returns).map(|id| module.declare_func_in_func(id, func))
        };
        Ok(Self {
            new_array: import("toss_new_array", &[I64], &[I64])?,
            carried_array: import("toss_carried_array", &[I64], &[I64])?,
            print_number: import("toss_print_number", &[I64], &[])?,
            print_text: import("toss_print_text", &[I64], &[])?,
            poll: import(Intrinsic::Poll.name(), &[], &[])?,
            new_details,
            drop_details,
            drop_array,
            new_generator,
            drop_generator,
            drop_panic,
        })
    }

    pub fn cannot_throw(self, callee: FuncRef) -> bool {
        let drops = [
            self.drop_details,
            self.drop_array,
            self.drop_generator,
            self.drop_panic,
        ];
        [self.new_details, self.new_generator].contains(&callee) || drops.contains(&callee)
    }

    /// What takes the last reference to a value of this type, if it has a count.
    pub fn drop_for(self, ty: ast::Type) -> Option<FuncRef> {
        match ty {
            ast::Type::Int => None,
            ast::Type::Array => Some(self.drop_array),
            ast::Type::Generator => Some(self.drop_generator),
        }
    }
}

/// The helpers to give to `SjljModule::assume_nothrow`.
pub fn declare_nothrow_helpers(module: &mut dyn Module) -> ModuleResult<[FuncId; 6]> {
    Ok([
        declare(module, "toss_new_details", &[I64], &[I64])?,
        declare(module, "toss_drop_details", &[I64], &[])?,
        declare(module, "toss_drop_array", &[I64], &[])?,
        declare(module, "toss_new_generator", &[I64, I64], &[I64])?,
        declare(module, "toss_drop_generator", &[I64], &[])?,
        declare(module, "sjlj_release", &[I32, I64, I64], &[])?,
    ])
}

fn declare(
    module: &mut dyn Module,
    name: &str,
    params: &[Type],
    returns: &[Type],
) -> ModuleResult<FuncId> {
    let mut signature = module.make_signature();
    signature.params = params.iter().copied().map(AbiParam::new).collect();
    signature.returns = returns.iter().copied().map(AbiParam::new).collect();
    module.declare_function(name, Linkage::Import, &signature)
}
