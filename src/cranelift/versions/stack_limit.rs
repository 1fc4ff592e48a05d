//! A function's stack limit, which can have a handler from 0.139 on.

use cranelift_codegen::ir::Function;

pub(crate) fn is_set(func: &Function) -> bool {
    func.stack_limit != Default::default()
}

/// Whether an overflow jumps to a function, where it would otherwise trap.
pub(crate) fn has_handler(func: &Function) -> bool {
    cfg_select! {
        cranelift_since = "0.139" => { func.stack_limit.handler().is_some() }
        _ => {{
            let _ = func;
            false
        }}
    }
}
