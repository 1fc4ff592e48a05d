//! Cranelift's own passes that a front end runs before the lowering. The oracle sees neither.

use std::borrow::Cow;
use std::collections::BTreeSet;

use cranelift_sjlj::codegen::Context;
use cranelift_sjlj::codegen::inline::{Inline, InlineCommand};
use cranelift_sjlj::codegen::ir::{ArgumentPurpose, FuncRef, Function, Inst, Opcode, Value};
use cranelift_sjlj::codegen::isa::TargetFrontendConfig;
use cranelift_sjlj::frontend::{FunctionBuilder, FunctionBuilderContext};
use target_lexicon::PointerWidth;

use super::{Dialect, name_of};

/// Inlining adds at most this many instructions to one function.
const INLINING_BUDGET: usize = 1500;

/// Calls, each with the name of the function that makes it.
pub type CallSites = BTreeSet<(String, Inst)>;

/// Has the front end keep `references` in stack slots, and list those in stack maps.
pub(super) fn add_stack_maps(function: &mut Function, references: &[Value], dialect: &Dialect) {
    let mut scratch = FunctionBuilderContext::new();
    let mut builder = FunctionBuilder::new(function, &mut scratch);
    for &reference in references {
        builder.declare_value_needs_stack_map(builder.func.dfg.resolve_aliases(reference));
    }
    builder.finalize(TargetFrontendConfig {
        default_call_conv: dialect.host_convention(),
        pointer_width: PointerWidth::U64,
        page_size_align_log2: 12,
    });
}

/// Inlines later functions into earlier ones, from the last up, and returns the calls that are gone.
pub fn inline(functions: &mut [Function]) -> CallSites {
    let mut inlined = CallSites::new();
    for index in (0..functions.len()).rev() {
        let (caller, callees) = functions[index..].split_first_mut().unwrap();
        let mut context = Context::for_function(caller.clone());
        let inliner = Inliner {
            callees,
            budget: INLINING_BUDGET,
            inlined: &mut inlined,
        };
        context.inline(inliner).expect("the functions are small");
        *caller = context.func;
    }
    inlined
}

struct Inliner<'a> {
    callees: &'a [Function],
    budget: usize,
    inlined: &'a mut CallSites,
}

impl Inline for Inliner<'_> {
    fn inline(
        &mut self,
        caller: &Function,
        call: Inst,
        _: Opcode,
        callee: FuncRef,
        _: &[Value],
    ) -> InlineCommand<'_> {
        let name = caller.dfg.ext_funcs[callee].name.display(None).to_string();
        let callee = self.callees.iter().find(|f| f.name.to_string() == name);
        match callee {
            Some(callee) if callee.dfg.num_insts() <= self.budget && !takes_a_struct(callee) => {
                self.budget -= callee.dfg.num_insts();
                self.inlined.insert((name_of(caller), call));
                InlineCommand::Inline {
                    callee: Cow::Borrowed(callee),
                    visit_callee: false,
                }
            }
            _ => InlineCommand::KeepCall,
        }
    }
}

/// Cranelift's inliner does not copy a struct argument, so the callee would write to the original.
fn takes_a_struct(function: &Function) -> bool {
    let mut params = function.signature.params.iter();
    params.any(|param| matches!(param.purpose, ArgumentPurpose::StructArgument(_)))
}
