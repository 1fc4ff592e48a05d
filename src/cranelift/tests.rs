//! Each assumption about Cranelift, tried on Cranelift alone.

use std::fmt::Write;
use std::sync::Arc;

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{Opcode, Signature};
use cranelift_codegen::isa::{self, OwnedTargetIsa, TargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_codegen::{CompiledCode, Context};
use cranelift_sjlj_runtime::abi::symbol;
use cranelift_sjlj_runtime::jit::{Code, Frames, Reservation};

use super::flags::with_flags;
use super::return_area::has_return_area;
use super::signatures::check_signatures;
use super::versions::code::default_handler;
use crate::assemble::{Assembler, Companions, compile};
use crate::inspect::insts;
use crate::plan::{Isas, Tls};
use crate::target::{
    Patches, Target, clobbering_signature, ordinary_signature, preserved_registers,
};

const X86_64: &str = "x86_64-unknown-linux-gnu";
const WINDOWS: &str = "x86_64-pc-windows-msvc";
const AARCH64: &str = "aarch64-unknown-linux-gnu";
const RISCV64: &str = "riscv64gc-unknown-linux-gnu";

fn isa(triple: &str, isa_flags: &[&str]) -> OwnedTargetIsa {
    let mut builder = isa::lookup_by_name(triple).unwrap();
    isa_flags
        .iter()
        .for_each(|flag| builder.enable(flag).unwrap());
    let mut flags = settings::builder();
    flags.set("opt_level", "speed").unwrap();
    builder.finish(settings::Flags::new(flags)).unwrap()
}

fn back_end(triple: &str, isa_flags: &[&str]) -> OwnedTargetIsa {
    Isas::new(&*isa(triple, isa_flags), Tls::Elf)
        .unwrap()
        .back_end
}

fn parse(isa: &dyn TargetIsa, text: &str) -> Context {
    let options = cranelift_reader::ParseOptions {
        default_calling_convention: isa.default_call_conv(),
        ..Default::default()
    };
    let text = text.replace("$HEAD", symbol::THREAD_HEAD);
    let mut file = cranelift_reader::parse_test(&text, options).unwrap();
    Context::for_function(file.functions.remove(0).0)
}

fn patches(isa: &dyn TargetIsa, thread_head_offset: Option<i32>) -> Patches {
    Patches {
        arch: Target::of(isa.triple()).arch,
        has_fixed_epilogues: false,
        has_own_landings: false,
        drops_landing_calls: false,
        thread_head_offset,
    }
}

fn compiled(isa: &dyn TargetIsa, text: &str) -> Context {
    let mut ctx = parse(isa, text);
    ctx.set_disasm(true);
    compile(&mut ctx, isa, &mut ControlPlane::default()).unwrap();
    ctx
}

fn code(ctx: &Context) -> &CompiledCode {
    ctx.compiled_code().unwrap()
}

/// The function's bytes, which must be left with no relocation.
fn patched(isa: &dyn TargetIsa, text: &str, thread_head_offset: Option<i32>) -> Vec<u8> {
    let assembler = Assembler {
        isa,
        shared_code: &Default::default(),
        patches: patches(isa, thread_head_offset),
        wants_unwind_info: false,
        has_backtraces: false,
        walks: false,
        reservation: &Arc::new(Reservation::new(Code::Jumping, Frames::Described)),
    };
    let (mut parts, ..) = assembler
        .assemble(&compiled(isa, text), Companions::default())
        .unwrap();
    assert!(parts[0].relocations.is_empty());
    parts.remove(0).bytes
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

#[test]
fn a_marked_return_is_patched() {
    let function = |marker| {
        format!(
            "function %f() {{
                ss0 = explicit_slot 32
                fn0 = colocated %{marker}() preserve_all
            block0:
                call fn0()
                return
            }}"
        )
    };
    // push rbp; mov rbp, rsp; sub rsp, 32; add rsp, 32; pop rbp
    let start = [
        0x55, 0x48, 0x89, 0xe5, 0x48, 0x83, 0xec, 32, 0x48, 0x83, 0xc4, 32, 0x5d,
    ];
    let isa = back_end(X86_64, &[]);
    assert_eq!(
        patched(&*isa, &function("sjlj_return"), None),
        [&start[..], &[0xc3], &[0xcc; 8]].concat()
    );
    assert_eq!(
        patched(&*isa, &function("sjlj_return_by_jump"), None),
        [&start[..], &[0x41, 0x5b, 0x41, 0xff, 0xe3], &[0xcc; 4]].concat()
    );
}

