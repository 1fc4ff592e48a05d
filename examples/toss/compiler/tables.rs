//! The data that describes a program to its runtime, laid out as in `runtime/program.rs`.

use cranelift_sjlj::module::{DataDescription, DataId, FuncId, Linkage, Module};

use super::Result;
use super::ast::Name;
use super::globals::Globals;

#[derive(Clone, Copy)]
enum Word {
    Number(usize),
    Code(FuncId),
    Data(DataId),
}

/// A `Program`.
pub fn program(
    module: &mut dyn Module,
    globals: &Globals,
    texts: &[&str],
    path: &str,
    source: &str,
) -> Result<DataId> {
    let mut classes = Vec::new();
    for &(name, parent) in &globals.classes {
        classes.extend(text(module, name)?);
        classes.push(Word::Number(parent as usize));
    }
    let mut printed = Vec::new();
    for string in texts {
        printed.extend(text(module, string)?);
    }
    let main = globals.function(Name {
        text: "main",
        at: 0,
    })?;
    let fields = [
        &[Word::Code(main.id)][..],
        &text(module, path)?,
        &text(module, source)?,
        &slice(module, &classes)?,
        &slice(module, &printed)?,
    ];
    let id = module.declare_data("toss_program", Linkage::Export, false, false)?;
    define(module, id, &fields.concat())?;
    Ok(id)
}

fn text(module: &mut dyn Module, text: &str) -> Result<[Word; 2]> {
    let id = module.declare_anonymous_data(false, false)?;
    let mut data = DataDescription::new();
    data.define(text.as_bytes().into());
    module.define_data(id, &data)?;
    Ok([Word::Data(id), Word::Number(text.len())])
}

fn slice(module: &mut dyn Module, words: &[Word]) -> Result<[Word; 2]> {
    let id = module.declare_anonymous_data(false, false)?;
    define(module, id, words)?;
    Ok([
        Word::Data(id),
        Word::Number(size_of::<usize>() * words.len()),
    ])
}

fn define(module: &mut dyn Module, id: DataId, words: &[Word]) -> Result {
    let mut data = DataDescription::new();
    let mut bytes = Vec::new();
    for &word in words {
        let offset = bytes.len() as u32;
        let mut contents = 0;
        match word {
            Word::Number(number) => contents = number,
            Word::Code(function) => {
                let function = module.declare_func_in_data(function, &mut data);
                data.write_function_addr(offset, function);
            }
            Word::Data(target) => {
                let target = module.declare_data_in_data(target, &mut data);
                data.write_data_addr(offset, target, 0);
            }
        }
        bytes.extend(contents.to_ne_bytes());
    }
    data.define(bytes.into());
    data.set_align(align_of::<usize>() as u64);
    Ok(module.define_data(id, &data)?)
}
