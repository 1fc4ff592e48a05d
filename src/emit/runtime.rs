//! The runtime of the direct and abort models, as IR, so that it can be emitted for any target.
//!
//! It behaves as `cranelift-sjlj-runtime` does; `sjlj.h` and `docs/abi.md` describe the symbols.
//! Its entries that catch are ordinary `try_call`s, lowered like anyone's.

use cranelift_codegen::Context;
use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I32};
use cranelift_codegen::ir::{
    AbiParam, ArgumentPurpose, AtomicRmwOp, Block, BlockArg, ExceptionTable, ExceptionTableData,
    ExceptionTableItem, Function, InstBuilder, MemFlagsData, SigRef, Signature, Type, UserFuncName,
    Value,
};
use cranelift_codegen::isa::{CallConv, TargetIsa};
use cranelift_module::Linkage;
use cranelift_sjlj_runtime::abi::{
    DirectContext, ExceptionWords, HookWords, LLVM_LINK, message, symbol,
};
use target_lexicon::{BinaryFormat, OperatingSystem};

use super::EXCEPTION_FIELDS;
use crate::ir::{Additions, Editor, offset};
use crate::machine::Stub;
use crate::target::{with_branch_targets, with_flags};
use crate::{ChainLocation, Compiled, Compiler, Config, Error, Intrinsic, Model};

const RAISE_SLOWLY: &str = "sjlj_raise_slowly";
const FATAL: &str = "sjlj_fatal";

pub(crate) struct Variable {
    pub(crate) name: &'static str,
    pub(crate) linkage: Linkage,
    pub(crate) bytes: Vec<u8>,
    pub(crate) writable: bool,
    pub(crate) thread_local: bool,
}

pub(crate) struct Runtime {
    pub(crate) variables: Vec<Variable>,
    pub(crate) functions: Vec<(&'static str, Linkage, Signature, Compiled)>,
    /// For the functions that find the chain by themselves.
    compiler: Compiler,
    /// For those that are given it, as their `vmctx`.
    given_chain: Compiler,
    pointer: Type,
}

impl Runtime {
    pub(crate) fn build(isa: &dyn TargetIsa, config: &Config) -> Result<Self, Error> {
        if config.model == Model::Personality {
            return Err(Error::Config(
                "the personality model's unwinder is not emitted; link the crate cranelift-sjlj-runtime, \
                 built with `cargo rustc -p cranelift-sjlj-runtime --release --crate-type staticlib`"
                    .into(),
            ));
        }
        let (tls_model, is_pic) = match isa.triple().binary_format {
            BinaryFormat::Coff => ("coff", "false"),
            BinaryFormat::Macho => ("macho", "true"),
            _ => ("elf_gd", "true"),
        };
        // It is called from C, so it must preserve the register that the user's code may pin.
        let isa = with_flags(
            &*with_branch_targets(isa)?,
            &[
                ("opt_level", "speed"),
                ("enable_pinned_reg", "false"),
                ("tls_model", tls_model),
                ("is_pic", is_pic),
                ("preserve_frame_pointers", "true"),
                ("log2_min_function_alignment", "5"),
            ],
        )?;
        let own_chain = match config.chain {
            ChainLocation::ThreadLocal | ChainLocation::ThreadLocalByCall => {
                Some(ChainLocation::ThreadLocal)
            }
            ChainLocation::Global => Some(ChainLocation::Global),
            ChainLocation::VmContext { .. } | ChainLocation::PinnedRegister { .. } => None,
        };
        let compiler =
            |chain| Compiler::new(&*isa, Config::default().model(config.model).chain(chain));
        let mut runtime = Self {
            variables: Vec::new(),
            functions: Vec::new(),
            compiler: compiler(own_chain.unwrap_or_default())?,
            given_chain: compiler(ChainLocation::VmContext { offset: 0 })?,
            pointer: isa.pointer_type(),
        };

        // First, so that it is the first duplicate that a linker reports.
        runtime.constant(symbol::ONE_RUNTIME, Linkage::Export, &[0]);
        runtime.hooks()?;
        runtime.fatal()?;
        runtime.catching_entry(symbol::TRY_ON, true)?;
        if config.model == Model::Abort {
            runtime.abort_model()?;
        } else {
            runtime.direct_model()?;
            own_chain
                .map(|chain| runtime.own_chain(chain))
                .transpose()?;
        }
        Ok(runtime)
    }

