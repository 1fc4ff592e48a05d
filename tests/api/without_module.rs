//! The lower-level entry: compiling on several threads, and placing code oneself.

use cranelift_sjlj::builder::{Clause, Scopes};
use cranelift_sjlj::codegen::ir::{InstBuilder, UserExternalName, UserFuncName};
use cranelift_sjlj::frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_sjlj::module::{FuncOrDataId, ModuleReloc, ModuleRelocTarget};
use cranelift_sjlj::{
    ChainLocation, Compiled, Compiler, ImportKind, Intrinsic, Model, PartKind, RelocationTarget,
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
        assert_eq!(
            guard.parts.iter().any(|part| part.kind == PartKind::Tables),
            model == Model::Personality
        );

        let risky = load(risky, None);
        assert_eq!(call(risky, 3), Err(Exception::new(7, [3, 3])));
        assert_eq!(call(load(guard, Some(risky)), 3), Ok(6));
    }
}

/// `try { work(); } finally {}`
fn with_a_finally(module: &mut impl Module) -> Function {
    let signature = module.make_signature();
    let work = module.declare_function("work", Linkage::Import, &signature);
    let mut func = Function::with_name_signature(UserFuncName::testcase("f"), signature);
    let mut scratch = FunctionBuilderContext::new();
    let mut b = FunctionBuilder::new(&mut func, &mut scratch);
    let entry = b.create_block();
    b.switch_to_block(entry);
    b.seal_block(entry);
    let mut scopes = Scopes::new(module, &mut b).unwrap();
    let work = module.declare_func_in_func(work.unwrap(), b.func);
    scopes.begin_try(&mut b, &[Clause::Finally]).unwrap();
    scopes.call(&mut b, work, &[]).unwrap();
    scopes.begin_finally(&mut b).unwrap();
    scopes.end_try(&mut b).unwrap();
    b.ins().return_(&[]);
    b.finalize(module.target_config());
    func
}

#[test]
fn scopes_rethrow_on_the_compilers_chain_whichever_module_declared_them() {
    let (isa, config) = (isa(X86_64, &[]), Config::default());
    let config = config.chain(ChainLocation::Global);
    let builder = ObjectBuilder::new(isa.clone(), "plain", default_libcall_names());
    let mut plain = ObjectModule::new(builder.unwrap());
    let func = with_a_finally(&mut plain);
    let mut compiler = Compiler::new(&*isa, config.clone()).unwrap();
    for intrinsic in [Intrinsic::Throw, Intrinsic::Rethrow, Intrinsic::CaughtTag] {
        let Some(FuncOrDataId::Func(id)) = plain.get_name(intrinsic.name()) else {
            panic!("{intrinsic:?} is not imported");
        };
        compiler.declare_intrinsic(UserExternalName::new(0, id.as_u32()), intrinsic);
    }
    let ir = compiler.describe(&func).unwrap().ir;
    assert!(ir.contains("%sjlj_rethrow_on"), "{ir}");

    let mut ours = object(isa, config);
    let func = with_a_finally(&mut ours);
    let ir = ours.compiler().describe(&func).unwrap().ir;
    assert!(ir.contains("%sjlj_rethrow_on"), "{ir}");
}
