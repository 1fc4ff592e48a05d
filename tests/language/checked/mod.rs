//! `Checks`, against Rust's own checked operations.

mod cases;
mod emulated;

use anyhow::{Result, ensure};
use cranelift_sjlj::builder::{CheckError, Checks, Fault, Sign};
use cranelift_sjlj::codegen::Context;
use cranelift_sjlj::codegen::ir::types::{F16, F32, F64, I8, I32, I32X4, I64, I128};
use cranelift_sjlj::codegen::ir::{Function, InstBuilder, MemFlagsData, Opcode, Value};
use cranelift_sjlj::codegen::isa::{self, OwnedTargetIsa, TargetIsa};
use cranelift_sjlj::codegen::settings::{self, Configurable};
use cranelift_sjlj::frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_sjlj::module::Module;
use cranelift_sjlj::{Compiler, Config, Model};
use libtest_mimic::Trial;

use crate::jit::{Jit, signature};
use crate::support::trial;
use cases::{Case, INTEGERS, Op, SIGNS, borders, mask};

const RISCV64: &str = "riscv64gc-unknown-linux-gnu";
const S390X: &str = "s390x-unknown-linux-gnu";

pub fn trials() -> Vec<Trial> {
    let mut trials = vec![
        trial("checked::constants", &[], constants),
        trial("checked::null_and_bounds", &[], null_and_bounds),
        trial("checked::misuse", &[], misuse),
        trial("checked::cold_paths_are_cold", &[], cold_paths_are_cold),
    ];
    for level in ["none", "speed"] {
        let name = |what| format!("checked::{what}::{level}");
        trials.extend([
            trial(name("integers"), &[], move || {
                in_the_jit(Case::arithmetic(), level, None)
            }),
            // The IR for a target that has no overflow instructions runs here too.
            trial(name("portable"), &[], move || {
                in_the_jit(Case::arithmetic(), level, Some(RISCV64))
            }),
            trial(name("floats"), &[], move || {
                in_the_jit(Case::conversions(), level, None)
            }),
        ]);
    }
    for (name, triple, features) in [
        ("x86_64", "x86_64-unknown-linux-gnu", &[][..]),
        ("aarch64", "aarch64-unknown-linux-gnu", &[]),
        ("riscv64", RISCV64, &[]),
        ("s390x", S390X, &[]),
        ("z17", S390X, &["z17"]),
    ] {
        let name = format!("checked::compiles_for::{name}");
        trials.push(trial(name, &[], move || compiles(triple, features)));
    }
    trials.extend(emulated::trials());
    trials
}

fn target(triple: &str, features: &[&str], level: &str) -> Result<OwnedTargetIsa> {
    let (mut isa, mut flags) = (isa::lookup_by_name(triple)?, settings::builder());
    features.iter().try_for_each(|name| isa.enable(name))?;
    flags.set("opt_level", level)?;
    Ok(isa.finish(settings::Flags::new(flags))?)
}

fn in_the_jit(cases: Vec<Case>, level: &str, like: Option<&str>) -> Result<()> {
    let mut jit = Jit::new(Config::default(), level, &[])?;
    let checks = match like {
        Some(triple) => Checks::new(&*target(triple, &[], level)?),
        None => Checks::new(jit.module.isa()),
    };
    for case in cases {
        let run = case.define(&mut jit, checks, [None; 2])?;
        (case.inputs().into_iter()).try_for_each(|[x, y]| case.check(&run, x, y))?;
    }
    Ok(())
}

/// A function of one pointer, built with no module and no `Scopes`.
fn function<T>(
    isa: &dyn TargetIsa,
    write: impl FnOnce(&mut FunctionBuilder, Value) -> T,
) -> (Function, T) {
    let (mut func, mut scratch) = (Function::new(), FunctionBuilderContext::new());
    func.signature = signature(isa.default_call_conv(), &[I64], &[I32]);
    let mut b = FunctionBuilder::new(&mut func, &mut scratch);
    let entry = b.create_block();
    let pointer = b.append_block_param(entry, I64);
    b.switch_to_block(entry);
    b.seal_block(entry);
    let written = write(&mut b, pointer);
    (func, written)
}

