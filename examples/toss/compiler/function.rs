//! The state of the code generator while it is inside a function.

use std::collections::HashMap;

use cranelift_sjlj::builder::{Label, Scopes};
use cranelift_sjlj::codegen::ir::{
    self, Block, FuncRef, InstBuilder, SourceLoc, Value, types::I64,
};
use cranelift_sjlj::frontend::{FunctionBuilder, FunctionBuilderContext, Variable};
use cranelift_sjlj::module::{FuncId, Linkage, Module};

use super::Result;
use super::ast::{Function, Name, Position, Type};
use super::globals::{Globals, signature, unknown};

pub struct Translator<'a, 's> {
    pub module: &'a mut dyn Module,
    pub globals: &'a Globals<'s>,
    pub builder: FunctionBuilder<'a>,
    pub scopes: Scopes,
    /// Innermost last, as in `loops`.
    pub variables: Vec<(&'s str, Variable, Type)>,
    pub loops: Vec<Loop>,
    imports: HashMap<FuncId, FuncRef>,
}

pub struct Loop {
    pub next: Label,
    pub exit: Label,
}

pub fn translate<'s>(
    module: &mut dyn Module,
    globals: &Globals<'s>,
    function: &Function<'s>,
    func: &mut ir::Function,
    scratch: &mut FunctionBuilderContext,
) -> Result {
    let mut builder = FunctionBuilder::new(func, scratch);
    let entry = builder.create_block();
    builder.append_block_params_for_function_params(entry);
    let mut translator = Translator {
        scopes: Scopes::new(module, &mut builder)?,
        module,
        globals,
        builder,
        variables: Vec::new(),
        loops: Vec::new(),
        imports: HashMap::new(),
    };
    translator.enter(entry);
    translator.locate(function.name.at);
    for (index, &(name, ty)) in function.params.iter().enumerate() {
        translator.bind(name, translator.builder.block_params(entry)[index], ty);
    }
    translator.body(&function.body)?;

    let Translator {
        module,
        mut builder,
        scopes,
        ..
    } = translator;
    scopes.finish()?;
    let zero = builder.ins().iconst(I64, 0);
    builder.ins().return_(&[zero]);
    builder.finalize(module.target_config());
    Ok(())
}

impl<'s> Translator<'_, 's> {
    /// Continues in `block`, which has all its predecessors.
    pub fn enter(&mut self, block: Block) {
        self.builder.seal_block(block);
        self.builder.switch_to_block(block);
    }

    /// Ends the block with a branch, and returns the new blocks for true and false.
    pub fn branch(&mut self, condition: Value) -> [Block; 2] {
        let [yes, no] = [(); 2].map(|()| self.builder.create_block());
        self.builder.ins().brif(condition, yes, &[], no, &[]);
        [yes, no]
    }

    pub fn locate(&mut self, at: Position) {
        self.builder.set_srcloc(SourceLoc::new(at));
    }

    pub fn number(&mut self, number: impl Into<i64>) -> Value {
        self.builder.ins().iconst(I64, number.into())
    }

    pub fn bind(&mut self, name: Name<'s>, value: Value, ty: Type) -> Variable {
        let variable = self.builder.declare_var(I64);
        self.builder.def_var(variable, value);
        self.variables.push((name.text, variable, ty));
        variable
    }

    pub fn variable(&self, name: Name) -> Result<(Variable, Type)> {
        let found = self
            .variables
            .iter()
            .rfind(|&&(text, ..)| text == name.text);
        let &(_, variable, ty) = found.ok_or_else(|| unknown("variable", name))?;
        Ok((variable, ty))
    }

    /// Every call goes through `scopes`, which adds the handlers of the enclosing statements.
    pub fn call(&mut self, id: FuncId, args: &[Value], at: Position) -> Result<Value> {
        self.locate(at);
        let import = || self.module.declare_func_in_func(id, self.builder.func);
        let callee = *self.imports.entry(id).or_insert_with(import);
        Ok(self.scopes.call(&mut self.builder, callee, args)?[0])
    }

    /// Calls the runtime, with two more arguments from which it can start a backtrace.
    pub fn call_helper(&mut self, name: &str, args: &[Value], at: Position) -> Result<Value> {
        let frame = self.builder.ins().get_frame_pointer(I64);
        let args = [args, &[frame, self.number(at)]].concat();
        let signature = signature(self.module.isa().default_call_conv(), args.len());
        let id = self
            .module
            .declare_function(name, Linkage::Import, &signature)?;
        self.call(id, &args, at)
    }
}
