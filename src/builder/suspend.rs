//! Leaving a function for a while. The compiler [does the rest](crate::Intrinsic::Suspend).

use cranelift_codegen::ir::{AbiParam, ExtFuncData, ExternalName, InstBuilder, Signature, Value};
use cranelift_codegen::isa::CallConv;
use cranelift_frontend::FunctionBuilder;

use super::blocks::{open_block, types_of};
use super::error::{Result, ScopeError};
use super::scopes::Scopes;
use crate::facts::Intrinsic;

impl Scopes {
    /// Returns `results` to the caller without running any cleanup or `finally`, as a generator does when it
    /// yields. When the function is next called with the same `frame`, it goes on from here, in the same scopes.
    /// This returns the arguments of that call.
    ///
    /// Every value, `Variable` and stack slot keeps its contents, and so does a result or an exception that
    /// waits for a `finally`. To throw into a generator or to close it, pass an argument that says so, and
    /// after this call [`throw`](Self::throw) or [`return_`](Self::return_).
    ///
    /// `frame` is a parameter of the function. Once that is defined,
    /// [`frame_of`](crate::SjljModule::frame_of) says how much memory it must point to.
    pub fn suspend(
        &mut self,
        builder: &mut FunctionBuilder,
        frame: Value,
        results: &[Value],
    ) -> Result<Vec<Value>> {
        open_block(builder)?;
        let returns = builder
            .func
            .signature
            .returns
            .iter()
            .map(|it| it.value_type);
        if !returns.eq(types_of(builder, results)) || types_of(builder, &[frame]) != [self.word] {
            return Err(ScopeError::WrongTypes(
                "`suspend` takes an address, and values of the function's result types",
            ));
        }
        let suspend = *self.suspend.get_or_insert_with(|| {
            let (own, plain) = (&builder.func.signature, |it: &AbiParam| {
                AbiParam::new(it.value_type)
            });
            let results = own.returns.iter().map(plain);
            let signature = Signature {
                params: [AbiParam::new(self.word)]
                    .into_iter()
                    .chain(results)
                    .collect(),
                returns: own.params.iter().map(plain).collect(),
                // It takes every type on every target.
                call_conv: CallConv::Tail,
            };
            let signature = builder.import_signature(signature);
            builder.import_function(ExtFuncData {
                name: ExternalName::testcase(Intrinsic::Suspend.name()),
                signature,
                colocated: false,
                patchable: false,
            })
        });
        let call = builder.ins().call(suspend, &[&[frame], results].concat());
        self.audit.approve(call);
        Ok(builder.inst_results(call).to_vec())
    }
}