/// Otherwise the code is still right, but it has lost its speed.
#[test]
fn every_kind_of_epilogue_is_one_that_the_patch_knows() {
    let results = [
        "", "i8 sext", "i16 uext", "i32 sext", "i64", "f32", "f64", "i32x4",
    ];
    for flags in [
        &[][..],
        &["has_sse3", "has_ssse3", "has_sse41", "has_sse42", "has_avx"],
    ] {
        let isa = back_end(X86_64, flags);
        for convention in [
            "system_v",
            "windows_fastcall",
            "tail",
            "fast",
            "preserve_all",
        ] {
            for result in results
                .into_iter()
                .take(if convention == "preserve_all" { 1 } else { 8 })
            {
                let (arrow, value) = if result.is_empty() {
                    ("", "")
                } else {
                    ("->", "v1")
                };
                let ty = result
                    .split(' ')
                    .next()
                    .filter(|ty| !ty.is_empty())
                    .unwrap_or("i64");
                let words = ["i64"; 8].join(", ");
                let text = format!(
                    "function %f({words}) {arrow} {result} {convention} {{
                        ss0 = explicit_slot 400
                        sig0 = () tail
                        fn0 = colocated %sjlj_return() preserve_all
                    block0(v0: i64, v2: i64, v3: i64, v4: i64, v5: i64, v6: i64, v7: i64, v8: i64):
                        v1 = load.{ty} v0
                        try_call_indirect v0(), sig0, block1, [default: block2]
                    block1:
                        call fn0()
                        return {value}
                    block2:
                        trap user1
                    }}"
                );
                let bytes = patched(&*isa, &text, None);
                assert!(!contains(&bytes, &[0x48, 0x89, 0xec, 0x5d]), "{text}");
            }
        }
    }
}

#[test]
fn the_thread_pointer_is_read_on_x86_64() {
    let text = "function %f() -> i64 {
        gv0 = symbol %sjlj_thread_pointer
    block0:
        v0 = symbol_value.i64 gv0
        return v0
    }";
    let bytes = patched(&*back_end(X86_64, &[]), text, Some(-8));
    // mov rax, fs:[0]
    assert_eq!(
        bytes[4..14],
        [0x64, 0x64, 0x48, 0x8b, 0x04, 0x25, 0, 0, 0, 0]
    );
    let pic = with_flags(&*back_end(X86_64, &[]), &[("is_pic", "true")]).unwrap();
    // mov rax, fs:[0]; nop; mov rsp, rbp
    assert_eq!(
        patched(&*pic, text, Some(-8))[4..20],
        *b"\x64\x48\x8b\x04\x25\0\0\0\0\x0f\x1f\x40\0\x48\x89\xec"
    );
}

#[test]
#[cfg(feature = "object")]
fn the_coff_sequence_has_room_for_a_descriptor_and_is_no_call() {
    use crate::target::descriptor::{self, at};
    let text = "function %f(i64, i64) -> i64 {
        gv0 = symbol tls %$HEAD
    block0(v0: i64, v1: i64):
        v2 = tls_value.i64 gv0
        store v1, v2
        return v0
    }";
    let isas = Isas::new(&*isa(X86_64, &[]), Tls::Descriptor).unwrap();
    let ctx = compiled(isas.back_end_for(&parse(&*isas.plain, text).func), text);
    // Nothing was saved between `push rbp; mov rbp, rsp` and the sequence.
    let offsets = code(&ctx).buffer.relocs().iter().map(|reloc| reloc.offset);
    assert!(offsets.eq([4 + at::INDEX, 4 + at::VARIABLE]));
    let mut bytes = code(&ctx).code_buffer().to_vec();
    assert_eq!(descriptor::write(&mut bytes, 4), Some(()));
    assert_eq!(descriptor::write(&mut bytes, 4), None);
}

