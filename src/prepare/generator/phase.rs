//! What a generator must look like, and the steps in order.

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{AbiParam, ArgumentPurpose, Function, Inst, Signature, Type, ValueDef};

use super::dispatch;
use super::frame::Layout;
use crate::analysis::{Role, Survey};
use crate::error::Fault;
use crate::facts::{Callee, Intrinsic};
use crate::generator_frame::GeneratorFrame;
use crate::inspect::{call_signature, insts};
use crate::ir::{Editor, edges};
use crate::report::Report;

/// A function with a suspension, even if that cannot run.
pub(in crate::prepare) struct Generator {
    /// Which of its parameters is the frame.
    frame: usize,
    /// How many stack slots the front end made.
    own_slots: usize,
}

/// The index of the parameter that a suspension names.
fn frame_of(func: &Function, suspension: Inst) -> Option<usize> {
    let frame = func
        .dfg
        .resolve_aliases(*func.dfg.inst_args(suspension).first()?);
    match func.dfg.value_def(frame) {
        ValueDef::Param(block, index) if Some(block) == func.layout.entry_block() => Some(index),
        _ => None,
    }
}

/// `generator` is what the function's first suspension says.
pub(in crate::prepare) fn check_suspension(
    func: &Function,
    suspension: Inst,
    generator: Option<&Generator>,
    pointer: Type,
) -> Result<(), &'static str> {
    let types = |params: &[AbiParam]| Vec::from_iter(params.iter().map(|it| it.value_type));
    let (own, declared) = (&func.signature, call_signature(func, suspension));
    let is_structure = |it: &AbiParam| matches!(it.purpose, ArgumentPurpose::StructArgument(_));
    let fits = |Signature {
                    params, returns, ..
                }: &Signature| {
        types(params) == [vec![pointer], types(&own.returns)].concat()
            && types(returns) == types(&own.params)
    };
    if func.dfg.insts[suspension].opcode().is_return()
        || !declared.is_some_and(|declared| fits(&func.dfg.signatures[declared]))
    {
        Err(
            "sjlj_suspend takes a frame and the function's results, and returns the function's parameters",
        )
    } else if generator.is_none_or(|it| frame_of(func, suspension) != Some(it.frame)) {
        Err(
            "the frame must be the same parameter of the entry block each time, and need no stack map; \
             a generator cannot be inlined",
        )
    } else if !func.dfg.dynamic_types.is_empty() || own.params.iter().any(is_structure) {
        Err("a generator cannot have dynamic vectors, or an `sarg` parameter")
    } else {
        Ok(())
    }
}

impl Generator {
    pub(in crate::prepare) fn of(func: &Function, survey: &Survey) -> Option<Self> {
        let (first, _) = (survey.sites.iter()).find(|it| it.1 == Role::Call(Intrinsic::Suspend))?;
        Some(Self {
            frame: frame_of(func, *first)?,
            own_slots: func.sized_stack_slots.len(),
        })
    }

    pub(in crate::prepare) fn split(
        self,
        editor: &mut Editor<'_>,
        suspensions: &[Inst],
        report: &mut Report<'_>,
    ) -> Result<GeneratorFrame, Fault> {
        let func = &mut *editor.pos.func;
        func.dfg.resolve_all_aliases();
        edges::make_all_private(func);

        // 1. Give the stack slots their places.
        let mut layout = Layout::of_slots(func, self.own_slots)?;
        let references = suspensions.iter().map(|&it| layout.references_at(func, it));
        let references = [Vec::new()].into_iter().chain(references).collect();

        // 2. Return at each suspension, and enter behind it.
        let entry = dispatch::write(editor, self.frame, suspensions, &layout);

        // 3. Keep in the frame what one call defines and a later one uses.
        let saved = layout.save_values(editor, &entry.current, entry.frame)?;
        layout.move_slots(editor, entry.frame);
        empty_unused_signatures(editor);
        report.note("prepare", || {
            let count = suspensions.len();
            format!("it suspends at {count} places, and keeps {saved} values in its frame")
        });
        Ok(GeneratorFrame {
            size: layout.size.next_multiple_of(layout.alignment),
            alignment: layout.alignment,
            references,
        })
    }
}

/// The back end lays out every signature, used or not, and a suspension's may have too many results.
fn empty_unused_signatures(editor: &mut Editor<'_>) {
    let (func, env) = (&mut *editor.pos.func, editor.env);
    let mut used = EntitySet::new();
    used.extend(insts(func).filter_map(|inst| call_signature(func, inst)));
    for (callee, data) in &func.dfg.ext_funcs {
        if env.callee(func, callee) != Callee::Intrinsic(Intrinsic::Suspend) {
            used.insert(data.signature);
        }
    }
    for (signature, data) in &mut func.dfg.signatures {
        if !used.contains(signature) {
            data.returns.clear();
        }
    }
}
