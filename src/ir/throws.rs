//! `sjlj_throw` and `sjlj_rethrow`, as a call into the runtime and as an address.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::{
    Function, Inst, InstBuilder, InstructionData, Opcode, Signature, Value,
};
use cranelift_sjlj_runtime::abi::symbol;

use super::editor::{Editor, write_function};
use crate::abi::origin::{Entries, Origin};
use crate::plan::{Environment, Plan};

impl Editor<'_> {
    /// The runtime's usual function that throws, and the arguments that it takes before the exception.
    pub(crate) fn runtime_throw(&mut self, origin: Origin) -> (&'static str, Vec<Value>) {
        let Entries {
            plain,
            on_chain,
            walking,
            ..
        } = origin.entries();
        self.choose_entry([plain, on_chain, walking], Self::chain)
    }

    /// Throws on an exception that no clause wanted. `chain` is asked for only if the runtime
    /// cannot find it.
    pub(crate) fn pass_on(
        &mut self,
        exception: [Value; 3],
        chain: impl FnOnce(&mut Self) -> Value,
    ) -> Inst {
        let entries = [
            symbol::PASS_ON_THREAD,
            symbol::PASS_ON,
            symbol::WALK_PASS_ON,
        ];
        let (callee, first) = self.choose_entry(entries, chain);
        self.call_noreturn(callee, &[&first[..], &exception].concat())
    }

    fn choose_entry(
        &mut self,
        [plain, on_chain, walking]: [&'static str; 3],
        chain: impl FnOnce(&mut Self) -> Value,
    ) -> (&'static str, Vec<Value>) {
        let chain = self.plan.chain.is_passed_to_runtime().then(|| chain(self));
        if !self.plan.walks() {
            return chain.map_or((plain, Vec::new()), |chain| (on_chain, vec![chain]));
        }
        let pointer = self.pointer;
        let chain = chain.unwrap_or_else(|| self.constant(pointer, 0));
        (walking, vec![self.ins().get_frame_pointer(pointer), chain])
    }

    /// Points a call of the intrinsic at the function that `choose` names, as
    /// [`runtime_throw`](Self::runtime_throw) does.
    pub(crate) fn replace_throw(
        &mut self,
        call: Inst,
        choose: impl FnOnce(&mut Self) -> (&'static str, Vec<Value>),
    ) {
        self.goto(call);
        let (name, first) = choose(self);
        let args = [first.as_slice(), self.pos.func.dfg.inst_args(call)].concat();
        let callee = self.import_for(name, &args, &[]);
        self.redirect(call, callee, &args);
        // The runtime has the platform's convention, which has no tail calls.
        if let InstructionData::Call {
            opcode: opcode @ Opcode::ReturnCall,
            ..
        } = &mut self.pos.func.dfg.insts[call]
        {
            *opcode = Opcode::Call;
            self.pos.goto_after_inst(call);
            self.never_reached();
        }
    }

    /// Points a `func_addr` of the intrinsic at code in the convention that it was declared with.
    pub(crate) fn replace_throw_address(&mut self, inst: Inst, origin: Origin) {
        let InstructionData::FuncAddr { func_ref, .. } = self.pos.func.dfg.insts[inst] else {
            return;
        };
        let dfg = &self.pos.func.dfg;
        let declared = dfg.signatures[dfg.ext_funcs[func_ref].signature].clone();
        let callee = if needs_thunk(&declared, self.plan) {
            let (name, func) = thunk(&declared, origin, self.env);
            self.add_thunk(func);
            self.import(&name, self.plan.addresses_are_near, || declared)
        } else {
            self.import(origin.entries().plain, false, || declared)
        };
        self.pos.func.dfg.insts[inst] = InstructionData::FuncAddr {
            opcode: Opcode::FuncAddr,
            func_ref: callee,
        };
    }

    /// Has a thunk compiled beside the function, unless one of that name is already.
    pub(crate) fn add_thunk(&mut self, thunk: Function) {
        let thunks = &mut self.additions.thunks;
        if thunks.iter().all(|known| known.name != thunk.name) {
            thunks.push(thunk);
        }
    }
}

/// Whether the real symbol would misread a call with the declared signature.
pub(crate) fn needs_thunk(declared: &Signature, plan: &Plan) -> bool {
    plan.chain.is_passed_to_runtime() || *declared != plan.target.throw_signature()
}

/// A function that throws its arguments, and a name that is the same for every such function in
/// this convention. It reads only 32 bits of the tag, so it does not matter how that is extended.
pub(crate) fn thunk(
    declared: &Signature,
    origin: Origin,
    env: Environment<'_>,
) -> (String, Function) {
    let name = format!("{}{}", origin.entries().thunk_prefix, declared.call_conv);
    let func = write_function(&name, declared.clone(), env, |editor, exception| {
        let (callee, first) = editor.runtime_throw(origin);
        editor.call_noreturn(callee, &[first.as_slice(), &exception].concat());
    });
    (name, func)
}
