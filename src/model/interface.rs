//! What the phases ask of a model.

use std::panic::RefUnwindSafe;

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Inst, InstBuilder, Type, Value, types};

use super::links::Links;
use super::tables::Tables;
use crate::abi::origin::Origin;
use crate::analysis::Site;
use crate::ir::{Clause, Editor};
use crate::plan::Rules;
use crate::report::Report;

pub(crate) trait Model: Sync + RefUnwindSafe {
    fn rules(&self) -> &'static Rules;

    /// Before the optimiser: replaces the calls of `sjlj_throw` and `sjlj_rethrow`.
    fn replace_throws(&self, editor: &mut Editor<'_>, throws: &Throws, report: &mut Report<'_>);

    /// After it: begins to lower a function that has these protected calls. `personality` is the
    /// routine that the front end named for it.
    fn begin<'a>(
        &self,
        editor: &mut Editor<'_>,
        groups: &mut [Group],
        personality: Option<&'a str>,
    ) -> Box<dyn Protocol + 'a>;

    /// Last: may give throws that only handlers reach a faster way than their calls, which stay.
    fn inline_rethrows(&self, editor: &mut Editor<'_>, throws: &[Inst], report: &mut Report<'_>);
}

/// A function's throws, and what bears on them.
pub(crate) struct Throws {
    pub(crate) calls: Vec<(Inst, Origin)>,
    /// Every call that was a `try_call` in the input.
    pub(crate) former_try_calls: EntitySet<Inst>,
    pub(crate) has_cleanups: bool,
    /// Whether the function calls `sjlj_caught_tag`.
    pub(crate) tag_is_read: bool,
}

/// Protected calls whose handlers, and the handlers' arguments, are the same.
pub(crate) struct Group {
    pub(crate) clauses: Vec<Clause>,
    pub(crate) calls: Vec<Inst>,
}

/// How one function's context meets the runtime. Each method that takes an editor writes at its
/// cursor, and they are called in this order.
pub(crate) trait Protocol {
    /// The block that every landing leads to. It joins the layout last.
    fn dispatch(&self) -> Block;

    /// Ends a new pad with the code that takes an exception to the handler of one of the clauses.
    fn write_pad(&mut self, editor: &mut Editor<'_>, clauses: &[Clause]);

    /// Stores what a landing needs from each protected call, besides its number.
    fn before_call(&self, editor: &mut Editor<'_>, clauses: &[Clause]);

    /// The block that pads send unmatched exceptions to, which must be entered unlinked.
    fn pass_on(&self) -> Option<Block>;

    fn numbering(&self, pads: usize) -> Numbering;

    fn links(&self) -> &Links;
    fn link(&self, editor: &mut Editor<'_>);
    fn relink(&self, editor: &mut Editor<'_>);
    fn unlink(&self, editor: &mut Editor<'_>);

    /// Writes the dispatch up to its switch over `pads`. If calls without handlers can land,
    /// `has_no_action`, and the result is where their exceptions go.
    fn receive(
        &mut self,
        editor: &mut Editor<'_>,
        pads: &[Block],
        pads_are_linked: bool,
        has_no_action: bool,
    ) -> Option<Block>;

    fn finish(self: Box<Self>) -> Option<Tables>;
}

/// The numbers that a call stores. A landing finds pad `n` as `n` whatever they are.
pub(crate) struct Numbering {
    pub(super) first_pad: u32,
    pub(super) no_action: u32,
    pub(super) ty: Type,
}

impl Numbering {
    pub(crate) fn store(&self, editor: &mut Editor<'_>, site: Site) {
        let number = match site {
            Site::Pad(index) => self.first_pad + index,
            Site::NoAction => self.no_action,
        };
        let (number, field) = (editor.constant(self.ty, number), editor.frame().call_site);
        editor.store_frame(number, field);
    }

    pub(crate) fn load(&self, editor: &mut Editor<'_>) -> Value {
        let field = editor.frame().call_site;
        let number = editor.load_frame(self.ty, field);
        if self.ty == types::I32 {
            number
        } else {
            editor.ins().uextend(types::I32, number)
        }
    }
}
