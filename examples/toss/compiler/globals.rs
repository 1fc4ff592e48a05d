//! The classes and functions of a program, declared before any code is generated.

use std::collections::HashMap;

use cranelift_sjlj::codegen::ir::{AbiParam, ExceptionTag, Signature, types::I64};
use cranelift_sjlj::codegen::isa::CallConv;
use cranelift_sjlj::module::{FuncId, Linkage, Module};

use super::ast::{Name, Program, Type};
use super::runtime::{BUILT_IN_CLASSES, FUNCTION_PREFIX};
use super::{Error, Result};

pub struct Globals<'s> {
    /// Each class's name and parent. A class's tag is its index.
    pub classes: Vec<(&'s str, u32)>,
    functions: HashMap<&'s str, Callee>,
}

pub struct Callee {
    pub id: FuncId,
    pub params: Vec<Type>,
    pub result: Type,
}

impl<'s> Globals<'s> {
    pub fn declare(
        module: &mut dyn Module,
        call_conv: CallConv,
        program: &Program<'s>,
    ) -> Result<Self> {
        let classes = BUILT_IN_CLASSES.map(|(name, parent)| (name, parent as u32));
        let mut globals = Self {
            classes: classes.to_vec(),
            functions: HashMap::new(),
        };
        let duplicate =
            |name: Name| Error::at(name.at, format!("`{}` is defined twice", name.text));

        // A parent comes before its children, so there are no cycles.
        for class in &program.classes {
            if globals.tag(class.name).is_ok() {
                return Err(duplicate(class.name));
            }
            let parent = globals.tag(class.parent)?.as_u32();
            globals.classes.push((class.name.text, parent));
        }

        for function in &program.functions {
            let (name, result) = (function.name, function.result);
            let params: Vec<_> = function.params.iter().map(|&(_, ty)| ty).collect();
            if globals.functions.contains_key(name.text) {
                return Err(duplicate(name));
            }
            let call_conv = match name.text {
                "main" if result != Type::Int => {
                    return Err(Error::at(name.at, "`main` returns an integer"));
                }
                "main" if params.is_empty() => module.isa().default_call_conv(),
                "main" => return Err(Error::at(name.at, "`main` takes no parameters")),
                _ => call_conv,
            };
            let symbol = format!("{FUNCTION_PREFIX}{}", name.text);
            let signature = signature(call_conv, params.len());
            let id = module.declare_function(&symbol, Linkage::Local, &signature)?;
            globals
                .functions
                .insert(name.text, Callee { id, params, result });
        }
        Ok(globals)
    }

    pub fn tag(&self, class: Name) -> Result<ExceptionTag> {
        let index = self
            .classes
            .iter()
            .position(|&(name, _)| name == class.text);
        let index = index.ok_or_else(|| unknown("class", class))?;
        Ok(ExceptionTag::from_u32(index as u32))
    }

    pub fn function(&self, name: Name) -> Result<&Callee> {
        self.functions
            .get(name.text)
            .ok_or_else(|| unknown("function", name))
    }
}

/// Every function takes words and returns one.
pub fn signature(call_conv: CallConv, params: usize) -> Signature {
    let word = AbiParam::new(I64);
    Signature {
        params: vec![word; params],
        returns: vec![word],
        call_conv,
    }
}

pub fn unknown(what: &str, name: Name) -> Error {
    Error::at(name.at, format!("there is no {what} `{}`", name.text))
}
