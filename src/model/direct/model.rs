//! The direct model's rules and throws.

use cranelift_codegen::ir::Inst;
use cranelift_sjlj_runtime::abi::{BufferedContext, DirectContext, ExceptionWords, symbol};

use super::protocol::DirectProtocol;
use super::{own_throw, rethrow};
use crate::abi::layout::{ContextLayout, offset};
use crate::ir::Editor;
use crate::model::interface::{Group, Model, Protocol, Throws};
use crate::plan::{Catching, Route, Rules};
use crate::report::Report;
use crate::target::Arch;

static RULES: Rules = Rules {
    name: "direct",
    runtime_marker: symbol::DIRECT_MODEL,
    catching: Some(Catching {
        context: ContextLayout {
            size: size_of::<BufferedContext>() as u32,
            tag: offset!(DirectContext, tag),
            call_site: offset!(DirectContext, call_site),
            jump_buffer: Some(offset!(BufferedContext, jump)),
        },
        architectures: &[Arch::X86_64, Arch::Aarch64, Arch::Riscv64],
        runs_on: "x86-64, and on aarch64 and riscv64 except under Windows; the abort model runs anywhere",
        route: Route::Chain,
    }),
};

pub(in crate::model) struct Direct;

impl Model for Direct {
    fn rules(&self) -> &'static Rules {
        &RULES
    }

    fn replace_throws(&self, editor: &mut Editor<'_>, throws: &Throws, report: &mut Report<'_>) {
        let mut hook_slot = None;
        for &(call, origin) in &throws.calls {
            if editor.pos.func.dfg.insts[call].exception_table().is_none() {
                editor.replace_throw(call, |editor| editor.runtime_throw(origin));
                continue;
            }
            report.stats.local_throws += 1;
            report.note("prepare", || {
                format!(
                    "{} is a branch: it throws under its own handlers",
                    editor.quote(call)
                )
            });
            let slot = *hook_slot
                .get_or_insert_with(|| editor.new_slot(size_of::<ExceptionWords>() as u32, 3));
            own_throw::replace(editor, call, origin, slot, throws.tag_is_read);
        }
    }

    fn begin<'a>(
        &self,
        editor: &mut Editor<'_>,
        groups: &mut [Group],
        _: Option<&'a str>,
    ) -> Box<dyn Protocol + 'a> {
        Box::new(DirectProtocol::new(editor, groups))
    }

    fn inline_rethrows(&self, editor: &mut Editor<'_>, throws: &[Inst], report: &mut Report<'_>) {
        rethrow::inline(editor, throws, report);
    }
}
