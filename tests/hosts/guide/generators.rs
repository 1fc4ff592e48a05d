//! "Generators and `async`".

use cranelift_sjlj::Model;
use cranelift_sjlj::builder::Clause;
use cranelift_sjlj::codegen::ir::MemFlagsData;
use cranelift_sjlj::codegen::ir::types::I64;
use cranelift_sjlj::module::Module;

use super::front_end::{catching, define, events, jit, link};

cases![a_generator_is_resumed_thrown_into_and_closed];

// The guide begins.
use cranelift_sjlj::builder::{ScopeError, Scopes};
use cranelift_sjlj::codegen::ir::{InstBuilder, Value, types::I32};
use cranelift_sjlj::frontend::{FunctionBuilder, Switch};

const NEXT: u64 = 0;
const THROW: u64 = 1;
const CLOSE: u64 = 2;

/// `yield value`, in a function `(frame, mode, sent) -> value`. Returns what is sent back.
fn emit_yield(
    scopes: &mut Scopes,
    b: &mut FunctionBuilder,
    frame: Value,
    value: Value,
) -> Result<Value, ScopeError> {
    let resumed = scopes.suspend(b, frame, &[value])?;
    let (mode, sent) = (resumed[1], resumed[2]);

    let blocks @ [throw, close, next] = [(); 3].map(|()| b.create_block());
    let mut switch = Switch::new();
    switch.set_entry(THROW.into(), throw);
    switch.set_entry(CLOSE.into(), close);
    switch.emit(b, mode, next);
    blocks.into_iter().for_each(|block| b.seal_block(block));

    b.switch_to_block(throw); // To the handlers around the `yield`.
    let tag = b.ins().iconst(I32, 1);
    scopes.throw(b, tag, [sent, sent])?;
    b.switch_to_block(close); // Through each `finally` and cleanup.
    scopes.return_(b, &[sent])?;
    b.switch_to_block(next);
    Ok(sent)
}
// The guide ends.

// The guide begins.
use cranelift_sjlj::GeneratorFrame;
use cranelift_sjlj::runtime::{Exception, catch};

struct Generator {
    code: unsafe extern "C" fn(frame: *mut u64, mode: u64, sent: u64) -> u64,
    /// At first `layout.size` bytes of zeros, which is the state `GeneratorFrame::NEW`.
    frame: Box<[u64]>,
}

impl Generator {
    fn is_done(&self) -> bool {
        self.frame[0] as u32 == GeneratorFrame::NOT_SUSPENDED
    }

    /// The next value, or `None` once it has returned.
    fn resume(&mut self, mode: u64, sent: u64) -> Result<Option<u64>, Exception> {
        let frame = self.frame.as_mut_ptr();
        // SAFETY: the frame is this function's, and the closure owns nothing.
        let value = unsafe { catch(|| (self.code)(frame, mode, sent)) }?;
        Ok((!self.is_done()).then_some(value))
    }
}

impl Drop for Generator {
    fn drop(&mut self) {
        // One that has not started owns nothing. A `finally` may yield, so once is not enough.
        if self.frame[0] as u32 != GeneratorFrame::NEW {
            while let Ok(Some(_)) = self.resume(CLOSE, 0) {}
        }
    }
}
// The guide ends.

// The guide begins.
use cranelift_sjlj::AnyModule;
use cranelift_sjlj::module::{DataDescription, DataId, FuncId, ModuleResult};

/// Call it once `generator` is defined.
fn define_size(module: &mut dyn AnyModule, generator: FuncId, size: DataId) -> ModuleResult<()> {
    let layout = module.frame_of(generator).expect("it has a suspension");
    let mut data = DataDescription::new();
    data.define(u64::from(layout.size).to_le_bytes().into());
    data.set_align(8);
    module.define_data(size, &data)
}
// The guide ends.

/// try { note(yield 10); } catch 1(word) { yield word + 1; } finally { note(first); yield 20; note(30); }
fn a_generator_is_resumed_thrown_into_and_closed(model: Model) {
    let module = &mut jit(model, &[]);
    let size = module.declare_anonymous_data(false, false).unwrap();
    let read_size = define(module, "size", 0, |f| {
        let size = f.module.declare_data_in_func(size, f.b.func);
        let address = f.b.ins().symbol_value(I64, size);
        let size = f.b.ins().load(I64, MemFlagsData::trusted(), address, 0);
        f.return_(&[size])
    });
    let id = define(module, "generator", 3, |f| {
        let (frame, first) = (f.params[0], f.params[2]);
        let [ten, twenty] = [10, 20].map(|number| f.int(number));
        f.begin_try(&[catching(1), Clause::Finally])?;
        let sent = emit_yield(&mut f.scopes, &mut f.b, frame, ten)?;
        f.note(sent)?;
        let word = f.begin_catch()?;
        let word = f.add(word, 1);
        emit_yield(&mut f.scopes, &mut f.b, frame, word)?;
        f.begin_finally()?;
        f.note(first)?;
        emit_yield(&mut f.scopes, &mut f.b, frame, twenty)?;
        f.note_int(30)?;
        f.end_try()?;
        f.return_(&[first])
    });
    define_size(module, id, size).unwrap();
    // SAFETY: those are their signatures.
    let (code, size) = unsafe {
        (
            link(module, id),
            link::<extern "C" fn() -> usize>(module, read_size)(),
        )
    };
    let run = |inputs: &[(u64, u64)]| {
        let frame = vec![0; size.div_ceil(8)].into();
        let mut generator = Generator { code, frame };
        let values = Vec::from_iter(
            inputs
                .iter()
                .map(|&(mode, sent)| generator.resume(mode, sent)),
        );
        drop(generator);
        (values, events())
    };
    let (start, value) = ((NEXT, 7), |value| Ok(Some(value)));

    assert_eq!(run(&[]), (vec![], vec![]));
    assert_eq!(run(&[start]), (vec![value(10)], vec![7]));
    let values = vec![value(10), value(20), Ok(None), Ok(None)];
    assert_eq!(
        run(&[start, (NEXT, 5), start, start]),
        (values, vec![5, 7, 30])
    );
    // The second exception waits while the `finally` yields.
    let values = vec![
        value(10),
        value(41),
        value(20),
        Err(Exception::new(1, [50, 50])),
    ];
    assert_eq!(
        run(&[start, (THROW, 40), (THROW, 50), start]),
        (values, vec![7, 30])
    );
}
