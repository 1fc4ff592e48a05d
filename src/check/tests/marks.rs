//! The builder helpers' tag for native exceptions, which the lowering and the proof must read alike.

use cranelift_codegen::ir::Function;
use cranelift_codegen::settings;

use crate::tag::{FINALLY, NATIVE};
use crate::{Compiler, Config, Model};

#[test]
fn the_builders_native_tag_is_ordinary_until_the_function_is_marked() {
    let text = format!(
        "function %f() {{
            sig0 = ()
            fn0 = %work sig0
        block0:
            try_call fn0(), sig0, block1, [{}: block1]
        block1:
            return
        }}",
        NATIVE.tag()
    );
    let flags = settings::Flags::new(settings::builder());
    let isa = cranelift_native::builder().unwrap().finish(flags).unwrap();
    let compiler = Compiler::new(&*isa, Config::default().model(Model::Personality)).unwrap();
    let is_native = |func: &Function| {
        let tables = compiler.describe(func).unwrap().tables;
        tables.contains("panics and foreign exceptions")
    };

    let mut func = cranelift_reader::parse_functions(&text).unwrap().remove(0);
    FINALLY.mark(&mut func);
    assert!(!is_native(&func));
    NATIVE.mark(&mut func);
    assert!(is_native(&func));
}
