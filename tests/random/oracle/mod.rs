//! An interpreter for the generator's part of Cranelift IR, which says what a program must do.
//!
//! It shares nothing with the lowering: an exception is an `Err` that each frame looks up in its
//! table. Every value is its bits in a `u128`, and an address is an index into one byte vector.

mod evaluate;

use std::collections::{BTreeSet, HashMap};

use cranelift_sjlj::codegen::entity::SecondaryMap;
use cranelift_sjlj::codegen::ir::{
    ArgumentPurpose, BlockArg, BlockCall, ExceptionTable, ExceptionTableItem, FuncRef, Function,
    Inst, InstructionData as Data, Opcode, Value,
};
use cranelift_sjlj::runtime::Exception;

use crate::generate::memory::{self, Memory};
use crate::generate::{CLEANUP_TAG, FILTERS, MATCHER};

/// How many instructions one run may take. Programs terminate, but calls can fan out widely.
const FUEL: usize = 200_000;

/// All that can be seen of a run from outside.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub memory: Memory,
    pub escaped: Option<Exception>,
    /// Every throw and rethrow, in order.
    pub throws: Vec<Exception>,
}

enum Stop {
    Threw(Exception),
    OutOfFuel,
}

/// The activation of a function.
struct Frame<'a> {
    function: &'a Function,
    values: SecondaryMap<Value, u128>,
    slots: Vec<usize>,
    caught: Option<Exception>,
    catches: u32,
    /// How many catches there had been when each value was defined.
    ages: SecondaryMap<Value, u32>,
}

impl Frame<'_> {
    fn get(&self, value: Value) -> u128 {
        self.values[self.function.dfg.resolve_aliases(value)]
    }

    fn set(&mut self, values: &[Value], contents: &[u128]) {
        for (&value, &bits) in values.iter().zip(contents) {
            self.values[value] = bits & evaluate::mask(self.function.dfg.value_type(value));
            self.ages[value] = self.catches;
        }
    }
}

pub struct Oracle<'a> {
    /// By name; `None` for an intrinsic. A function's address is its index.
    functions: Vec<(String, Option<&'a Function>)>,
    addresses: HashMap<String, usize>,
    /// The shared memory, then the stack slots.
    bytes: Vec<u8>,
    pinned: u128,
    fuel: usize,
    throws: Vec<Exception>,
    /// The kinds of thing that have happened in any run so far.
    pub events: BTreeSet<String>,
}

impl<'a> Oracle<'a> {
    /// Tags match by equality, unless one of the functions is the [`MATCHER`].
    pub fn new(functions: impl IntoIterator<Item = &'a Function>) -> Self {
        let intrinsics = ["%sjlj_throw", "%sjlj_caught_tag"].map(|name| (name.to_owned(), None));
        let functions = functions.into_iter().map(|f| (f.name.to_string(), Some(f)));
        let functions = Vec::from_iter(functions.chain(intrinsics));
        Self {
            addresses: functions.iter().map(|f| f.0.clone()).zip(0..).collect(),
            functions,
            bytes: Vec::new(),
            pinned: 0,
            fuel: 0,
            throws: Vec::new(),
            events: BTreeSet::new(),
        }
    }

    /// Runs a program's entry on fresh memory. `None` if it takes too long.
    pub fn outcome(&mut self, entry: &Function, input: u64) -> Option<Outcome> {
        let escaped = match self.start(entry, &[0, input.into()]) {
            Ok(_) => None,
            Err(Stop::Threw(exception)) => Some(exception),
            Err(Stop::OutOfFuel) => return None,
        };
        Some(Outcome {
            memory: std::array::from_fn(|word| self.load(8 * word, 8) as u64),
            escaped,
            throws: std::mem::take(&mut self.throws),
        })
    }

    /// Runs a function from one word to another. `None` if it throws or takes too long.
    pub fn result(&mut self, function: &Function, input: u64) -> Option<u64> {
        Some(self.start(function, &[input.into()]).ok()?[0] as u64)
    }

    fn start(&mut self, function: &Function, args: &[u128]) -> Result<Vec<u128>, Stop> {
        self.bytes = memory::initial()
            .into_iter()
            .flat_map(u64::to_le_bytes)
            .collect();
        (self.pinned, self.fuel) = (0, FUEL);
        self.throws.clear();
        self.run(function, args)
    }

    fn note(&mut self, event: &str) {
        if !self.events.contains(event) {
            self.events.insert(event.to_owned());
        }
    }

