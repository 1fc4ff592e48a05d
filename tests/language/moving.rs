//! A stand-in for a collector, which adds to each reference that the stack map of a call names.

use std::cell::RefCell;
use std::collections::HashMap;

use cranelift_sjlj::builder::{ScopeError, Scopes};
use cranelift_sjlj::codegen::ir::types::I64;
use cranelift_sjlj::codegen::ir::{FuncRef, InstBuilder, SourceLoc};
use cranelift_sjlj::frontend::FunctionBuilder;

use crate::jit::Jit;
use crate::versions::location_at;

pub const MOVE: usize = 1000;

thread_local!(static STACK_MAPS: RefCell<HashMap<usize, Vec<u32>>> = RefCell::default());

pub extern "C" fn collect(stack_pointer: *mut usize, site: usize) {
    for offset in STACK_MAPS.with_borrow(|maps| maps.get(&site).cloned().unwrap_or_default()) {
        // SAFETY: the stack map of the caller's call says that there is a reference here.
        let reference = unsafe { &mut *stack_pointer.byte_add(offset as usize) };
        *reference += if *reference == 0 { 0 } else { MOVE };
    }
}

/// Calls [`collect`], which finds the stack map by `site`.
pub fn collect_at(
    scopes: &mut Scopes,
    b: &mut FunctionBuilder,
    collect: FuncRef,
    site: u32,
) -> Result<(), ScopeError> {
    let args = [
        b.ins().get_stack_pointer(I64),
        b.ins().iconst(I64, i64::from(site)),
    ];
    b.set_srcloc(SourceLoc::new(site));
    let called = scopes.call(b, collect, &args);
    b.set_srcloc(SourceLoc::default());
    called.map(drop)
}

/// Learns the stack maps of the function defined last, and returns how many each site has.
pub fn load_stack_maps(jit: &Jit) -> HashMap<u32, usize> {
    let code = jit.context.compiled_code().expect("just compiled");
    let mut maps_at = HashMap::new();
    STACK_MAPS.take();
    for (return_address, _, map) in code.buffer.user_stack_maps() {
        if let Some(site) = location_at(code, return_address - 1) {
            let offsets = map.entries().map(|(_, offset)| offset).collect();
            STACK_MAPS.with_borrow_mut(|maps| maps.insert(site as usize, offsets));
            *maps_at.entry(site).or_default() += 1;
        }
    }
    maps_at
}
