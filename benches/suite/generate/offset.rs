//! Where functions fall in their cache lines.

use anyhow::Result;
use cranelift_module::{FuncId, Module};
use cranelift_sjlj::SjljModule;
use cranelift_sjlj::jit::JITModule;
use cranelift_sjlj::object::ObjectModule;

/// A module that can be given padding, as the bytes of a function.
pub trait Padded: Module {
    fn allow_bytes(&mut self, _: FuncId) {}
}

impl Padded for JITModule {}
impl Padded for ObjectModule {}
impl<M: Module> Padded for SjljModule<M> {
    fn allow_bytes(&mut self, function: FuncId) {
        self.assume_no_handlers(function);
    }
}

/// How far into a cache line every function starts. Where a loop falls in its lines can change its
/// speed by a fifth, so each peer is built at every offset and its best counts.
#[derive(Clone, Copy, Default)]
pub struct Offset(pub usize);

impl Offset {
    pub const ALL: [Self; 4] = [Self(0), Self(16), Self(32), Self(48)];
    /// The alignment that all of them keep.
    pub const STEP: u64 = 16;
    pub const LINE: usize = 64;

    /// Pads `module` so that its next function starts here.
    pub fn pad(self, module: &mut dyn Padded) -> Result<()> {
        let padding = module.declare_anonymous_function(&module.make_signature())?;
        module.allow_bytes(padding);
        let bytes = vec![0; Self::LINE + self.0];
        Ok(module.define_function_bytes(padding, Self::LINE as u64, &bytes, &[])?)
    }
}