fn written(isa: &dyn TargetIsa, case: Case, known: [Option<u128>; 2]) -> Result<Function> {
    let checks = Checks::new(isa);
    let (func, written) = function(isa, |b, words| case.write(checks, b, words, known));
    written?;
    Ok(func)
}

/// The branches outside cold blocks.
fn hot_branches(func: &Function) -> usize {
    let hot = (func.layout.blocks()).filter(|&block| !func.layout.is_cold(block));
    let ends = hot.filter_map(|block| func.layout.last_inst(block));
    ends.filter(|&end| func.dfg.insts[end].opcode() == Opcode::Brif)
        .count()
}

fn constants() -> Result<()> {
    let mut jit = Jit::new(Config::default(), "speed", &[])?;
    let checks = Checks::new(jit.module.isa());
    for case @ Case(op, ty, sign) in Case::all(&[Op::Div, Op::Rem], &INTEGERS[..4]) {
        let (minus_one, least) = (mask(ty), 1 << (ty.bits() - 1));
        for constant in [0, 1, 7, least, minus_one] {
            let run = case.define(&mut jit, checks, [None, Some(constant)])?;
            (borders(ty).into_iter()).try_for_each(|x| case.check(&run, x, constant))?;
            let can_fail = constant == 0 || (op, sign, constant) == (Op::Div, SIGNS[0], minus_one);
            let func = written(jit.module.isa(), case, [None, Some(constant)])?;
            ensure!(hot_branches(&func) == usize::from(can_fail), "{func}");
            ensure!(can_fail || func.dfg.num_insts() == 6, "{func}");
        }
        for constant in [1, least] {
            let run = case.define(&mut jit, checks, [Some(constant), None])?;
            (borders(ty).into_iter()).try_for_each(|y| case.check(&run, constant, y))?;
        }
        let run = case.define(&mut jit, checks, [Some(least), Some(minus_one)])?;
        case.check(&run, least, minus_one)?;
    }
    Ok(())
}

fn compiles(triple: &str, features: &[&str]) -> Result<()> {
    let mut cases = [Case::arithmetic(), Case::conversions()].concat();
    if !features.is_empty() {
        cases.extend(Case::all(&[Op::Div, Op::Rem], &[I128]));
    }
    for level in ["none", "speed"] {
        let isa = target(triple, features, level)?;
        let compiler = Compiler::new(&*isa, Config::default().model(Model::Abort))?;
        for &case in &cases {
            let func = written(&*isa, case, [None; 2])?;
            let branches = 1 + usize::from(matches!(case.0, Op::FromFloat(_)));
            ensure!(hot_branches(&func) == branches, "{func}");
            let compiled = compiler.compile(&mut Context::for_function(func));
            ensure!(compiled.is_ok(), "{case:?}, {level}: {compiled:?}");
        }
    }
    Ok(())
}

/// Through `Scopes`, with the fault's number as the tag.
fn null_and_bounds() -> Result<()> {
    let mut jit = Jit::new(Config::default(), "speed", &[])?;
    let checks = Checks::new(jit.module.isa());
    let entry = jit.entry(|f| {
        let payload @ [index, length] = [f.params[0], f.params[1]];
        let mut throw = |b: &mut FunctionBuilder, fault| {
            let tag = b.ins().iconst(I32, fault as i64);
            Ok(f.scopes.throw(b, tag, payload)?)
        };
        checks.in_bounds(&mut f.b, index, length, &mut throw)?;
        checks.not_null(&mut f.b, index, &mut throw)?;
        let is_odd = f.b.ins().band_imm_u(index, 1);
        checks.require(&mut f.b, is_odd, Fault::Overflow, &mut throw)?;
        f.return_(index)
    })?;
    for (index, length, expected) in [
        (3, 4, Ok(3)),
        (3, 3, Err(Fault::OutOfBounds)),
        (0, 0, Err(Fault::OutOfBounds)),
        (usize::MAX, 4, Err(Fault::OutOfBounds)),
        (0, 4, Err(Fault::Null)),
        (1 << 32, usize::MAX, Err(Fault::Overflow)),
    ] {
        let got = entry.call(index, length).map_err(|thrown| thrown.tag);
        assert_eq!(got, expected.map_err(|fault| fault as u32));
    }
    Ok(())
}

