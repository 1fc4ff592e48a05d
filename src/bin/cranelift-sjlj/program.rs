//! A CLIF file, and how it goes into a module.

use std::collections::HashMap;

use anyhow::{Context as _, Result, anyhow, bail};
use cranelift_reader::SourceMap;
use cranelift_sjlj::codegen::Context;
use cranelift_sjlj::codegen::ir::{ExternalName, Function, GlobalValueData, Inst, UserFuncName};
use cranelift_sjlj::codegen::isa::OwnedTargetIsa;
use cranelift_sjlj::module::{FuncId, Linkage, Module, ModuleError};
use cranelift_sjlj::{Error, Intrinsic, SjljModule, TagKind};

use crate::args::Input;
use crate::header::{Header, Purpose};
use crate::{console, source};

pub struct Definition {
    pub name: String,
    pub func: Function,
    pub line: usize,
    lines: SourceMap,
}

impl Definition {
    pub fn line_of(&self, inst: Inst) -> usize {
        let location = self.lines.location(inst.into());
        location.map_or(self.line, |location| location.line_number)
    }
}

pub struct Program {
    pub path: String,
    pub text: String,
    pub isa: OwnedTargetIsa,
    pub functions: Vec<Definition>,
    /// Positions in `functions`.
    pub by_name: HashMap<String, usize>,
}

impl Program {
    pub fn read(input: &Input, purpose: &Purpose) -> Result<Self> {
        let path = input.path.display().to_string();
        let file = source::read(&input.path)?;

        // Header lines are blanked, which keeps the numbering.
        let mut header = Header::default();
        let mut text = String::with_capacity(file.len() + 1);
        let mut in_header = true;
        for (number, line) in (1..).zip(file.lines()) {
            in_header &= !line.trim_start().starts_with("function");
            if !(in_header && header.accept(line, format!("{path}:{number}"))?) {
                text.push_str(line);
            }
            text.push('\n');
        }
        let isa = header.isa(purpose, &input.options)?;

        let parsed = source::parse(&text, &path, isa.default_call_conv())?;
        let mut functions = Vec::new();
        let mut by_name = HashMap::new();
        for (mut func, details) in parsed.functions {
            let (name, line) = (use_text_names(&mut func), details.location.line_number);
            if by_name.insert(name.clone(), functions.len()).is_some() {
                bail!("{path}:{line}: function %{name} is defined twice");
            }
            functions.push(Definition {
                name,
                func,
                line,
                lines: details.map,
            });
        }
        if functions.is_empty() {
            bail!("{path}: the file has no functions");
        }
        Ok(Self {
            path,
            text,
            isa,
            functions,
            by_name,
        })
    }

    /// Declares the functions, in order, and tells the module what the command line says of them.
    pub fn declare(
        &self,
        module: &mut SjljModule<impl Module>,
        input: &Input,
    ) -> Result<Vec<FuncId>> {
        let declare = |definition: &Definition| {
            module
                .declare_function(
                    &definition.name,
                    Linkage::Export,
                    &definition.func.signature,
                )
                .map_err(|error| self.locate(definition, error))
        };
        let ids: Vec<FuncId> = self.functions.iter().map(declare).collect::<Result<_>>()?;

        for &tag in &input.cleanup {
            module.describe_tag(tag, TagKind::Cleanup);
        }
        for &tag in &input.native {
            module.describe_tag(tag, TagKind::Native);
        }
        for (tag, allowed) in &input.filter {
            module.describe_tag(*tag, TagKind::Filter(allowed.clone()));
        }
        for (tag, symbol) in &input.type_info {
            module.describe_tag(*tag, TagKind::TypeInfo(symbol.clone()));
        }
        for routine in &input.personality {
            match routine.split_once('=') {
                None => ids
                    .iter()
                    .for_each(|&id| module.set_personality(id, routine)),
                Some((name, routine)) => {
                    let index = self.by_name.get(name.trim_start_matches('%'));
                    module.set_personality(
                        ids[*index.with_context(|| {
                            format!("{}: there is no function {name}", self.path)
                        })?],
                        routine,
                    );
                }
            }
        }
        for func in self.functions.iter().map(|definition| &definition.func) {
            for callee in func.dfg.ext_funcs.values() {
                if let (Some(name), Some(signature)) = (
                    text_name(&callee.name),
                    func.dfg.signatures.get(callee.signature),
                ) && input.nothrow.iter().any(|pattern| pattern.is_match(&name))
                    && module.get_name(&name).is_none()
                    && ![Intrinsic::Throw, Intrinsic::Rethrow, Intrinsic::Poll]
                        .map(Intrinsic::name)
                        .contains(&name.as_str())
                {
                    let import = module.declare_function(&name, Linkage::Import, signature)?;
                    module.assume_nothrow(import);
                }
            }
        }
        module.infer_nothrow(
            ids.iter()
                .copied()
                .zip(self.functions.iter().map(|definition| &definition.func)),
        );
        Ok(ids)
    }

    pub fn define(
        &self,
        module: &mut SjljModule<impl Module>,
        input: &Input,
    ) -> Result<Vec<FuncId>> {
        let ids = self.declare(module, input)?;
        let mut ctx = Context::new();
        for (&id, definition) in ids.iter().zip(&self.functions) {
            ctx.clear();
            ctx.func = definition.func.clone();
            module
                .define_function(id, &mut ctx)
                .map_err(|error| self.locate(definition, error))?;
        }
        if input.stats {
            console::report(module.stats());
        }
        Ok(ids)
    }

    /// Puts the line of the instruction at fault, or else of the function, before an error.
    pub fn locate(&self, definition: &Definition, error: ModuleError) -> anyhow::Error {
        let error = plain(error);
        let line = match error.downcast_ref() {
            Some(&Error::Function {
                inst: Some(inst), ..
            }) => definition.line_of(inst),
            _ => definition.line,
        };
        anyhow!("{}:{line}: {error}", self.path)
    }
}

/// Our own error without the prefix that `ModuleError` gives it.
pub fn plain(error: ModuleError) -> anyhow::Error {
    match error {
        ModuleError::Backend(error) => error,
        other => anyhow!("{other}"),
    }
}

pub fn text_name(name: &ExternalName) -> Option<String> {
    match name {
        ExternalName::TestCase(name) => Some(String::from_utf8_lossy(name.raw()).into()),
        _ => None,
    }
}

/// Makes `u0:1` a name like any other, since those numbers are not the module's. Returns the
/// function's own name.
fn use_text_names(func: &mut Function) -> String {
    let numbered = func.params.user_named_funcs().clone();
    let stencil = &mut func.stencil;
    let data = stencil
        .global_values
        .values_mut()
        .filter_map(|global| match global {
            GlobalValueData::Symbol { name, .. } => Some(name),
            _ => None,
        });
    for name in stencil
        .dfg
        .ext_funcs
        .values_mut()
        .map(|callee| &mut callee.name)
        .chain(data)
    {
        if let ExternalName::User(reference) = *name
            && let Some(number) = numbered.get(reference)
        {
            *name = ExternalName::testcase(number.to_string());
        }
    }
    let name = func.name.to_string().trim_start_matches('%').to_owned();
    func.name = UserFuncName::testcase(&name);
    name
}
