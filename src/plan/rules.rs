//! What the phases must know about a model. Each one in `model/` fills these in.

use crate::abi::layout::ContextLayout;
use crate::target::Arch;

#[derive(Debug)]
pub(crate) struct Rules {
    /// For messages.
    pub(crate) name: &'static str,
    /// The symbol that only a runtime for this model defines.
    pub(crate) runtime_marker: &'static str,
    /// `None` if no handler ever runs.
    pub(crate) catching: Option<Catching>,
}

#[derive(Debug)]
pub(crate) struct Catching {
    pub(crate) context: ContextLayout,
    pub(crate) architectures: &'static [Arch],
    /// Where it runs, for a target on which it does not.
    pub(crate) runs_on: &'static str,
    pub(crate) route: Route,
}

/// How a throw gets to a function's landing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    /// It jumps to the head of the chain, and the function's own code chooses the handler.
    Chain,
    /// It finds the call by its return address, in a table. So nothing is linked and no call-site number is stored.
    /// The function's own code chooses the handler.
    Walk,
    /// An unwinder follows the chain, and chooses the handler. Then:
    ///
    /// - the chain is the thread's, and the unwinder's own functions link and unlink;
    /// - a throw under the function's own handlers needs a context like any call;
    /// - even a catch-all may be ignored, and the clauses after a cleanup count;
    /// - the context is still linked at a landing, and its call-site number is always read.
    Unwinder,
}
