//! "Where the chain lives". The other rows of its table are in `../chains.rs`.

use cranelift_sjlj::codegen::ir::ArgumentPurpose;
use cranelift_sjlj::jit::JITBuilder;
use cranelift_sjlj::module::default_libcall_names;
use cranelift_sjlj::{Model, SjljModule};

use super::front_end::{catching, import, install, link, words, write};
use crate::frames::chain_head;

cases![the_chain_is_in_the_vm];

// The guide begins.
use cranelift_sjlj::runtime::{Chain, Exception};
use cranelift_sjlj::{ChainLocation, Config};

#[repr(C)]
struct Vm {
    fuel: u64,
    chain: Chain,
}

fn chain_in_vm(config: Config) -> Config {
    let offset = std::mem::offset_of!(Vm, chain) as i32;
    config.chain(ChainLocation::VmContext { offset })
}

extern "C" fn check_fuel(vm: &Vm, cost: u64) -> u64 {
    let body = || vm.fuel.checked_sub(cost).ok_or(Exception::new(1, [0, 0]));
    // SAFETY: this frame owns nothing, and the code was compiled for this chain.
    unsafe { vm.chain.throwing(body) }
}

fn run(vm: &Vm, generated: extern "C" fn(&Vm, u64) -> u64, cost: u64) -> Result<u64, Exception> {
    // SAFETY: likewise.
    unsafe { vm.chain.catch(|| generated(vm, cost)) }
}
// The guide ends.

fn the_chain_is_in_the_vm(model: Model) {
    let mut builder = JITBuilder::new(default_libcall_names()).unwrap();
    builder.symbol("check_fuel", check_fuel as *const u8);
    let module = SjljModule::jit(builder, chain_in_vm(Config::default().model(model)));
    if model == Model::Personality {
        let message = module.err().unwrap().to_string();
        return assert!(message.contains("thread-local"), "{message}");
    }
    let module = &mut module.unwrap();
    let check_fuel = import(module, "check_fuel", 2, 1);
    let mut signature = words(module, 2, 1);
    signature.params[0].purpose = ArgumentPurpose::VMContext;
    // try { return check_fuel(cost); } catch 1 { throw 2(cost); }
    let function = write(module, "spend", signature, |f| {
        let (vm, cost) = (f.params[0], f.params[1]);
        f.begin_try(&[catching(1)])?;
        let results = f.call(check_fuel, &[vm, cost])?;
        f.return_(&results)?;
        f.begin_catch()?;
        let two = f.int(2);
        f.throw(two, cost)?;
        f.end_last_try()
    });
    let id = install(module, function);
    // SAFETY: `run` takes this signature.
    let spend = unsafe { link(module, id) };

    let vm = Vm {
        fuel: 10,
        chain: Chain::new(),
    };
    assert_eq!(run(&vm, spend, 3), Ok(7));
    assert_eq!(run(&vm, spend, 11), Err(Exception::new(2, [11, 0])));
    assert_eq!((vm.fuel, vm.chain.is_empty(), chain_head()), (10, true, 0));
}
