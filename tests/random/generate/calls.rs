//! Calls, exception tables and throws.

use cranelift_sjlj::codegen::ir::{
    AbiParam, BlockArg, ExceptionTableData, ExceptionTableItem, ExceptionTag, ExtFuncData,
    ExternalName, FuncRef, Function, InstBuilder, SigRef, TrapCode, Value, types::*,
};
use cranelift_sjlj::codegen::isa::CallConv;

use super::control::{Body, Edge};
use super::helpers::Helper;
use super::{CLEANUP_TAG, Dialect, FILTERS, Kind, NATIVE_TAG, Prototype, TAGS};

const WORD: Kind = Kind::Data(I64);

/// An item of an exception table.
#[derive(Clone)]
pub(super) enum Clause {
    Context(Value),
    /// With no tag, the `default` handler.
    Handler(Option<u32>, Edge),
}

/// `sjlj_caught_tag`, `sjlj_throw` and `sjlj_rethrow`.
pub(super) fn intrinsics(dialect: &Dialect) -> [Prototype; 3] {
    let for_throw = dialect.intrinsic_convention;
    // This one cannot have a result.
    let for_tag = if for_throw == CallConv::PreserveAll {
        CallConv::Fast
    } else {
        for_throw
    };
    let mut caught_tag = Prototype::new(dialect, "sjlj_caught_tag".into(), for_tag, Vec::new());
    caught_tag.signature.returns.push(AbiParam::new(I32));
    let exception = vec![Kind::Data(I32), WORD, WORD];
    let [throw, rethrow] = ["sjlj_throw", "sjlj_rethrow"]
        .map(|name| Prototype::new(dialect, name.into(), for_throw, exception.clone()));
    [caught_tag, throw, rethrow]
}

impl Prototype {
    pub(super) fn import_into(&self, function: &mut Function, colocated: bool) -> FuncRef {
        let signature = function.import_signature(self.signature.clone());
        function.import_function(ExtFuncData {
            name: ExternalName::testcase(&self.name),
            signature,
            colocated,
            patchable: false,
        })
    }
}

/// A call that is ready to be made in any of the three ways.
pub(super) struct Call {
    pub callee: FuncRef,
    pub signature: SigRef,
    /// Present for an indirect call.
    pub address: Option<Value>,
    pub args: Vec<Value>,
}

impl Body<'_, '_> {
    fn caught_tag_index(&self) -> usize {
        self.callees.len() - 3
    }

    /// Either may throw anything, but handlers rethrow more often.
    fn throw_index(&mut self) -> usize {
        let odds = if self.scope.payload.is_some() { 2 } else { 6 };
        self.caught_tag_index() + 1 + usize::from(self.dice.one_in(odds))
    }

    pub fn import(&mut self, callee: usize) -> FuncRef {
        let colocated = callee < self.caught_tag_index() && !self.dice.one_in(4);
        *self.imports[callee]
            .get_or_insert_with(|| self.callees[callee].import_into(self.cursor.func, colocated))
    }

    /// A function of the program that suits, and that cannot recurse for ever.
    fn callee(&mut self, suits: impl Fn(&Prototype) -> bool) -> Option<usize> {
        let candidates = (0..self.caught_tag_index()).filter(|&index| {
            let callee = &self.callees[index];
            (index > self.index || callee.is_recursive) && suits(callee)
        });
        self.dice.pick_any(candidates)
    }

    fn prepare(&mut self, index: usize, argument: impl Fn(&mut Self, Kind) -> Value) -> Call {
        let is_throw = index > self.caught_tag_index();
        let args = match is_throw {
            true => self.exception().to_vec(),
            false => Vec::from_iter(
                self.callees[index]
                    .params
                    .clone()
                    .into_iter()
                    .map(|kind| argument(self, kind)),
            ),
        };
        // The real `sjlj_throw` knows only the thread's chain, and `sjlj_caught_tag` has no address.
        let has_address =
            index < self.caught_tag_index() || is_throw && self.dialect.has_thread_chain();
        let callee = self.import(index);
        Call {
            callee,
            signature: self.cursor.func.dfg.ext_funcs[callee].signature,
            address: (has_address && self.dice.one_in(4)).then(|| self.value(Kind::Code(index))),
            args,
        }
    }