    fn constant(&mut self, name: &'static str, linkage: Linkage, bytes: &[u8]) {
        self.variables.push(Variable {
            name,
            linkage,
            bytes: bytes.to_vec(),
            writable: false,
            thread_local: false,
        });
    }

    fn zeroed(&mut self, name: &'static str, size: usize, thread_local: bool) {
        self.variables.push(Variable {
            name,
            linkage: Linkage::Export,
            bytes: vec![0; size],
            writable: true,
            thread_local,
        });
    }

    /// Adds a C function. With `given_chain`, its first parameter is the chain.
    fn function<const N: usize>(
        &mut self,
        name: &'static str,
        given_chain: bool,
        (params, returns): ([Type; N], &[Type]),
        body: impl FnOnce(&mut Editor<'_>, [Value; N]),
    ) -> Result<(), Error> {
        let compiler = if given_chain {
            &self.given_chain
        } else {
            &self.compiler
        };
        let signature = compiler.target.c_signature(&params, returns);
        let mut func =
            Function::with_name_signature(UserFuncName::testcase(name), signature.clone());
        if given_chain {
            func.signature.params[0].purpose = ArgumentPurpose::VMContext;
        }
        let mut additions = Additions::default();
        let mut editor = Editor::new(&mut func, compiler, &mut additions);
        let params = editor
            .start_function()
            .try_into()
            .expect("one value for each type");
        body(&mut editor, params);
        let linkage = if [RAISE_SLOWLY, FATAL].contains(&name) {
            Linkage::Local
        } else {
            Linkage::Export
        };
        self.functions.push((
            name,
            linkage,
            signature,
            compiler.compile(&mut Context::for_function(func))?,
        ));
        Ok(())
    }

    fn hooks(&mut self) -> Result<(), Error> {
        let pointer = self.pointer;
        self.zeroed(symbol::HOOKS, size_of::<HookWords>(), false);
        for (name, field) in [
            (symbol::SET_THROW_HOOK, offset!(HookWords, throw)),
            (symbol::SET_JUMP_HOOK, offset!(HookWords, jump)),
            (symbol::SET_UNCAUGHT_HOOK, offset!(HookWords, uncaught)),
        ] {
            self.function(name, false, ([pointer], &[pointer]), |editor, [hook]| {
                let slot = hook_address(editor, field);
                let old = editor.ins().atomic_rmw(
                    pointer,
                    MemFlagsData::trusted(),
                    AtomicRmwOp::Xchg,
                    slot,
                    hook,
                );
                editor.ins().return_(&[old]);
            })?;
        }
        Ok(())
    }

    /// `fatal(text, length, tag)` prints the text and the tag, and aborts.
    fn fatal(&mut self) -> Result<(), Error> {
        const LONGEST: u32 = "4294967295\n".len() as u32;
        let pointer = self.pointer;
        let is_windows =
            self.compiler.target.isa.triple().operating_system == OperatingSystem::Windows;
        let write = |editor: &mut Editor<'_>, text, length| {
            let stderr = editor.constant(I32, 2);
            editor.call_nothrow(
                if is_windows { "_write" } else { "write" },
                &[stderr, text, length],
                &[],
            );
        };
        self.function(
            FATAL,
            false,
            ([pointer, pointer, I32], &[]),
            |editor, [text, length, tag]| {
                write(editor, text, length);
                let buffer = editor.new_slot(LONGEST, 0);
                let (newline, last) = (
                    editor.constant(I8, b'\n'.into()),
                    editor.slot_address(buffer, LONGEST as i32 - 1),
                );
                editor.store(newline, last, 0);
                let (digit, done) = (editor.new_block(), editor.new_block());
                editor.ins().jump(digit, &[tag.into(), last.into()]);

                editor.pos.goto_bottom(digit);
                let [number, after] =
                    [I32, pointer].map(|ty| editor.pos.func.dfg.append_block_param(digit, ty));
                let first = editor.ins().iadd_imm_s(after, -1);
                let units = editor.ins().urem_imm_u(number, 10);
                let character = editor.ins().iadd_imm_u(units, i64::from(b'0'));
                editor
                    .ins()
                    .istore8(MemFlagsData::trusted(), character, first, 0);
                let rest = editor.ins().udiv_imm_u(number, 10);
                editor
                    .ins()
                    .brif(rest, digit, &[rest.into(), first.into()], done, &[]);

                editor.pos.goto_bottom(done);
                let digits = editor.ins().isub(last, first);
                let length = editor.ins().iadd_imm_u(digits, 1);
                write(editor, first, length);
                editor.call_noreturn("abort", &[]);
            },
        )
    }

