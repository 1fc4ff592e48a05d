//! The lower-level entry: compiling on several threads, and placing code oneself.

use cranelift_sjlj::codegen::ir::UserFuncName;
use cranelift_sjlj::module::{ModuleReloc, ModuleRelocTarget};
use cranelift_sjlj::{
    ChainLocation, Compiled, Compiler, ImportKind, Model, PartKind, RelocationTarget,
};

use super::*;

#[test]
fn threads_share_a_modules_compiler() {
    let mut module = jit();
    let functions = [RISKY, GUARD].map(|text| {
        let mut func = parse(text);
        let id = declare(&mut module, &func, Linkage::Export);
        func.name = UserFuncName::user(0, id.as_u32());
        (id, func)
    });
    let compiler = module.compiler();
    let compiled = std::thread::scope(|scope| {
        let workers = functions.map(|(id, func)| {
            scope.spawn(move || (id, compiler.compile(&mut Context::for_function(func))))
        });
        workers.map(|worker| worker.join().unwrap())
    });
    let guard = compiled[1].0;
    for (id, compiled) in compiled {
        module.define_compiled(id, compiled.unwrap()).unwrap();
    }
    assert_eq!(run(&mut module, guard, 8), Ok(16));
    let stats = module.stats();
    assert_eq!(
        (
            stats.calls_replaced,
            stats.throws,
            stats.values_spilled,
            stats.contexts
        ),
        (1, 1, 1, 1)
    );
}

#[test]
fn code_from_another_compiler_is_refused() {
    let other = Compiler::new(&*host(&[]), Config::default().model(Model::Abort)).unwrap();
    let compiled = other
        .compile(&mut Context::for_function(parse(GUARD)))
        .unwrap();
    let mut module = jit();
    let id = declare(&mut module, &parse(GUARD), Linkage::Export);
    assert!(
        module
            .define_compiled(id, compiled)
            .is_err_and(|error| error.to_string().contains("another module"))
    );
}

/// A loader that knows nothing of exceptions. A plain JIT stands in for its memory and relocations.
fn load(compiled: Compiled, risky: Option<*const u8>) -> *const u8 {
    let mut builder = JITBuilder::with_isa(host(&[]), default_libcall_names());
    for import in &compiled.imports {
        assert_ne!(import.kind, ImportKind::ThreadLocal);
        builder.symbol(&import.name, import.runtime_address().or(risky).unwrap());
    }
    let mut memory = JITModule::new(builder);
    let any = memory.make_signature();
    let imports: Vec<_> = compiled
        .imports
        .iter()
        .map(|import| {
            memory
                .declare_function(&import.name, Linkage::Import, &any)
                .unwrap()
        })
        .collect();
    let parts: Vec<_> = compiled
        .parts
        .iter()
        .map(|_| memory.declare_anonymous_function(&any).unwrap())
        .collect();
    for (part, &id) in compiled.parts.iter().zip(&parts) {
        let relocations = part.relocations.iter().map(|relocation| {
            let name: ModuleRelocTarget = match relocation.target {
                RelocationTarget::Import(index) => imports[index].into(),
                RelocationTarget::Part(index) => parts[index].into(),
                ref other => panic!("unexpected {other:?}"),
            };
            ModuleReloc {
                offset: relocation.offset,
                kind: relocation.kind,
                name,
                addend: relocation.addend,
            }
        });
        memory
            .define_function_bytes(
                id,
                part.alignment,
                &part.bytes,
                &relocations.collect::<Vec<_>>(),
            )
            .unwrap();
    }
    memory.finalize_definitions().unwrap();
    memory.get_finalized_function(parts[0])
}

#[test]
fn a_loader_of_ones_own_finds_the_rethrow() {
    let rethrows = parse(&RISKY.replace("sjlj_throw", "sjlj_rethrow"));
    for model in [Model::Direct, Model::Personality] {
        let config = Config::default()
            .model(model)
            .chain(ChainLocation::ThreadLocalByCall);
        let compiler = Compiler::new(&*host(&[]), config).unwrap();
        let compiled = compiler.compile(&mut Context::for_function(rethrows.clone()));
        let compiled = compiled.unwrap();
        assert_eq!(compiled.stats.throws, 1);
        let mut imports = compiled.imports.iter();
        assert!(imports.any(|import| import.name == "sjlj_rethrow"));
        assert_eq!(
            call(load(compiled, None), 3),
            Err(Exception::new(7, [3, 3]))
        );
    }
}

#[test]
fn a_loader_of_ones_own() {
    for model in [Model::Direct, Model::Personality] {
        let config = Config::default()
            .model(model)
            .chain(ChainLocation::ThreadLocalByCall);
        let compiler = Compiler::new(&*host(&[]), config).unwrap();
        let [risky, guard] = [RISKY, GUARD].map(|text| {
            compiler
                .compile(&mut Context::for_function(parse(text)))
                .unwrap()
        });
        assert_eq!((guard.body, &guard.parts[0].kind), (0, &PartKind::Code));
        assert!(guard.parts[0].unwind_info.is_some());
        assert_eq!(
            guard.parts.iter().any(|part| part.kind == PartKind::Tables),
            model == Model::Personality
        );

        let risky = load(risky, None);
        assert_eq!(call(risky, 3), Err(Exception::new(7, [3, 3])));
        assert_eq!(call(load(guard, Some(risky)), 3), Ok(6));
    }
}
