//! Rewriting calls. A call changes in place, which keeps its stack map, source location and
//! debug tags.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::{
    Block, BlockArg, BlockCall, DataFlowGraph, ExceptionTableData, ExceptionTableItem, FuncRef,
    Inst, InstBuilder, InstructionData, Opcode, Signature, Value, ValueList, types,
};
use smallvec::SmallVec;

use super::editor::Editor;

/// Turns a plain call into a `try_call` with one handler, and takes its results away.
pub(crate) fn make_try_call(
    dfg: &mut DataFlowGraph,
    call: Inst,
    normal: BlockCall,
    handler: ExceptionTableItem,
) {
    let signature = dfg.call_signature(call).expect("it is a call");
    let exception =
        (dfg.exception_tables).push(ExceptionTableData::new(signature, normal, [handler]));
    dfg.insts[call] = match dfg.insts[call] {
        InstructionData::Call { args, func_ref, .. } => InstructionData::TryCall {
            opcode: Opcode::TryCall,
            args,
            func_ref,
            exception,
        },
        InstructionData::CallIndirect { args, .. } => InstructionData::TryCallIndirect {
            opcode: Opcode::TryCallIndirect,
            args,
            exception,
        },
        _ => unreachable!("no other call can throw"),
    };
    dfg.clear_results(call);
}

impl Editor<'_> {
    /// Turns a `try_call` into a plain call and a jump along its normal edge.
    pub(crate) fn drop_handlers(&mut self, inst: Inst) {
        let dfg = &mut self.pos.func.dfg;
        let (plain, table) = match dfg.insts[inst] {
            InstructionData::TryCall {
                args,
                func_ref,
                exception,
                ..
            } => (
                InstructionData::Call {
                    opcode: Opcode::Call,
                    args,
                    func_ref,
                },
                exception,
            ),
            InstructionData::TryCallIndirect {
                args, exception, ..
            } => {
                let sig_ref = dfg.exception_tables[exception].signature();
                (
                    InstructionData::CallIndirect {
                        opcode: Opcode::CallIndirect,
                        args,
                        sig_ref,
                    },
                    exception,
                )
            }
            _ => return,
        };
        dfg.insts[inst] = plain;
        dfg.make_inst_results(inst, types::INVALID);
        let normal = *dfg.exception_tables[table].normal_return();
        let resolve = |arg| match arg {
            BlockArg::TryCallRet(index) => BlockArg::Value(dfg.inst_results(inst)[index as usize]),
            other => other,
        };
        let args: SmallVec<[BlockArg; 8]> = normal.args(&dfg.value_lists).map(resolve).collect();
        let next = normal.block(&dfg.value_lists);
        self.pos.use_srcloc(inst);
        self.pos.goto_after_inst(inst);
        self.ins().jump(next, &args);
    }

    /// A block with a `try_call` that never runs. Its `handler` gets as many words of the payload as it takes.
    pub(crate) fn write_never_run_call(&mut self, signature: Signature, handler: Block) -> Block {
        let returned = self.write_cold_block(Self::never_reached);
        self.write_cold_block(|editor| {
            let callee = editor.constant(editor.pointer, 0);
            let signature = editor.pos.func.import_signature(signature);
            let dfg = &mut editor.pos.func.dfg;
            let words = dfg.num_block_params(handler) as u32;
            let payload: Vec<BlockArg> = (0..words).map(BlockArg::TryCallExn).collect();
            let handler = ExceptionTableItem::Default(dfg.block_call(handler, &payload));
            let table =
                ExceptionTableData::new(signature, dfg.block_call(returned, &[]), [handler]);
            let table = dfg.exception_tables.push(table);
            editor.ins().try_call_indirect(callee, &[], table);
        })
    }

    /// Points a direct call of any kind at another function, with other arguments.
    pub(crate) fn redirect(&mut self, inst: Inst, callee: FuncRef, new_args: &[Value]) {
        let dfg = &mut self.pos.func.dfg;
        let list = ValueList::from_slice(new_args, &mut dfg.value_lists);
        if let InstructionData::Call { func_ref, args, .. }
        | InstructionData::TryCall { func_ref, args, .. } = &mut dfg.insts[inst]
        {
            (*func_ref, *args) = (callee, list);
        }
        if let Some(table) = dfg.insts[inst].exception_table() {
            let old = &dfg.exception_tables[table];
            dfg.exception_tables[table] = ExceptionTableData::new(
                dfg.ext_funcs[callee].signature,
                *old.normal_return(),
                old.items(),
            );
        }
    }

    /// Gives the call `to` the stack map and debug tags of the call `from`.
    pub(crate) fn copy_safepoint(&mut self, from: Inst, to: Inst) {
        let func = &mut *self.pos.func;
        if let Some(entries) = func.dfg.user_stack_map_entries(from).map(<[_]>::to_vec) {
            func.dfg.append_user_stack_map_entries(to, entries);
        }
        if func.debug_tags.has(from) {
            func.debug_tags.clone_tags(from, to);
        }
    }

    /// A call's text for a message, without its comment or its table, which may be ours by now.
    pub(crate) fn quote(&self, call: Inst) -> String {
        let text = self.pos.func.dfg.display_inst(call).to_string();
        let end = [", sig", "  ;"].iter().filter_map(|rest| text.find(rest));
        format!("`{}`", &text[..end.min().unwrap_or(text.len())])
    }
}
