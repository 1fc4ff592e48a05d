//! The state of the code generator while it is inside a function.

use std::collections::HashMap;

use cranelift_sjlj::builder::{Checks, Label, Scopes};
use cranelift_sjlj::codegen::ir::{
    self, Block, FuncRef, InstBuilder, SourceLoc, Value, types::I64,
};
use cranelift_sjlj::frontend::{FunctionBuilder, FunctionBuilderContext, Variable};
use cranelift_sjlj::module::{FuncId, Module};

use super::ast::{Function, Name, Position, Type};
use super::globals::{Globals, unknown};
use super::helpers::Helpers;
use super::ownership::{release_displaced, retain};
use super::{Options, Result};

pub struct Translator<'a, 's> {
    pub globals: &'a Globals<'s>,
    pub builder: FunctionBuilder<'a>,
    pub scopes: Scopes,
    pub checks: Checks,
    pub helpers: Helpers,
    /// The type of a `return`, which in a generator is an integer that nobody gets.
    pub result: Type,
    /// Present in a generator.
    pub frame: Option<Value>,
    /// Innermost last, as in `loops` and `caught`.
    pub variables: Vec<(&'s str, Variable, Type)>,
    pub loops: Vec<Loop>,
    /// The details of the exception in each open `catch`.
    pub caught: Vec<Value>,
    pub module: &'a mut dyn Module,
    options: Options,
    imports: HashMap<FuncId, FuncRef>,
}

pub struct Loop {
    pub next: Label,
    pub exit: Label,
}

pub fn translate<'s>(
    module: &mut dyn Module,
    globals: &Globals<'s>,
    options: Options,
    function: &Function<'s>,
    func: &mut ir::Function,
    scratch: &mut FunctionBuilderContext,
) -> Result {
    let helpers = Helpers::import(module, func)?;
    let mut builder = FunctionBuilder::new(func, scratch);
    let mut scopes = Scopes::new(module, &mut builder)?;
    release_displaced(&mut scopes, helpers, function.result);

    let entry = builder.create_block();
    builder.append_block_params_for_function_params(entry);
    let is_generator = function.result == Type::Generator;
    let frame = is_generator.then(|| builder.block_params(entry)[0]);
    let mut translator = Translator {
        globals,
        builder,
        scopes,
        checks: Checks::new(module.isa()),
        helpers,
        result: if is_generator {
            Type::Int
        } else {
            function.result
        },
        frame,
        variables: Vec::new(),
        loops: Vec::new(),
        caught: Vec::new(),
        module,
        options,
        imports: HashMap::new(),
    };
    translator.enter(entry);
    translator.scoped(|this| this.function(function, entry))?;

    let Translator {
        module,
        builder,
        scopes,
        ..
    } = translator;
    scopes.check(builder.func, |callee| helpers.cannot_throw(callee))?;
    scopes.finish()?;
    builder.finalize(module.target_config());
    Ok(())
}

impl<'s> Translator<'_, 's> {
    fn function(&mut self, function: &Function<'s>, entry: Block) -> Result {
        let at = function.name.at;
        let mut arguments = self.builder.block_params(entry).to_vec();
        if self.frame.is_some() {
            arguments = self.load_arguments(arguments[1], function.params.len());
        }
        for (&(name, ty), argument) in function.params.iter().zip(arguments) {
            let variable = self.bind(name, argument, ty);
            // An assignment releases the old object, and a generator outlives its caller's.
            let must_own = self.frame.is_some() || function.effects.assigned.contains(&name.text);
            if ty != Type::Int && must_own {
                retain(&mut self.builder, argument);
                self.own_variable(variable, ty)?;
            }
        }
        if self.frame.is_some() {
            // The first call only takes the arguments.
            let nothing = self.number(0);
            self.yield_(nothing, at)?;
        } else if function.effects.makes_calls {
            self.poll(at)?;
        }
        self.body(&function.body)?;

        let zero = self.number(0);
        let results = match self.result {
            Type::Array => self.call(self.helpers.new_array, &[zero], at)?,
            _ => vec![zero],
        };
        Ok(self.scopes.return_(&mut self.builder, &results)?)
    }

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

    pub fn import(&mut self, id: FuncId) -> FuncRef {
        let import = || self.module.declare_func_in_func(id, self.builder.func);
        *self.imports.entry(id).or_insert_with(import)
    }

    /// A call that may throw goes through `scopes`, which adds the handlers and cleanups around it.
    pub fn call(&mut self, callee: FuncRef, args: &[Value], at: Position) -> Result<Vec<Value>> {
        self.locate(at);
        Ok(self.scopes.call(&mut self.builder, callee, args)?)
    }

    /// Lets a stack overflow or an interrupt be thrown from here.
    pub fn poll(&mut self, at: Position) -> Result {
        if self.options.polls {
            self.call(self.helpers.poll, &[], at)?;
        }
        Ok(())
    }
}
