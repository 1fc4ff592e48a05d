//! "Adopt the module".

use cranelift_sjlj::Model;

use super::front_end::{check_guard, install, write_fail, write_guard};

cases![the_module_lowers_what_it_is_given];

// The guide begins.
use cranelift_sjlj::jit::{JITBuilder, JITModule};
use cranelift_sjlj::{Config, SjljModule, module::default_libcall_names};

fn new_module(config: Config) -> anyhow::Result<SjljModule<JITModule>> {
    let builder = JITBuilder::new(default_libcall_names())?;
    Ok(SjljModule::jit(builder, config)?)
}
// The guide ends.

fn the_module_lowers_what_it_is_given(model: Model) {
    let module = &mut new_module(Config::default().model(model)).unwrap();
    let fail = write_fail(module);
    let guard = write_guard(module, "guard", fail.0);
    let [_, guard] = [fail, guard].map(|function| install(module, function));
    check_guard(module, guard);
}
