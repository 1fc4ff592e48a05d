//! A throw's usual way in the direct model: straight to the newest context. The emitted runtime
//! and inlined rethrows are both made of this.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{AbiParam, Block, InstBuilder, Signature, Value, types};
use cranelift_codegen::isa::CallConv;
use cranelift_sjlj_runtime::abi::{DirectContext, LLVM_LINK, LandingRecord};

use super::editor::Editor;
use crate::abi::layout::offset;
use crate::abi::names::local;

impl Editor<'_> {
    /// Lands in the newest context. Goes to `slowly` instead if there is none, if it is of another
    /// kind, or if there is a hook to run.
    pub(crate) fn land_or(&mut self, slowly: Block, chain: Value, exception: [Value; 3]) {
        let head = self.load(self.pointer, chain, 0);
        self.leave_unless(head, slowly);
        self.land_in_head_or(slowly, (chain, head), exception);
    }

    /// The same, for a chain that is not empty.
    pub(crate) fn land_in_head_or(
        &mut self,
        slowly: Block,
        (chain, head): (Value, Value),
        exception: [Value; 3],
    ) {
        let hooked = self.active_hooks(self.pointer);
        let kind = self.ins().band_imm_u(head, LLVM_LINK as i64);
        let obstacles = self.ins().bor(hooked, kind);
        self.leave_if(obstacles, slowly);
        self.land(chain, head, exception);
    }

    /// Takes `context`, which is the head of `chain`, off it and enters its landing.
    pub(crate) fn land(&mut self, chain: Value, context: Value, [tag, first, second]: [Value; 3]) {
        let pointer = self.pointer;
        let previous = self.load(pointer, context, offset!(DirectContext, previous));
        self.store(previous, chain, 0);
        let word = self.load(pointer, context, offset!(DirectContext, landing));
        let past_record = self.constant(pointer, LandingRecord::CODE as u32);
        let code = self.ins().isub(past_record, word);

        // It does not return, so it need not cost the function a saved register.
        let marker = self.import(local::ENTER, true, || Signature {
            params: [types::I32, pointer, pointer, pointer, pointer]
                .map(AbiParam::new)
                .into(),
            returns: Vec::new(),
            call_conv: CallConv::PreserveAll,
        });
        self.ins()
            .call(marker, &[tag, first, second, context, code]);
        // A block that ends in a trap counts as cold, and in the runtime this is the hot path.
        let end = self.write_block(Self::never_reached);
        self.ins().jump(end, &[]);
    }

    /// Goes to `exit` if `value` is zero.
    pub(crate) fn leave_unless(&mut self, value: Value, exit: Block) {
        let is_zero = self.ins().icmp_imm_u(IntCC::Equal, value, 0);
        self.leave_if(is_zero, exit);
    }

    /// Goes to `exit` if `condition` holds.
    ///
    /// Otherwise goes on in a new block, which Cranelift lays out next as it is on the else edge.
    pub(crate) fn leave_if(&mut self, condition: Value, exit: Block) {
        // Without a block of its own, the exit's moves would stand in the way.
        let leaving = self.write_block(|editor| {
            editor.ins().jump(exit, &[]);
        });
        let next = self.new_block();
        self.ins().brif(condition, leaving, &[], next, &[]);
        self.pos.goto_bottom(next);
    }
}