    pub fn plain_call(&mut self, call: &Call) -> Vec<Value> {
        let inst = match call.address {
            Some(address) => self
                .ins()
                .call_indirect(call.signature, address, &call.args),
            None => self.ins().call(call.callee, &call.args),
        };
        self.cursor.func.dfg.inst_results(inst).to_vec()
    }

    pub fn call(&mut self) {
        self.ensure_chain();
        let may_throw = self.may_throw();
        let Some(index) = self.callee(|callee| may_throw || !callee.may_throw) else {
            return;
        };
        let call = self.prepare(index, Self::value);
        let callee = &self.callees[index];
        let returns_address = callee.has_sret()
            && self.dialect.is_x86()
            && callee.signature.call_conv != CallConv::PreserveAll;
        if returns_address && call.address.is_some() {
            return self.call_for_struct_address(call);
        }
        let results = self.plain_call(&call);
        self.define(&results);
        self.observe(&results);
    }

    /// On x86-64 an `sret` function returns its pointer, which only a caller that spells the
    /// signature out can see.
    fn call_for_struct_address(&mut self, mut call: Call) {
        let mut signature = self.cursor.func.dfg.signatures[call.signature].clone();
        signature.params[0] = AbiParam::new(I64);
        signature.returns.push(AbiParam::new(I64));
        call.signature = self.cursor.func.import_signature(signature);
        let returned = self.plain_call(&call)[0];
        let difference = self.ins().isub(returned, call.args[0]);
        self.observe(&[difference]);
    }

    pub fn tail_call(&mut self) {
        let own = self.prototype().clone();
        let Some(index) = self.callee(|callee| {
            callee.can_tail_call()
                && callee.signature.returns == own.signature.returns
                && (own.may_throw || !callee.may_throw)
        }) else {
            return self.ret();
        };
        // This frame's slots are about to vanish.
        let call = self.prepare(index, |body, kind| match kind {
            Kind::Pointer => body.pointer_into_memory(),
            _ => body.value(kind),
        });
        self.pop_shadow();
        match call.address {
            Some(address) => self
                .ins()
                .return_call_indirect(call.signature, address, &call.args),
            None => self.ins().return_call(call.callee, &call.args),
        };
    }

    pub fn throw(&mut self) {
        let index = self.throw_index();
        let call = self.prepare(index, Self::value);
        self.plain_call(&call);
        self.ins().trap(TrapCode::unwrap_user(1));
    }

    pub fn read_caught_tag(&mut self) -> Value {
        let call = self.prepare(self.caught_tag_index(), Self::value);
        self.plain_call(&call)[0]
    }

    /// An inlined function shares the tag with its caller, so there only the top of a handler
    /// may read it.
    fn caught_tag(&mut self) -> Option<Value> {
        match self.dialect.features.inlines {
            true => self.scope.tag,
            false => Some(self.read_caught_tag()),
        }
    }

    pub fn observe_caught_tag(&mut self) {
        let tag = Vec::from_iter(self.caught_tag());
        self.define(&tag);
        self.observe(&tag);
    }

    /// A rethrow, or a new exception whose tag is known only at run time or is a constant.
    fn exception(&mut self) -> [Value; 3] {
        if let Some([first, second]) = self.scope.payload.filter(|_| self.dice.one_in(2))
            && let Some(tag) = self.caught_tag()
        {
            return [tag, first, second];
        }
        let tag = if self.dice.one_in(3) {
            let bits = self.unpredictable_word();
            let bits = self.ins().band_imm_u(bits, 3);
            self.ins().ireduce(I32, bits)
        } else {
            let tag = match self.dice.below(24) {
                23 => self.dice.pick(&[NATIVE_TAG, CLEANUP_TAG, FILTERS[0].0]),
                20.. => u32::MAX,
                _ => self.tag(),
            };
            self.ins().iconst(I32, i64::from(tag))
        };
        [tag, self.word(), self.word()]
    }