/// A fault of Cranelift's, which docs/limits.md reports and the random programs avoid.
#[test]
fn a_spilled_f32_from_a_return_area_is_not_nan_boxed_on_riscv64() {
    let flags = [
        ("enable_multi_ret_implicit_sret", "true"),
        ("regalloc_algorithm", "single_pass"),
    ];
    let isa = with_flags(&*isa(RISCV64, &[]), &flags).unwrap();
    let text = "function %f() -> f32 {
        fn0 = %three() -> f32, f32, f32
    block0:
        v0, v1, v2 = call fn0()
        v3 = fadd v2, v2
        return v3
    }";
    let ctx = compiled(&*isa, text);
    // lw a2, 0(sp); sd a2, 16(sp); fld ft11, 16(sp)
    let copy = [0x0001_2603, 0x00c1_3823, 0x0101_3f87].map(u32::to_le_bytes);
    assert!(contains(code(&ctx).code_buffer(), copy.as_flattened()));
}

#[test]
fn the_thread_pointer_is_read_on_aarch64() {
    let text = "function %f() -> i64 {
        gv0 = symbol %sjlj_thread_pointer
    block0:
        v0 = symbol_value.i64 gv0
        return v0
    }";
    for is_pic in ["false", "true"] {
        let isa = with_flags(&*back_end(AARCH64, &[]), &[("is_pic", is_pic)]).unwrap();
        // mrs x0, tpidr_el0; nop
        let expected = [0xd53b_d040, 0xd503_201f].map(u32::to_le_bytes);
        assert!(contains(
            &patched(&*isa, text, Some(16)),
            expected.as_flattened()
        ));
    }
}

/// The shape of the inline setjmp. Its landing stores the first payload word at the second.
fn inline_setjmp(callee: Signature) -> String {
    format!(
        "function %f(i64) -> i64 {{
            sig0 = {callee}
        block0(v0: i64):
            v1 = get_exception_handler_address.i64 block2, 0
            brif v0, block1, block2
        block1:
            return v1
        block2 cold:
            v2 = iconst.i64 0
            try_call_indirect v2(), sig0, block3, [default: block4(exn0, exn1)]
        block3 cold:
            trap user1
        block4(v3: i64, v4: i64) cold:
            store v3, v4
            trap user2
        }}"
    )
}

/// How many integer and how many other registers the prologue saves.
fn saved_registers(ctx: &Context) -> [u8; 2] {
    let text = code(ctx).vcode.as_ref().unwrap();
    let saves = Vec::from_iter(text.lines().filter(|line| line.contains("SaveReg")));
    let integers = saves.iter().filter(|line| line.ends_with("i }")).count();
    [integers, saves.len() - integers].map(|count| count as u8)
}

#[test]
fn the_call_that_never_runs_makes_the_prologue_save_what_the_abi_says() {
    for (triple, by_the_abi) in [(X86_64, [5, 0]), (WINDOWS, [7, 10]), (AARCH64, [10, 8])] {
        let ctx = compiled(
            &*back_end(triple, &[]),
            &inline_setjmp(clobbering_signature()),
        );
        assert_eq!(saved_registers(&ctx), by_the_abi, "{triple}");
    }
    // Once this is all twelve, riscv64 can do without the stub.
    let [_, floats] = saved_registers(&compiled(
        &*back_end(RISCV64, &[]),
        &inline_setjmp(clobbering_signature()),
    ));
    assert_eq!(floats, 11);
}