    /// `sjlj_try` or `sjlj_try_on`.
    fn catching_entry(&mut self, name: &'static str, given_chain: bool) -> Result<(), Error> {
        let pointer = self.pointer;
        let body = |editor: &mut Editor<'_>, [body, argument, caught]: [Value; 3]| {
            let signature = editor
                .pos
                .func
                .import_signature(editor.compiler.target.c_signature(&[pointer], &[]));
            let table = catch_into(editor, signature, caught);
            editor.ins().try_call_indirect(body, &[argument], table);
        };
        if given_chain {
            self.function(
                name,
                true,
                ([pointer; 4], &[I32]),
                |editor, [_, rest @ ..]| body(editor, rest),
            )
        } else {
            self.function(name, false, ([pointer; 3], &[I32]), body)
        }
    }

    fn abort_model(&mut self) -> Result<(), Error> {
        const TEXT: &str = "sjlj_abort_message";
        let pointer = self.pointer;
        let throw = |editor: &mut Editor<'_>, exception: [Value; 3]| {
            let address = in_memory(editor, exception);
            run_hook(editor, offset!(HookWords, throw), &[address]);
            fatal(editor, TEXT, message::ABORT_MODEL, exception[0]);
        };
        self.constant(symbol::ABORT_MODEL, Linkage::Export, &[0]);
        self.constant(TEXT, Linkage::Local, message::ABORT_MODEL.as_bytes());
        self.function(symbol::THROW, false, ([I32, pointer, pointer], &[]), throw)?;
        self.function(
            symbol::THROW_ON,
            false,
            ([pointer, I32, pointer, pointer], &[]),
            |editor, [_, exception @ ..]| throw(editor, exception),
        )?;
        self.function(symbol::SWAP_CHAIN, false, ([pointer], &[]), |editor, _| {
            _ = editor.ins().return_(&[])
        })?;
        self.catching_entry(symbol::TRY, false)
    }

    fn direct_model(&mut self) -> Result<(), Error> {
        const UNCAUGHT: &str = "sjlj_uncaught_message";
        const NO_UNWINDER: &str = "sjlj_no_unwinder_message";
        let pointer = self.pointer;
        self.constant(symbol::DIRECT_MODEL, Linkage::Export, &[0]);
        self.constant(UNCAUGHT, Linkage::Local, message::UNCAUGHT.as_bytes());
        self.constant(NO_UNWINDER, Linkage::Local, message::NO_UNWINDER.as_bytes());

        self.function(
            RAISE_SLOWLY,
            false,
            ([I32, pointer, pointer, pointer, I32], &[]),
            |editor, [tag, first, second, chain, is_new]| {
                let address = in_memory(editor, [tag, first, second]);
                when(editor, is_new, |editor| {
                    run_hook(editor, offset!(HookWords, throw), &[address])
                });
                let head = editor.load(pointer, chain, 0);
                let uncaught = editor.write_block(|editor| {
                    run_hook(editor, offset!(HookWords, uncaught), &[address]);
                    fatal(editor, UNCAUGHT, message::UNCAUGHT, tag);
                });
                let foreign = editor
                    .write_block(|editor| fatal(editor, NO_UNWINDER, message::NO_UNWINDER, tag));
                require_direct_context(editor, head, uncaught, foreign);
                run_hook(editor, offset!(HookWords, jump), &[address, head]);
                land(editor, chain, head, [tag, first, second]);
            },
        )?;
        for (name, is_new) in [(symbol::THROW_ON, true), (symbol::PASS_ON, false)] {
            self.function(
                name,
                false,
                ([pointer, I32, pointer, pointer], &[]),
                |editor, [chain, exception @ ..]| raise(editor, chain, exception, is_new),
            )?;
        }
        self.function(
            symbol::RUN_HOOKS,
            true,
            ([pointer, pointer], &[]),
            |editor, [chain, exception]| {
                let [tag, first, second] = [0, 1, 2].map(|index| {
                    editor.load(
                        [I32, pointer, pointer][index],
                        exception,
                        EXCEPTION_FIELDS[index],
                    )
                });
                let args = [chain, tag, first, second];
                let throw = editor.import_for(symbol::THROW_ON, &args, &[]);
                let table = catch_into(
                    editor,
                    editor.pos.func.dfg.ext_funcs[throw].signature,
                    exception,
                );
                editor.ins().try_call(throw, &args, table);
            },
        )
    }

    /// The entries that exist when the runtime owns the chain.
    fn own_chain(&mut self, location: ChainLocation) -> Result<(), Error> {
        let pointer = self.pointer;
        let thread_local = location.is_thread_local();
        let chain = |editor: &mut Editor<'_>| {
            if thread_local {
                editor.thread_head()
            } else {
                editor.chain()
            }
        };
        self.zeroed(
            if thread_local {
                symbol::THREAD_HEAD
            } else {
                symbol::GLOBAL_HEAD
            },
            8,
            thread_local,
        );
        if thread_local {
            self.function(
                symbol::THREAD_CHAIN,
                false,
                ([], &[pointer]),
                |editor, []| {
                    let chain = chain(editor);
                    editor.ins().return_(&[chain]);
                },
            )?;
        }
        let pass_on = thread_local.then_some((symbol::PASS_ON_THREAD, false));
        for (name, is_new) in [(symbol::THROW, true)].into_iter().chain(pass_on) {
            self.function(
                name,
                false,
                ([I32, pointer, pointer], &[]),
                |editor, exception| {
                    let chain = chain(editor);
                    raise(editor, chain, exception, is_new);
                },
            )?;
        }
        self.function(
            symbol::SWAP_CHAIN,
            false,
            ([pointer], &[]),
            |editor, [parked]| {
                let chain = chain(editor);
                let heads = [chain, parked].map(|address| editor.load(pointer, address, 0));
                editor.store(heads[1], chain, 0);
                editor.store(heads[0], parked, 0);
                editor.ins().return_(&[]);
            },
        )?;
        self.catching_entry(symbol::TRY, false)
    }
}

