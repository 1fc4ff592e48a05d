//! `sjlj_throw`, as a call into the runtime and as an address.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::{
    Function, Inst, InstructionData, Opcode, Signature, UserFuncName, Value,
};
use cranelift_sjlj_runtime::abi::{PersonalityContext, symbol};
use smallvec::SmallVec;

use crate::ir::{Additions, Editor, local, offset};
use crate::{Compiler, Model};

/// Makes this function's throws hand the unwinder its context, where a cleanup's landing has left
/// the result of the search.
pub(super) fn remember_searches(editor: &mut Editor<'_>) {
    editor.additions.remembers_searches = true;
    editor.goto_entry();
    let none = editor.constant(editor.pointer, 0);
    editor.store_frame(none, offset!(PersonalityContext, pending_handler));
}

/// The runtime function that throws, and its arguments.
fn runtime_throw(
    editor: &mut Editor<'_>,
    exception: &[Value],
) -> (&'static str, SmallVec<[Value; 4]>) {
    let (name, first) = if editor.additions.remembers_searches {
        (symbol::RETHROW, Some(editor.frame_address(0)))
    } else if throws_on_another_chain(editor.compiler) {
        (symbol::THROW_ON, Some(editor.chain()))
    } else {
        (symbol::THROW, None)
    };
    (
        name,
        first.into_iter().chain(exception.iter().copied()).collect(),
    )
}

fn throws_on_another_chain(compiler: &Compiler) -> bool {
    compiler.config.model != Model::Abort && !compiler.config.chain.is_thread_local()
}

pub(super) fn replace_call(editor: &mut Editor<'_>, call: Inst) {
    editor.goto(call);
    let exception: SmallVec<[Value; 3]> = editor.pos.func.dfg.inst_args(call).into();
    let (name, args) = runtime_throw(editor, &exception);
    let callee = editor.import_for(name, &args, &[]);
    editor.redirect(call, callee, &args);
    // The runtime has the platform's convention, which has no tail calls.
    if let InstructionData::Call {
        opcode: opcode @ Opcode::ReturnCall,
        ..
    } = &mut editor.pos.func.dfg.insts[call]
    {
        *opcode = Opcode::Call;
        editor.pos.goto_after_inst(call);
        editor.never_reached();
    }
}

pub(super) fn replace_address(editor: &mut Editor<'_>, inst: Inst) {
    let InstructionData::FuncAddr { func_ref, .. } = editor.pos.func.dfg.insts[inst] else {
        return;
    };
    let dfg = &editor.pos.func.dfg;
    let declared = dfg.signatures[dfg.ext_funcs[func_ref].signature].clone();
    let callee = if needs_thunk(&declared, editor.compiler) {
        let (name, func) = thunk(&declared, editor.compiler);
        if editor
            .additions
            .thunks
            .iter()
            .all(|known| known.name != func.name)
        {
            editor.additions.thunks.push(func);
        }
        // A JIT may put the one copy anywhere, and no veneer can stand in for an address.
        editor.import(&name, !editor.compiler.target.is_jit, || declared)
    } else {
        editor.import(symbol::THROW, false, || declared)
    };
    editor.pos.func.dfg.insts[inst] = InstructionData::FuncAddr {
        opcode: Opcode::FuncAddr,
        func_ref: callee,
    };
}

/// Whether the real symbol would misread a call with the declared signature.
pub(crate) fn needs_thunk(declared: &Signature, compiler: &Compiler) -> bool {
    throws_on_another_chain(compiler) || *declared != compiler.target.throw_signature()
}

/// A function that throws its arguments, and a name that is the same for every such function in
/// this convention. It reads only 32 bits of the tag, so it does not matter how that is extended.
pub(crate) fn thunk(declared: &Signature, compiler: &Compiler) -> (String, Function) {
    let name = format!("{}{}", local::THUNK_PREFIX, declared.call_conv);
    let mut func = Function::with_name_signature(UserFuncName::testcase(&name), declared.clone());
    let mut additions = Additions::default();
    let mut editor = Editor::new(&mut func, compiler, &mut additions);
    let exception = editor.start_function();
    let (callee, args) = runtime_throw(&mut editor, &exception);
    editor.call_noreturn(callee, &args);
    (name, func)
}
