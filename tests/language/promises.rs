//! A promise that a function from `helpers!` does not throw is refused, in an object.

use anyhow::{Result, ensure};
use cranelift_sjlj::codegen::Context;
use cranelift_sjlj::module::{Linkage, Module, default_libcall_names};
use cranelift_sjlj::object::ObjectBuilder;
use cranelift_sjlj::runtime::{Exception, helpers};
use cranelift_sjlj::{Config, SjljModule};
use libtest_mimic::Trial;

use crate::source::target;
use crate::support::{Build, Model, Run, X86_64, examples, trial};

/// This program has Toss's helpers, and so refuses the object. The tool lacks them, and so the linker does.
fn a_promise_about_a_helper_is_refused() -> Result<()> {
    let source = |callee| {
        format!(
            "function %caller(i64) {{\nfn0 = %{callee}(i64)\nblock0(v0: i64):\ncall fn0(v0)\nreturn\n}}"
        )
    };
    for (callee, is_helper) in [("toss_print_text", true), ("toss_drop_array", false)] {
        let builder = ObjectBuilder::new(target("none", true)?, "test", default_libcall_names())?;
        let mut module = SjljModule::object(builder, Config::default())?;
        let func = cranelift_reader::parse_functions(&source(callee))?.remove(0);
        let import = module.declare_function(callee, Linkage::Import, &func.signature)?;
        let caller = module.declare_function("caller", Linkage::Export, &func.signature)?;
        module.assume_nothrow(import);
        module.define_function(caller, &mut Context::for_function(func))?;
        ensure!(module.is_helper(import) == is_helper && module.finish().is_err() == is_helper);

        // Two objects may make the same promise.
        let build = Build::new(&X86_64, Model::Direct)?;
        let mut inputs = Vec::new();
        for name in ["first", "second"] {
            let clif = build.write(
                &format!("{name}.clif"),
                source(callee).replace("caller", name),
            )?;
            inputs.push(build.compile(clif, &["--nothrow", callee])?);
        }
        inputs.push(examples()?.join("libtoss_start.a"));
        let linked = build
            .linker("program", &inputs)
            .arg("-Wl,--unresolved-symbols=ignore-all")
            .run()?;
        match is_helper {
            true => linked
                .failure()?
                .stderr_has("sjlj_helper_promised_not_to_throw.toss_print_text")?,
            false => linked.success()?,
        };
    }
    Ok(())
}

macro_rules! forwarded {
    ($(#[$attribute:meta])* $name:ident) => {
        helpers! { $(#[$attribute])* fn $name() -> Result<(), Exception> { Ok(()) } }
    };
}
forwarded!(
    #[unsafe(no_mangle)]
    helper_through_a_macro
);
forwarded!(
    #[unsafe(export_name = "helper_renamed")]
    helper_not_by_this_name
);
helpers! {
    #[cfg_attr(test, unsafe(no_mangle))]
    fn helper_under_a_condition() -> Result<(), Exception> { Ok(()) }
    #[unsafe(no_mangle)]
    fn r#become() -> Result<(), Exception> { Ok(()) }
}

fn an_object_knows_a_helper_however_it_is_exported() -> Result<()> {
    let builder = ObjectBuilder::new(target("none", true)?, "test", default_libcall_names())?;
    let mut module = SjljModule::object(builder, Config::default())?;
    let mut is_helper = |name| {
        let import = module.declare_function(name, Linkage::Import, &module.make_signature());
        import.is_ok_and(|import| module.is_helper(import))
    };
    for name in [
        "helper_through_a_macro",
        "helper_renamed",
        "helper_under_a_condition",
        "become",
    ] {
        ensure!(is_helper(name), "{name} is missed");
    }
    ensure!(!is_helper("helper_not_by_this_name"));
    Ok(())
}

pub fn trials() -> Vec<Trial> {
    vec![
        trial(
            "promises::refused",
            &X86_64.needs(Model::Direct),
            a_promise_about_a_helper_is_refused,
        ),
        trial(
            "promises::exports",
            &[],
            an_object_knows_a_helper_however_it_is_exported,
        ),
    ]
}
