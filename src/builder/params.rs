//! The parameters of code that several exits share. Only one exit waits at a time, so they share those too.

use cranelift_codegen::FxHashMap;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Function, Type, Value};
use smallvec::SmallVec;

/// Exits with less than twice this many values are all alike in width. Any small number keeps the code
/// linear; `tests/language/growth.rs` measures that.
pub(super) const FEW_VALUES: usize = 4;

/// The type of each value of an exit, and whether it is a reference.
pub(super) type ArgKinds = SmallVec<[(Type, bool); 3]>;

pub(super) fn kinds_of(func: &Function, references: &EntitySet<Value>, args: &[Value]) -> ArgKinds {
    let kind = |&arg: &Value| (func.dfg.value_type(arg), references.contains(arg));
    args.iter().map(kind).collect()
}

/// Names a parameter, in the same way in all such code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Param {
    pub(super) ty: Type,
    pub(super) is_reference: bool,
    /// An exception has its own, so that the compiler can tell that nothing else uses its words.
    is_thrown: bool,
    /// How many of an exit's values of this kind come before it.
    index: usize,
}

pub(super) fn params_for(kinds: &ArgKinds, is_thrown: bool) -> Vec<Param> {
    let mut taken = FxHashMap::default();
    let param = |&(ty, is_reference): &(Type, bool)| {
        let count = taken.entry((ty, is_reference)).or_insert(0);
        Param {
            ty,
            is_reference,
            is_thrown,
            index: std::mem::replace(count, *count + 1),
        }
    };
    kinds.iter().map(param).collect()
}