    fn tag(&mut self) -> u32 {
        TAGS[self.dice.count(3, TAGS.len() - 1)]
    }

    pub fn try_call(&mut self) {
        self.ensure_chain();
        let parked = self.dice.one_in(6).then(|| self.swap_argument()).flatten();
        let call = match parked {
            Some(parked) => self.prepare_helper(Helper::SwapChain, &[parked]),
            None => self.protected_call(),
        };
        self.choose_clauses();
        let mut items = Vec::from_iter(self.scope.clauses.clone().iter().map(
            |clause| match clause {
                Clause::Context(value) => ExceptionTableItem::Context(*value),
                Clause::Handler(None, edge) => ExceptionTableItem::Default(self.block_call(edge)),
                Clause::Handler(Some(tag), edge) => {
                    ExceptionTableItem::Tag(ExceptionTag::from_u32(*tag), self.block_call(edge))
                }
            },
        ));
        let is_context = |item: &_| matches!(item, ExceptionTableItem::Context(_));
        if self.dialect.features.inlines && items.iter().any(is_context) {
            // The inliner appends the caller's items, which must not inherit a context.
            items.push(ExceptionTableItem::Context(self.ins().iconst(I64, 0)));
        }
        if parked.is_some() {
            self.note_swap();
        }

        let results = (0..).zip(&self.cursor.func.dfg.signatures[call.signature].returns);
        let results = Vec::from_iter(
            results.map(|(i, r)| (BlockArg::TryCallRet(i), Kind::Data(r.value_type))),
        );
        let normal = self.edge(&results);
        let table = ExceptionTableData::new(call.signature, self.block_call(&normal), items);
        let table = self.cursor.func.dfg.exception_tables.push(table);
        match call.address {
            Some(address) => self.ins().try_call_indirect(address, &call.args, table),
            None => self.ins().try_call(call.callee, &call.args, table),
        };
    }

    fn protected_call(&mut self) -> Call {
        let index = match self.dice.below(32) {
            31 if !self.dialect.features.inlines => self.caught_tag_index(),
            27.. => self.throw_index(),
            _ => self.callee(|_| true).unwrap_or_else(|| self.throw_index()),
        };
        self.prepare(index, Self::value)
    }

    /// Keeps the enclosing try's clauses, nests new ones inside them, or starts afresh.
    fn choose_clauses(&mut self) {
        let mut outer = std::mem::take(&mut self.scope.clauses);
        outer.retain(|clause| match clause {
            Clause::Context(_) => true,
            Clause::Handler(_, edge) => self.may_repeat(edge),
        });
        let mut clauses = Vec::new();
        if outer.is_empty() || self.dice.one_in(2) {
            for _ in 0..self.dice.count(2, 7) + usize::from(!self.dice.one_in(8)) {
                clauses.push(self.clause());
            }
            if self.dice.one_in(2) {
                outer.clear();
            }
        }
        clauses.append(&mut outer);
        let catches_all = |clause: &Clause| matches!(clause, Clause::Handler(None, _));
        if !self.may_throw() && !clauses.iter().any(catches_all) {
            clauses.push(self.handler(None));
        }
        self.scope.clauses = clauses;
    }

    fn clause(&mut self) -> Clause {
        // An exception has to pass a context, and then meet a tag, for the inliner to matter.
        let least = if self.dialect.features.inlines && self.dice.one_in(2) {
            4
        } else {
            0
        };
        let tag = match self.dice.within(least..=12) {
            0..=1 => None,
            2 => Some(CLEANUP_TAG),
            3 => Some(self.dice.pick(&FILTERS).0),
            4..=6 if self.dialect.has_matcher => return Clause::Context(self.word()),
            12 => Some(NATIVE_TAG),
            _ => Some(self.tag()),
        };
        self.handler(tag)
    }

    fn handler(&mut self, tag: Option<u32>) -> Clause {
        let payload = [0, 1].map(|word| (BlockArg::TryCallExn(word), WORD));
        Clause::Handler(tag, self.edge(&payload))
    }
}
