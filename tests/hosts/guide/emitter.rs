//! "Using your own emitter".

use cranelift_sjlj::Model;
use cranelift_sjlj::codegen::Context;
use cranelift_sjlj::frontend::FunctionBuilderContext;
use cranelift_sjlj::module::{Linkage, Module};

use super::front_end::{events, import, jit, link, words};

cases![a_cleanup_calls_a_method_of_the_emitter];

// The guide begins.
use std::cell::RefCell;
use std::rc::Rc;

use cranelift_sjlj::AnyModule;
use cranelift_sjlj::builder::{ScopeError, Scopes};
use cranelift_sjlj::codegen::ir::Value;
use cranelift_sjlj::frontend::FunctionBuilder;
use cranelift_sjlj::module::FuncId;

/// All that the front end needs to emit code, but for the builder and the scopes.
struct Emitter {
    module: Rc<RefCell<dyn AnyModule>>,
    /// For each of the language's types.
    destructors: Vec<FuncId>,
}

type Emitted = Result<(), ScopeError>;

impl Emitter {
    /// An ordinary method, which assignments use too.
    fn release(&self, s: &mut Scopes, b: &mut FunctionBuilder, ty: usize, value: Value) -> Emitted {
        let id = self.destructors[ty];
        let destructor = self.module.borrow_mut().declare_func_in_func(id, b.func);
        s.call(b, destructor, &[value]).map(drop)
    }

    fn own(
        self: &Rc<Self>,
        s: &mut Scopes,
        b: &mut FunctionBuilder,
        ty: usize,
        value: Value,
    ) -> Emitted {
        let this = Rc::clone(self);
        s.defer(b, move |s, b| this.release(s, b, ty, value))
            .map(drop)
    }
}
// The guide ends.

fn a_cleanup_calls_a_method_of_the_emitter(model: Model) {
    let module = Rc::new(RefCell::new(jit(model, &[])));
    let destructors = vec![import(&mut *module.borrow_mut(), "note", 1, 0)];
    let emitter = Rc::new(Emitter {
        module: module.clone(),
        destructors,
    });
    let (mut context, mut scratch) = (Context::new(), FunctionBuilderContext::new());
    context.func.signature = words(&*module.borrow(), 2, 0);
    let mut b = FunctionBuilder::new(&mut context.func, &mut scratch);
    let entry = b.create_block();
    b.append_block_params_for_function_params(entry);
    b.switch_to_block(entry);
    b.seal_block(entry);
    let mut scopes = Scopes::new(&mut *emitter.module.borrow_mut(), &mut b).unwrap();
    scopes.begin_scope(&mut b).unwrap();
    for value in b.block_params(entry).to_vec() {
        emitter.own(&mut scopes, &mut b, 0, value).unwrap();
    }
    scopes.return_(&mut b, &[]).unwrap();
    scopes.end_scope(&mut b).unwrap();
    scopes.finish().unwrap();

    let module = &mut *module.borrow_mut();
    b.finalize(module.target_config());
    let id = (module.declare_function("f", Linkage::Local, &context.func.signature)).unwrap();
    module.define_function(id, &mut context).unwrap();
    // SAFETY: this is its signature.
    let function: extern "C" fn(u64, u64) = unsafe { link(module, id) };
    function(1, 2);
    assert_eq!(events(), [2, 1]);
}