/// Lands in the newest context, unless there is a hook to run or no such context.
fn raise(editor: &mut Editor<'_>, chain: Value, exception: [Value; 3], is_new: bool) {
    let slowly = editor.write_block(|editor| {
        let [tag, first, second] = exception;
        let is_new = editor.constant(I32, is_new.into());
        editor.call_noreturn(RAISE_SLOWLY, &[tag, first, second, chain, is_new]);
    });
    let (hooked, idle) = (editor.hooks_are_set(), editor.new_block());
    editor.ins().brif(hooked, slowly, &[], idle, &[]);
    editor.pos.goto_bottom(idle);
    let head = editor.load(editor.pointer, chain, 0);
    require_direct_context(editor, head, slowly, slowly);
    land(editor, chain, head, exception);
}

fn require_direct_context(
    editor: &mut Editor<'_>,
    head: Value,
    if_empty: Block,
    if_foreign: Block,
) {
    let is_empty = editor.ins().icmp_imm_u(IntCC::Equal, head, 0);
    let is_foreign = editor.ins().band_imm_u(head, LLVM_LINK as i64);
    for (condition, exit) in [(is_empty, if_empty), (is_foreign, if_foreign)] {
        let next = editor.new_block();
        editor.ins().brif(condition, exit, &[], next, &[]);
        editor.pos.goto_bottom(next);
    }
}