#[test]
fn an_ordinary_callee_makes_it_save_nothing_but_on_windows() {
    for (triple, saved) in [
        (X86_64, [0, 0]),
        (WINDOWS, [2, 10]),
        (AARCH64, [0, 0]),
        (RISCV64, [0, 0]),
    ] {
        let ctx = compiled(
            &*back_end(triple, &[]),
            &inline_setjmp(ordinary_signature()),
        );
        assert_eq!(saved_registers(&ctx), saved, "{triple}");
    }
}

/// A jump comes there long after, with nothing but the payload's registers and the frame.
#[test]
fn a_handlers_address_is_that_of_its_own_first_instruction() {
    let handler_of = |ctx: &Context| {
        let sites = code(ctx).buffer.call_sites();
        let handlers = sites.flat_map(|site| site.exception_handlers);
        let handlers = Vec::from_iter(handlers.map(default_handler));
        let [Some(offset)] = handlers[..] else {
            panic!("{handlers:?}")
        };
        offset as usize
    };

    let ctx = compiled(
        &*back_end(X86_64, &[]),
        &inline_setjmp(clobbering_signature()),
    );
    let (bytes, handler) = (code(&ctx).code_buffer(), handler_of(&ctx));
    // mov [rdx], rax, and lea rax, [rip + the handler]
    assert_eq!(bytes[handler..][..3], [0x48, 0x89, 0x02]);
    let lea = bytes
        .windows(3)
        .position(|bytes| bytes == [0x48, 0x8d, 0x05])
        .unwrap();
    assert_eq!(
        bytes[lea + 3..][..4],
        ((handler - (lea + 7)) as u32).to_le_bytes()
    );

    let ctx = compiled(
        &*back_end(AARCH64, &[]),
        &inline_setjmp(clobbering_signature()),
    );
    let words = code(&ctx)
        .code_buffer()
        .as_chunks()
        .0
        .iter()
        .copied()
        .map(u32::from_le_bytes);
    let (words, handler) = (Vec::from_iter(words), handler_of(&ctx) / 4);
    // str x0, [x1], and an adr, which reaches 1 MiB
    assert_eq!(words[handler], 0xf900_0020);
    let adr = words.iter().position(|word| word >> 24 == 0x10).unwrap();
    assert_eq!((words[adr] >> 5 & 0x7_ffff) as usize, handler - adr);
}

#[test]
fn calls_preserve_as_many_registers_as_the_spiller_counts_on() {
    let mut text = String::from("function %f(i64) {\nfn0 = %g()\nblock0(v0: i64):\n");
    let mut stores = String::new();
    for number in 1..80 {
        writeln!(
            text,
            "v{number} = load.{} v0+{number}",
            ["i64", "f64"][number % 2]
        )
        .unwrap();
        writeln!(stores, "store v{number}, v0").unwrap();
    }
    text += &format!("call fn0()\n{stores}return\n}}");
    for triple in [X86_64, WINDOWS, AARCH64, RISCV64] {
        let isa = back_end(triple, &[]);
        let arch = Target::of(isa.triple()).jumping_arch();
        let saved = saved_registers(&compiled(&*isa, &text));
        assert_eq!(saved, preserved_registers(arch, &*isa), "{triple}");
    }
}

#[test]
fn the_back_end_merges_and_hoists_nothing() {
    let text = "function %f(i64) {
    block0(v0: i64):
        v1 = imul v0, v0
        store v1, v0
        jump block1
    block1:
        v2 = imul v0, v0
        v3 = load.i64 v0
        store v2, v3
        jump block1
    }";
    let products = |isa: &dyn TargetIsa| {
        let func = compiled(isa, text).func;
        let products = insts(&func).filter(|&inst| func.dfg.insts[inst].opcode() == Opcode::Imul);
        Vec::from_iter(products.map(|inst| func.layout.inst_block(inst).unwrap().as_u32()))
    };
    assert_eq!(products(&*back_end(X86_64, &[])), [0, 1]);
    assert_eq!(products(&*isa(X86_64, &[])), [0]);
}

