//! The walk model's rules. Its throws, pads and dispatch are the direct model's.

use cranelift_codegen::ir::Inst;
use cranelift_sjlj_runtime::abi::{WalkContext, symbol};

use crate::abi::layout::{ContextLayout, offset};
use crate::ir::Editor;
use crate::model::direct::Direct;
use crate::model::interface::{Group, Model, Protocol, Throws};
use crate::plan::{Catching, Route, Rules};
use crate::report::Report;
use crate::target::Arch;

static RULES: Rules = Rules {
    name: "walk",
    runtime_marker: symbol::WALK_MODEL,
    catching: Some(Catching {
        context: ContextLayout {
            size: size_of::<WalkContext>() as u32,
            tag: offset!(WalkContext, tag),
            call_site: offset!(WalkContext, call_site),
            jump_buffer: None,
        },
        architectures: &[Arch::X86_64, Arch::Aarch64],
        runs_on: "Linux and Apple's systems with x86-64 or aarch64, and on Windows with x86-64",
        route: Route::Walk,
    }),
};

pub(in crate::model) struct Walk;

impl Model for Walk {
    fn rules(&self) -> &'static Rules {
        &RULES
    }

    fn replace_throws(&self, editor: &mut Editor<'_>, throws: &Throws, report: &mut Report<'_>) {
        Direct.replace_throws(editor, throws, report);
    }

    fn begin<'a>(
        &self,
        editor: &mut Editor<'_>,
        groups: &mut [Group],
        personality: Option<&'a str>,
    ) -> Box<dyn Protocol + 'a> {
        Direct.begin(editor, groups, personality)
    }

    /// Only the runtime has the tables.
    fn inline_rethrows(&self, _: &mut Editor<'_>, _: &[Inst], _: &mut Report<'_>) {}
}