    fn load(&self, address: usize, size: usize) -> u128 {
        let mut bytes = [0; 16];
        bytes[..size].copy_from_slice(&self.bytes[address..][..size]);
        u128::from_le_bytes(bytes)
    }

    fn address_of(&self, function: &Function, callee: FuncRef) -> usize {
        self.addresses[&function.dfg.ext_funcs[callee]
            .name
            .display(None)
            .to_string()]
    }

    fn run(&mut self, function: &Function, args: &[u128]) -> Result<Vec<u128>, Stop> {
        let stack_top = self.bytes.len();
        let mut args = args.to_vec();
        for (arg, param) in args.iter_mut().zip(&function.signature.params) {
            if let ArgumentPurpose::StructArgument(size) = param.purpose {
                let original = std::mem::replace(arg, self.bytes.len() as u128) as usize;
                self.bytes
                    .extend_from_within(original..original + size as usize);
            }
        }
        let slots = function.sized_stack_slots.values().map(|slot| {
            let address = self.bytes.len();
            self.bytes.resize(address + slot.size as usize, 0);
            address
        });
        let mut frame = Frame {
            function,
            values: SecondaryMap::new(),
            slots: slots.collect(),
            caught: None,
            catches: 0,
            ages: SecondaryMap::new(),
        };
        let mut results = self.run_blocks(&mut frame, &args);
        self.bytes.truncate(stack_top);
        if let Ok(results) = &mut results
            && let Some(sret) = function
                .signature
                .special_param_index(ArgumentPurpose::StructReturn)
        {
            results.push(args[sret]);
        }
        if results.is_ok() && frame.caught.is_some() {
            self.note_return_after_catch(function);
        }
        results
    }

    fn note_return_after_catch(&mut self, function: &Function) {
        let signature = &function.signature;
        self.note(&format!("catch in {}", signature.call_conv));
        for (event, happened) in [
            (
                "catch with sret",
                signature.uses_special_param(ArgumentPurpose::StructReturn),
            ),
            ("catch with many results", signature.returns.len() > 8),
            ("catch with stack arguments", signature.params.len() > 16),
        ] {
            if happened {
                self.note(event);
            }
        }
    }

    fn note_survivors(&mut self, frame: &Frame, used: &[Value]) {
        let dfg = &frame.function.dfg;
        for value in used.iter().map(|&value| dfg.resolve_aliases(value)) {
            if frame.ages[value] < frame.catches {
                self.note(&format!("{} survives a catch", dfg.value_type(value)));
            }
        }
    }

    fn run_blocks(&mut self, frame: &mut Frame, args: &[u128]) -> Result<Vec<u128>, Stop> {
        let Function { stencil, .. } = frame.function;
        let (dfg, layout) = (&stencil.dfg, &stencil.layout);
        let (mut block, mut block_args) = (layout.entry_block().unwrap(), args.to_vec());
        let mut next = None;
        loop {
            self.fuel = self.fuel.checked_sub(1).ok_or(Stop::OutOfFuel)?;
            let inst = next.unwrap_or_else(|| {
                frame.set(dfg.block_params(block), &block_args);
                layout.first_inst(block).unwrap()
            });
            next = layout.next_inst(inst);
            let args = Vec::from_iter(dfg.inst_args(inst).iter().map(|&arg| frame.get(arg)));
            self.note_survivors(frame, dfg.inst_args(inst));
            let edges = dfg.insts[inst].branch_destination(&dfg.jump_tables, &dfg.exception_tables);
            let (edge, offered) = match dfg.insts[inst].opcode() {
                Opcode::Return => return Ok(args),
                Opcode::Jump => (edges[0], Vec::new()),
                Opcode::Brif => (edges[usize::from(args[0] == 0)], Vec::new()),
                // The default comes first.
                Opcode::BrTable => (
                    *edges.get(args[0] as usize + 1).unwrap_or(&edges[0]),
                    Vec::new(),
                ),
                Opcode::ReturnCall | Opcode::ReturnCallIndirect => {
                    return self.call(frame, inst, &args);
                }
                Opcode::TryCall | Opcode::TryCallIndirect => self.try_call(frame, inst, &args)?,
                Opcode::Call | Opcode::CallIndirect => {
                    let results = self.call(frame, inst, &args)?;
                    frame.set(dfg.inst_results(inst), &results);
                    continue;
                }
                _ => {
                    let result = self.evaluate(frame, inst, &args);
                    // Only `isplit` has a second result.
                    frame.set(dfg.inst_results(inst), &[result, result >> 64]);
                    continue;
                }
            };
            block = edge.block(&dfg.value_lists);
            block_args = Vec::from_iter(edge.args(&dfg.value_lists).map(|arg| match arg {
                BlockArg::Value(value) => frame.get(value),
                BlockArg::TryCallRet(i) | BlockArg::TryCallExn(i) => offered[i as usize],
            }));
        }
    }

