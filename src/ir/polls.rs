//! Code that finds the poll word, and the two stubs that a poll's cold path calls.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{
    AbiParam, ArgumentPurpose, FuncRef, InstBuilder, Signature, StackSlot, UserFuncName, Value,
};
use cranelift_codegen::isa::CallConv;
use cranelift_sjlj_runtime::abi::{ExceptionWords, symbol};

use super::editor::{Editor, write_function};
use crate::abi::names::local;
use crate::abi::origin::Origin;
use crate::abi::thread_local::ThreadLocal;
use crate::plan::{Chain, Plan, ThreadAccess};
use crate::target::can_preserve_all;

/// In a [result](Editor::new_poll_result), the `i32` after the exception that says whether to throw it.
pub(crate) const MUST_THROW: i32 = size_of::<ExceptionWords>() as i32;

/// A function that asks the runtime what a poll is to do. It saves the registers, so that its callers
/// need not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PollStub {
    /// Throws the exception, if there is one.
    Throws,
    /// Writes a result to the address that is its first argument, and never throws.
    Reports,
}

impl PollStub {
    fn name(self) -> &'static str {
        match self {
            Self::Throws => local::POLL_AND_THROW,
            Self::Reports => local::POLL_AND_REPORT,
        }
    }

    fn signature(self, plan: &Plan) -> Signature {
        let pointer = plan.target.pointer;
        let mut signature = plan.target.c_signature(&[], &[]);
        // Where finding the word takes a call, the registers are lost already.
        if can_preserve_all(plan.target.arch) && plan.poll_word != Chain::Thread(ThreadAccess::Call)
        {
            signature.call_conv = CallConv::PreserveAll;
        }
        if self == Self::Reports {
            signature.params.push(AbiParam::new(pointer));
        }
        if plan.poll_word.is_in_vmctx() || plan.chain.is_in_vmctx() {
            let vmctx = AbiParam::special(pointer, ArgumentPurpose::VMContext);
            signature.params.push(vmctx);
        }
        signature
    }

    fn write(self, editor: &mut Editor<'_>, params: &[Value]) {
        match self {
            Self::Reports => {
                let must_throw = editor.ask_runtime(0, params[0]);
                editor.store(must_throw, params[0], MUST_THROW);
            }
            Self::Throws => editor.throw_if_stopped(0),
        }
        editor.ins().return_(&[]);
    }
}

impl Editor<'_> {
    /// The stack pointer and the threshold. The optimiser must not see either.
    pub(crate) fn poll_operands(&mut self) -> (Value, Value) {
        let pointer = self.pointer;
        let (base, offset) = self.poll_word(None);
        let stack_pointer = self.ins().get_stack_pointer(pointer);
        (stack_pointer, self.load(pointer, base, offset))
    }

    /// Throws an overflow unless `frame` more bytes fit on the stack, and goes on in a new block. It is for
    /// a companion, which finds a thread-local by a call.
    pub(crate) fn check_room(&mut self, frame: u32) {
        let (pointer, next) = (self.pointer, self.new_block());
        let (base, offset) = self.poll_word(Some(ThreadAccess::Call));
        let (threshold, here) = (
            self.load(pointer, base, offset),
            self.ins().get_stack_pointer(pointer),
        );
        let lowest = self.ins().iadd_imm_s(here, -i64::from(frame));
        let is_near = self.ins().icmp(IntCC::UnsignedLessThan, lowest, threshold);
        let slowly = self.write_cold_block(|editor| {
            editor.throw_if_stopped(frame);
            editor.ins().jump(next, &[]);
        });
        self.ins().brif(is_near, slowly, &[], next, &[]);
        self.pos.goto_bottom(next);
    }

    fn throw_if_stopped(&mut self, frame: u32) {
        let result = self.new_poll_result();
        let address = self.slot_address(result, 0);
        let must_throw = self.ask_runtime(frame, address);
        let throw = self.write_block(|editor| {
            let (callee, first) = editor.runtime_throw(Origin::Throw);
            let exception = editor.load_exception(result);
            editor.call_noreturn(callee, &[first.as_slice(), &exception].concat());
        });
        self.leave_if(must_throw, throw);
    }

    /// Whether to throw the exception that is then at `result`.
    fn ask_runtime(&mut self, frame: u32, result: Value) -> Value {
        let (pointer, word) = (self.pointer, self.poll_word(Some(ThreadAccess::Call)));
        let word = self.displace(word);
        let (here, frame) = (
            self.ins().get_stack_pointer(pointer),
            self.constant(pointer, frame),
        );
        self.ask(symbol::POLL, &[word, here, frame, result], I32)
    }

    /// A base and an offset. A thread-local is reached by `access`, or else in the cheapest way.
    fn poll_word(&mut self, access: Option<ThreadAccess>) -> (Value, i32) {
        let place = match (self.plan.poll_word, access) {
            (Chain::Thread(_), Some(access)) => Chain::Thread(access),
            (place, _) => place,
        };
        self.locate(place, ThreadLocal::PollWord, symbol::GLOBAL_POLL_WORD)
    }

    /// Room for an exception, and for whether it is to be thrown.
    pub(crate) fn new_poll_result(&mut self) -> StackSlot {
        self.new_slot(MUST_THROW as u32 + I32.bytes(), 3)
    }

    /// Gives the function this stub as a companion. Returns it, and its last argument if it has one.
    pub(crate) fn poll_stub(&mut self, stub: PollStub) -> (FuncRef, Option<Value>) {
        let (name, signature) = (
            UserFuncName::testcase(stub.name()),
            stub.signature(self.plan),
        );
        if self.additions.thunks.iter().all(|known| known.name != name) {
            let write = |editor: &mut Editor<'_>, params: Vec<Value>| stub.write(editor, &params);
            let func = write_function(stub.name(), signature.clone(), self.env, write);
            self.additions.thunks.push(func);
        }
        let vmctx = (self.pos.func.special_param(ArgumentPurpose::VMContext))
            .filter(|_| signature.uses_special_param(ArgumentPurpose::VMContext));
        let callee = self.import(stub.name(), self.plan.calls_are_near, || signature);
        if stub == PollStub::Reports {
            self.additions.nothrow.insert(callee);
        }
        (callee, vmctx)
    }
}
