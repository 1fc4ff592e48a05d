//! Compiling CLIF text in the JIT.

use std::collections::HashMap;
use std::env;

use cranelift_reader::{ParseOptions, parse_test};
use cranelift_sjlj::codegen::Context;
use cranelift_sjlj::codegen::ir::ExceptionTag;
use cranelift_sjlj::codegen::settings::{self, Configurable};
use cranelift_sjlj::jit::{JITBuilder, JITModule};
use cranelift_sjlj::module::{Linkage, Module, default_libcall_names};
use cranelift_sjlj::{Config, SjljModule, Stats, TagKind};

pub const CLEANUP: u32 = 99;
const ALL_BUT_ONE: u32 = 98;
const NATIVE: u32 = 97;

/// Names the ISA flags to enable, between commas.
pub const ISA_FLAGS: &str = "SJLJ_TEST_ISA_FLAGS";

/// Host functions, by the names that the code imports.
pub type Imports<'a> = &'a [(&'a str, *const u8)];

/// An empty module for this machine, with the shared `flags` enabled.
pub fn module(config: Config, flags: &[&str], imports: Imports) -> SjljModule<JITModule> {
    let mut shared = settings::builder();
    shared.set("opt_level", "speed").unwrap();
    flags.iter().for_each(|flag| shared.enable(flag).unwrap());
    let mut isa = cranelift_native::builder().unwrap();
    for flag in env::var(ISA_FLAGS)
        .unwrap_or_default()
        .split_terminator(',')
    {
        isa.enable(flag).unwrap();
    }
    let isa = isa.finish(settings::Flags::new(shared)).unwrap();
    let mut builder = JITBuilder::with_isa(isa, default_libcall_names());
    builder.symbols(imports.iter().copied());

    let mut module = SjljModule::jit(builder, config).unwrap();
    let tag = ExceptionTag::from_u32;
    module.describe_tag(tag(CLEANUP), TagKind::Cleanup);
    module.describe_tag(tag(ALL_BUT_ONE), TagKind::Filter(vec![tag(1)]));
    module.describe_tag(tag(NATIVE), TagKind::Native);
    module
}

/// Compiled functions, which stay in memory until the process ends.
pub struct Program {
    addresses: HashMap<String, usize>,
    pub stats: Stats,
}

impl Program {
    pub fn new(mut module: SjljModule<JITModule>, sources: &[&str]) -> Self {
        let options = ParseOptions {
            default_calling_convention: module.isa().default_call_conv(),
            ..ParseOptions::default()
        };
        let source = sources.concat();
        let mut ids = Vec::new();
        for (function, _) in parse_test(&source, options).unwrap().functions {
            let name = function.name.to_string().replace('%', "");
            let id = module
                .declare_function(&name, Linkage::Export, &function.signature)
                .unwrap();
            ids.push((name, id, function));
        }
        for (_, id, function) in &ids {
            module
                .define_function(*id, &mut Context::for_function(function.clone()))
                .unwrap();
        }
        module.finalize_definitions().unwrap();
        let addresses = ids
            .into_iter()
            .map(|(name, id, _)| (name, module.get_finalized_function(id) as usize));
        Self {
            addresses: addresses.collect(),
            stats: module.stats(),
        }
    }

    /// # Safety
    ///
    /// `F` is a function pointer with that function's signature.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> F {
        // SAFETY: the caller's contract.
        unsafe { std::mem::transmute_copy(&self.addresses[name]) }
    }
}