fn land(editor: &mut Editor<'_>, chain: Value, context: Value, [tag, first, second]: [Value; 3]) {
    let pointer = editor.pointer;
    let previous = editor.load(pointer, context, offset!(DirectContext, previous));
    editor.store(previous, chain, 0);
    editor.store(tag, context, offset!(DirectContext, tag));
    let buffer = editor
        .ins()
        .iadd_imm_u(context, i64::from(offset!(DirectContext, jump)));
    let signature = || Signature {
        params: vec![AbiParam::new(pointer); 3],
        returns: Vec::new(),
        call_conv: CallConv::SystemV,
    };
    let jump = editor.import(Stub::Jump.name(), true, signature);
    editor.ins().call(jump, &[buffer, first, second]);
    // A block that ends in a trap counts as cold, and this is the hot path.
    let end = editor.write_block(Editor::never_reached);
    editor.ins().jump(end, &[]);
}

/// A table whose handler stores the exception at `caught`. If the function has a result, that says
/// whether there was one.
fn catch_into(editor: &mut Editor<'_>, signature: SigRef, caught: Value) -> ExceptionTable {
    let finish = |editor: &mut Editor<'_>, threw| {
        let result =
            (!editor.pos.func.signature.returns.is_empty()).then(|| editor.constant(I32, threw));
        editor.ins().return_(result.as_slice());
    };
    let returned = editor.write_block(|editor| finish(editor, 0));
    let handler = editor.write_block(|editor| {
        let block = editor
            .pos
            .current_block()
            .expect("the cursor is in a block");
        let [first, second] = [(); 2].map(|()| {
            editor
                .pos
                .func
                .dfg
                .append_block_param(block, editor.pointer)
        });
        let tag = editor.ask(Intrinsic::CaughtTag.name(), &[], I32);
        store_exception(editor, [tag, first, second], caught);
        finish(editor, 1);
    });
    let dfg = &mut editor.pos.func.dfg;
    let handler = ExceptionTableItem::Default(
        dfg.block_call(handler, &[BlockArg::TryCallExn(0), BlockArg::TryCallExn(1)]),
    );
    let table = ExceptionTableData::new(signature, dfg.block_call(returned, &[]), [handler]);
    dfg.exception_tables.push(table)
}

fn store_exception(editor: &mut Editor<'_>, exception: [Value; 3], address: Value) {
    for (value, field) in exception.into_iter().zip(EXCEPTION_FIELDS) {
        editor.store(value, address, field);
    }
}

fn in_memory(editor: &mut Editor<'_>, exception: [Value; 3]) -> Value {
    let slot = editor.new_slot(size_of::<ExceptionWords>() as u32, 3);
    let address = editor.slot_address(slot, 0);
    store_exception(editor, exception, address);
    address
}

fn when(editor: &mut Editor<'_>, condition: Value, body: impl FnOnce(&mut Editor<'_>)) {
    let after = editor.new_block();
    let taken = editor.write_block(|editor| {
        body(editor);
        editor.ins().jump(after, &[]);
    });
    editor.ins().brif(condition, taken, &[], after, &[]);
    editor.pos.goto_bottom(after);
}

fn hook_address(editor: &mut Editor<'_>, field: i32) -> Value {
    let hooks = editor.data_address(symbol::HOOKS);
    editor.ins().iadd_imm_u(hooks, i64::from(field))
}

fn run_hook(editor: &mut Editor<'_>, field: i32, args: &[Value]) {
    let (pointer, slot) = (editor.pointer, hook_address(editor, field));
    let hook = editor
        .ins()
        .atomic_load(pointer, MemFlagsData::trusted(), slot);
    when(editor, hook, |editor| {
        let signature = editor.pos.func.import_signature(
            editor
                .compiler
                .target
                .c_signature(&vec![pointer; args.len()], &[]),
        );
        editor.ins().call_indirect(signature, hook, args);
    });
}

fn fatal(editor: &mut Editor<'_>, variable: &str, text: &str, tag: Value) {
    let args = [
        editor.data_address(variable),
        editor.constant(editor.pointer, text.len() as u32),
        tag,
    ];
    editor.call_noreturn(FATAL, &args);
}
