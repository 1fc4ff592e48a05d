//! Finding the functions by which a personality routine asks the system's unwinder about a frame, and has it land.
//!
//! They are imported weakly, so that a program which has no unwinder needs none. glibc opens one by
//! itself for `pthread_exit`, too late for those imports. Then they are looked up in the library that
//! has called the routine.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Block, BlockArg, InstBuilder, Value};
use target_lexicon::{Environment, OperatingSystem};

use super::memory::address_of;
use super::runtime::Runtime;
use crate::ir::Editor;
use crate::plan::Plan;

/// A constant with [`VERSION`] and then their names, each ending in a zero.
const ACCESSOR_NAMES: &str = "sjlj_own.accessor_names";
const ACCESSORS: [&str; 7] = [
    "_Unwind_GetGR",
    "_Unwind_GetIP",
    "_Unwind_GetRegionStart",
    "_Unwind_GetLanguageSpecificData",
    "_Unwind_SetGR",
    "_Unwind_SetIP",
    "_Unwind_Resume",
];
/// Their addresses, in that order.
pub(super) type Accessors = [Value; ACCESSORS.len()];
/// Of those symbols in libgcc.
const VERSION: &str = "GCC_3.0";

/// Unlike `dlopen`, these draw no warning from a static link.
const DLADDR: &str = "dladdr1";
const DLSYM: &str = "dlvsym";
/// Asks the first for the library's link map, which is also its handle.
const RTLD_DL_LINKMAP: u32 = 2;
const SIZE_OF_DL_INFO: i32 = 32;

fn has_glibc(plan: &Plan) -> bool {
    let triple = plan.isas.plain.triple();
    triple.operating_system == OperatingSystem::Linux && triple.environment == Environment::Gnu
}

impl Runtime {
    pub(super) fn accessor_names(&mut self) {
        (self.weak_imports).extend(ACCESSORS.into_iter().chain([DLADDR, DLSYM]));
        if has_glibc(&self.compiler.plan) {
            let names = format!("{VERSION}\0{}\0", ACCESSORS.join("\0"));
            self.constant(ACCESSOR_NAMES, names.as_bytes());
        }
    }
}

/// Their addresses, or else a branch to `missing`. `forced` is nonzero in a forced unwind, and `class`
/// is the exception's. The unwinder must be the function's caller.
pub(super) fn find(
    editor: &mut Editor<'_>,
    (forced, class): (Value, Value),
    missing: Block,
) -> Accessors {
    let found = editor.new_block();
    let go_on = |editor: &mut Editor<'_>, addresses: Accessors, otherwise| {
        let args = addresses.map(BlockArg::from);
        editor
            .ins()
            .brif(addresses[0], found, &args, otherwise, &[]);
    };
    let mut otherwise = missing;
    if has_glibc(editor.plan) {
        otherwise = editor.write_block(|editor| {
            // A link map is a handle only once its library has been opened, as glibc's unwinder has.
            // The exceptions of that have no class.
            editor.leave_if(class, missing);
            editor.leave_unless(forced, missing);
            let addresses = look_up_in_caller(editor, missing);
            go_on(editor, addresses, missing);
        });
    }
    let imported = ACCESSORS.map(|name| address_of(editor, name, &[], &[]));
    go_on(editor, imported, otherwise);
    editor.pos.goto_bottom(found);
    [I64; ACCESSORS.len()].map(|ty| editor.pos.func.dfg.append_block_param(found, ty))
}

fn look_up_in_caller(editor: &mut Editor<'_>, missing: Block) -> Accessors {
    // Before glibc 2.34 both are in a library of their own.
    let [dladdr, dlsym] = [DLADDR, DLSYM].map(|name| address_of(editor, name, &[], &[]));
    editor.leave_unless(dladdr, missing);
    editor.leave_unless(dlsym, missing);

    let answers = editor.new_slot(SIZE_OF_DL_INFO as u32 + 8, 3);
    let args = [
        editor.ins().get_return_address(I64),
        editor.slot_address(answers, 0),
        editor.slot_address(answers, SIZE_OF_DL_INFO),
        editor.constant(I32, RTLD_DL_LINKMAP),
    ];
    let is_in_library = ask(editor, dladdr, &args);
    let is_in_library = editor.ins().ireduce(I32, is_in_library);
    editor.leave_unless(is_in_library, missing);

    let library = editor.load_slot(I64, answers, SIZE_OF_DL_INFO);
    let (version, mut offset) = (editor.data_address(ACCESSOR_NAMES), VERSION.len() + 1);
    ACCESSORS.map(|name| {
        let text = editor.ins().iadd_imm_u(version, offset as i64);
        offset += name.len() + 1;
        ask(editor, dlsym, &[library, text, version])
    })
}

/// Calls the C function at `address`, which returns a word.
pub(super) fn ask(editor: &mut Editor<'_>, address: Value, args: &[Value]) -> Value {
    let params = Vec::from_iter(args.iter().map(|&arg| editor.pos.func.dfg.value_type(arg)));
    let signature = editor.plan.target.c_signature(&params, &[I64]);
    let signature = editor.pos.func.import_signature(signature);
    let call = editor.ins().call_indirect(signature, address, args);
    editor.pos.func.dfg.first_result(call)
}