#[test]
fn keeping_frame_pointers_changes_no_code_on_x86_64() {
    let (without, leaf) = (isa(X86_64, &[]), "function %f() {\nblock0:\nreturn\n}");
    let with = Isas::new(&*without, Tls::Unused).unwrap().plain;
    assert!(with.flags().preserve_frame_pointers() && !without.flags().preserve_frame_pointers());
    assert_eq!(
        code(&compiled(&*with, leaf)).code_buffer(),
        code(&compiled(&*without, leaf)).code_buffer()
    );
}

#[test]
fn a_return_area_is_told_from_other_errors() {
    for triple in [X86_64, WINDOWS, AARCH64, RISCV64] {
        let isa = with_flags(
            &*back_end(triple, &[]),
            &[("enable_multi_ret_implicit_sret", "true")],
        )
        .unwrap();
        let probe = |results: &[&str]| {
            let text = format!("function %f() -> {} tail {{}}", results.join(", "));
            has_return_area(&parse(&*isa, &text).func, &*isa).unwrap()
        };
        assert!(!probe(&["i64", "f64"]) && probe(&["i64"; 20]), "{triple}");
    }
}

/// If one of these compiles, we refuse a function for no reason.
#[test]
fn refused_signatures_are_those_that_the_back_ends_lack() {
    for (triple, params, rest) in [
        (X86_64, "i64", "probestack"),
        (X86_64, "i64", "apple_aarch64"),
        (X86_64, "i128", "system_v"),
        (X86_64, "f128", "windows_fastcall"),
        (X86_64, "i64 sret", "-> i64"),
        (X86_64, "i64 sarg(12)", ""),
        (AARCH64, "i64 sret", "tail"),
        (AARCH64, "i64 sarg(16)", ""),
        (RISCV64, "i64", "winch"),
    ] {
        let (isa, ty) = (back_end(triple, &[]), params.split(' ').next().unwrap());
        let text = format!("function %f({params}) {rest} {{\nblock0(v0: {ty}):\ntrap user1\n}}");
        let mut ctx = parse(&*isa, &text);
        assert!(
            check_signatures(&ctx.func, &*isa).is_err(),
            "{triple}: {text}"
        );
        assert!(
            compile(&mut ctx, &*isa, &mut ControlPlane::default()).is_err(),
            "{triple}: {text}"
        );
    }
}

#[test]
#[cfg(feature = "jit")]
fn the_jit_asks_the_last_lookup_first_and_remembers_only_answers() {
    use cranelift_jit::{JITBuilder, JITModule};
    use cranelift_module::{Linkage, Module, default_libcall_names};

    let asked = Arc::new(std::sync::Mutex::new(String::new()));
    let mut builder = JITBuilder::new(default_libcall_names()).unwrap();
    for who in ["user", "ours"] {
        let asked = Arc::clone(&asked);
        builder.symbol_lookup_fn(Box::new(move |name| {
            write!(asked.lock().unwrap(), "{who} ").unwrap();
            (name == who).then_some(std::ptr::dangling())
        }));
    }
    let mut jit = JITModule::new(builder);
    for (name, is_found, twice) in [
        ("ours", true, "ours "),
        ("nobodys", false, "ours user ours user "),
    ] {
        let id = jit
            .declare_data(name, Linkage::Preemptible, false, false)
            .unwrap();
        assert_eq!(
            [(); 2].map(|()| !jit.get_address(&id.into()).is_null()),
            [is_found; 2]
        );
        assert_eq!(std::mem::take(&mut *asked.lock().unwrap()), twice);
    }
}

#[test]
#[cfg(feature = "jit")]
fn the_jit_is_position_independent_where_we_say() {
    use cranelift_jit::{JITBuilder, JITModule};
    use cranelift_module::{Module, default_libcall_names};

    let jit = JITModule::new(JITBuilder::new(default_libcall_names()).unwrap());
    assert_eq!(jit.isa().flags().is_pic(), super::jit_is_pic());
}