fn cold_paths_are_cold() -> Result<()> {
    let isa = target(RISCV64, &[], "none")?;
    let (func, blocks) = function(&*isa, |b, pointer| {
        let mut blocks = Vec::new();
        let checked = Checks::new(&*isa).not_null(b, pointer, |b, _| {
            let [second, later, dead] = [(); 3].map(|()| b.create_block());
            blocks = vec![b.current_block().unwrap(), second, later];
            b.ins().jump(second, &[]);
            b.switch_to_block(second);
            b.ins().jump(later, &[]);
            b.switch_to_block(dead);
            Ok(())
        });
        blocks.extend(b.current_block());
        checked.map(|()| blocks)
    });
    let are_cold = blocks?.into_iter().map(|block| func.layout.is_cold(block));
    assert_eq!(Vec::from_iter(are_cold), [true, true, false, false]);
    Ok(())
}

fn misuse() -> Result<()> {
    let isa = target(RISCV64, &[], "none")?;
    let (checks, signed) = (Checks::new(&*isa), Sign::Signed);
    let never = |_: &mut FunctionBuilder, _| unreachable!("the operands are refused first");
    function(&*isa, |b, word| {
        let [byte, wide, half, float, vector] =
            [I8, I128, F16, F64, I32X4].map(|ty| b.ins().load(ty, MemFlagsData::new(), word, 0));
        let before = b.func.to_string();
        for (refused, words) in [
            (checks.add(b, signed, word, byte, never).err(), "i64 and i8"),
            (checks.sub(b, signed, float, float, never).err(), "f64"),
            (checks.mul(b, signed, vector, vector, never).err(), "i32x4"),
            (checks.div(b, signed, wide, wide, never).err(), "i128"),
            (checks.rem(b, signed, wide, wide, never).err(), "i128"),
            (
                checks.float_to_int(b, signed, I128, float, never).err(),
                "i128",
            ),
            (
                checks.float_to_int(b, signed, F32, float, never).err(),
                "f32",
            ),
            (checks.float_to_int(b, signed, I8, half, never).err(), "f16"),
            (checks.float_to_int(b, signed, I8, word, never).err(), "i64"),
            (checks.not_null(b, float, never).err(), "f64"),
            (checks.in_bounds(b, byte, word, never).err(), "i8 and i64"),
        ] {
            let message = refused.unwrap().to_string();
            assert!(message.ends_with(words), "{message}");
        }
        assert_eq!(b.func.to_string(), before);
        b.ins().return_(&[]);
        let refused = checks.div(b, signed, word, word, never);
        assert!(matches!(refused, Err(CheckError::NoOpenBlock)));
    });

    let unended: [fn(&mut FunctionBuilder); 3] = [
        |_| {},
        |b| _ = b.ins().iconst(I8, 0),
        |b| {
            let next = b.create_block();
            b.ins().jump(next, &[]);
            b.switch_to_block(next);
        },
    ];
    for write in unended {
        let cold = |b: &mut FunctionBuilder, _| {
            write(b);
            Ok(())
        };
        let (_, refused) = function(&*isa, |b, word| checks.not_null(b, word, cold));
        assert!(matches!(
            refused,
            Err(CheckError::ColdPathNotEnded(Fault::Null))
        ));
    }
    let fail = |_: &mut FunctionBuilder, _| Err("no such class".into());
    let (_, refused) = function(&*isa, |b, word| checks.not_null(b, word, fail));
    assert_eq!(refused.unwrap_err().to_string(), "no such class");
    Ok(())
}