    fn call(&mut self, frame: &Frame, inst: Inst, args: &[u128]) -> Result<Vec<u128>, Stop> {
        let data = frame.function.dfg.insts[inst];
        let (address, args) = match data {
            Data::Call { func_ref, .. } | Data::TryCall { func_ref, .. } => {
                (self.address_of(frame.function, func_ref), args)
            }
            _ => (args[0] as usize, &args[1..]),
        };
        let results = match &self.functions[address] {
            &(_, Some(callee)) => self.run(callee, args),
            (name, None) if name == "%sjlj_throw" => {
                let exception =
                    Exception::new(args[0] as u32, [args[1] as usize, args[2] as usize]);
                if frame.caught == Some(exception) {
                    self.note("rethrow");
                }
                self.throws.push(exception);
                Err(Stop::Threw(exception))
            }
            _ => Ok(vec![
                frame.caught.map_or(0, |exception| exception.tag.into()),
            ]),
        };
        if let Err(Stop::Threw(_)) = results {
            self.note(&format!("throw out of {}", data.opcode()));
        }
        results
    }

    /// The edge to take, and the results or payload that it may pass.
    fn try_call(
        &mut self,
        frame: &mut Frame,
        inst: Inst,
        args: &[u128],
    ) -> Result<(BlockCall, Vec<u128>), Stop> {
        let dfg = &frame.function.dfg;
        let table = dfg.insts[inst].exception_table().unwrap();
        match self.call(frame, inst, args) {
            Ok(results) => Ok((*dfg.exception_tables[table].normal_return(), results)),
            Err(Stop::Threw(exception)) => {
                let handler = self.handler(frame, table, exception)?;
                frame.caught = Some(exception);
                frame.catches += 1;
                if frame.catches == 2 {
                    self.note("second catch in one frame");
                }
                Ok((handler, exception.payload.map(|word| word as u128).to_vec()))
            }
            Err(stop) => Err(stop),
        }
    }

    fn handler(
        &mut self,
        frame: &Frame,
        table: ExceptionTable,
        thrown: Exception,
    ) -> Result<BlockCall, Stop> {
        let mut context = None;
        for item in frame.function.dfg.exception_tables[table].items() {
            let (event, matches, handler) = match item {
                ExceptionTableItem::Context(value) => {
                    context = Some(frame.get(value));
                    continue;
                }
                ExceptionTableItem::Default(handler) => ("default", true, handler),
                ExceptionTableItem::Tag(tag, handler) => {
                    let tag = tag.as_u32();
                    if tag == CLEANUP_TAG {
                        ("cleanup", true, handler)
                    } else if let Some((_, allowed)) = FILTERS.iter().find(|filter| filter.0 == tag)
                    {
                        (
                            "filter",
                            !self.matches_any(context, allowed, thrown)?,
                            handler,
                        )
                    } else {
                        let event = if context.is_some() {
                            "tag in a context"
                        } else {
                            "tag"
                        };
                        (event, self.matches_any(context, &[tag], thrown)?, handler)
                    }
                }
            };
            if matches {
                self.note(&format!("catch by {event}"));
                return Ok(handler);
            }
        }
        self.note("no handler matches");
        Err(Stop::Threw(thrown))
    }

    fn matches_any(
        &mut self,
        context: Option<u128>,
        tags: &[u32],
        thrown: Exception,
    ) -> Result<bool, Stop> {
        let matcher = self.addresses.get(&format!("%{MATCHER}"));
        let Some(matcher) = matcher.and_then(|&address| self.functions[address].1) else {
            return Ok(tags.contains(&thrown.tag));
        };
        let [first, second] = thrown.payload.map(|word| word as u128);
        tags.iter().try_fold(false, |found, &tag| {
            let args = [
                context.unwrap_or(0),
                tag.into(),
                thrown.tag.into(),
                first,
                second,
            ];
            Ok(found || self.run(matcher, &args)?[0] != 0)
        })
    }
}
