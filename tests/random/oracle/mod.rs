//! An interpreter for the generator's part of Cranelift IR, which says what a program must do.
//!
//! It shares nothing with the lowering: an exception is an `Err` that each frame looks up in its
//! table. Every value is its bits in a `u128`, and an address is an index into one byte vector.

mod evaluate;
mod events;
mod helpers;

use std::collections::{BTreeSet, HashMap};

use cranelift_sjlj::codegen::entity::SecondaryMap;
use cranelift_sjlj::codegen::ir::{
    ArgumentPurpose, BlockArg, BlockCall, ExceptionTable, ExceptionTableItem, FuncRef, Function,
    Inst, InstructionData as Data, Opcode, Value,
};
use cranelift_sjlj::runtime::Exception;

use crate::generate::memory::{self, Memory};
use crate::generate::{CLEANUP_TAG, CallSites, FILTERS, Helper, MATCHER, NATIVE_TAG};
use events::{ChainState, TryCalls};
use helpers::Callee;

/// How many instructions one run may take. Programs terminate, but calls can fan out widely.
const FUEL: usize = 200_000;

/// The address of the thread's or the global chain.
const OUTSIDE_HEAD: usize = size_of::<Memory>();
/// What a chain holds when a run starts, so that an exchange with an empty one shows.
const HOST_CONTEXT: u128 = 1;
/// The address of the first object.
const HEAP: usize = 1 << 40;

/// All that can be seen of a run from outside.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub memory: Memory,
    pub escaped: Option<Exception>,
    /// Every throw and rethrow, in order.
    pub throws: Vec<Exception>,
    /// Those of them that `sjlj_throw` made.
    pub first_throws: Vec<Exception>,
    /// Where the abort model stops.
    pub memory_at_first_throw: Option<Memory>,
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
    shadow_depth: usize,
    callers_chain: ChainState,

    // The rest is only for the events.
    try_calls: TryCalls,
    /// How many `try_call`s had ended when each value was defined.
    ages: SecondaryMap<Value, u32>,
    chain: ChainState,
    /// The instructions that changed the chain, each with the latest catch before it last did.
    chain_changes: HashMap<Inst, u32>,
    catch_trimmed_shadow_stack: bool,
}

impl Frame<'_> {
    fn get(&self, value: Value) -> u128 {
        self.values[self.function.dfg.resolve_aliases(value)]
    }

    fn set(&mut self, values: &[Value], contents: &[u128]) {
        for (&value, &bits) in values.iter().zip(contents) {
            self.values[value] = bits & evaluate::mask(self.function.dfg.value_type(value));
            self.ages[value] = self.try_calls.any;
        }
    }
}

pub struct Oracle<'a> {
    /// A function's address is its index.
    callees: Vec<Callee<'a>>,
    addresses: HashMap<String, usize>,
    inlined: &'a CallSites,
    /// The shared memory, the [`OUTSIDE_HEAD`], then the stack slots.
    bytes: Vec<u8>,
    heap: Vec<u8>,
    shadow_stack: Vec<u64>,
    shadow_entries_dropped: u64,
    pinned: u128,
    fuel: usize,
    throws: Vec<Exception>,
    first_throws: Vec<Exception>,
    /// Whether the matcher is asked only about native exceptions.
    pub spares_matcher: bool,
    memory_at_first_throw: Option<Memory>,
    /// The exception in flight has passed a context that the inliner puts in the next table.
    left_inlined_context: bool,
    /// The kinds of thing that have happened in any run so far.
    pub events: BTreeSet<String>,
}

impl<'a> Oracle<'a> {
    /// Tags match by equality, unless one of the functions is the [`MATCHER`].
    pub fn new(functions: impl IntoIterator<Item = &'a Function>, inlined: &'a CallSites) -> Self {
        let intrinsics = [
            ("sjlj_throw", Callee::Throw { is_first: true }),
            ("sjlj_rethrow", Callee::Throw { is_first: false }),
            ("sjlj_caught_tag", Callee::CaughtTag),
        ];
        let helpers = Helper::ALL.map(|helper| (helper.name(), Callee::Helper(helper)));
        let built_in = intrinsics.into_iter().chain(helpers);
        let (names, callees): (Vec<_>, _) = functions
            .into_iter()
            .map(|f| (f.name.to_string(), Callee::Function(f)))
            .chain(built_in.map(|(name, callee)| (format!("%{name}"), callee)))
            .unzip();
        Self {
            callees,
            addresses: names.into_iter().zip(0..).collect(),
            inlined,
            bytes: Vec::new(),
            heap: Vec::new(),
            shadow_stack: Vec::new(),
            shadow_entries_dropped: 0,
            pinned: 0,
            fuel: 0,
            throws: Vec::new(),
            first_throws: Vec::new(),
            spares_matcher: false,
            memory_at_first_throw: None,
            left_inlined_context: false,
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
            memory: self.memory(),
            escaped,
            throws: std::mem::take(&mut self.throws),
            first_throws: std::mem::take(&mut self.first_throws),
            memory_at_first_throw: self.memory_at_first_throw,
        })
    }

    /// Runs a function from one word to another. `None` if it throws or takes too long.
    pub fn result(&mut self, function: &Function, input: u64) -> Option<u64> {
        Some(self.start(function, &[input.into()]).ok()?[0] as u64)
    }

    /// The first exception that the latest [`result`](Self::result) threw.
    pub fn first_throw(&self) -> Option<Exception> {
        self.throws.first().copied()
    }

    fn start(&mut self, function: &Function, args: &[u128]) -> Result<Vec<u128>, Stop> {
        self.bytes = memory::initial()
            .into_iter()
            .chain([0])
            .flat_map(u64::to_le_bytes)
            .collect();
        for head in [memory::CHAIN as usize, OUTSIDE_HEAD] {
            self.store(head, 8, HOST_CONTEXT);
        }
        (self.pinned, self.fuel, self.memory_at_first_throw) = (0, FUEL, None);
        self.throws.clear();
        self.first_throws.clear();
        self.heap.clear();
        self.run(function, args)
    }

    /// The shared memory, with no context on its chain.
    fn memory(&self) -> Memory {
        let mut words = std::array::from_fn(|word| self.load(8 * word, 8) as u64);
        words[memory::CHAIN as usize / 8] = 0;
        words
    }

    fn load(&self, address: usize, size: usize) -> u128 {
        let place = match address.checked_sub(HEAP) {
            Some(offset) => &self.heap[offset..],
            None => &self.bytes[address..],
        };
        let mut bytes = [0; 16];
        bytes[..size].copy_from_slice(&place[..size]);
        u128::from_le_bytes(bytes)
    }

    fn store(&mut self, address: usize, size: usize, bits: u128) {
        let place = match address.checked_sub(HEAP) {
            Some(offset) => &mut self.heap[offset..],
            None => &mut self.bytes[address..],
        };
        place[..size].copy_from_slice(&bits.to_le_bytes()[..size]);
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
            shadow_depth: self.shadow_stack.len(),
            callers_chain: self.chain_state(),
            try_calls: TryCalls::default(),
            ages: SecondaryMap::new(),
            chain: self.chain_state(),
            chain_changes: HashMap::new(),
            catch_trimmed_shadow_stack: false,
        };
        let mut results = self.run_blocks(&mut frame, &args);
        self.bytes.truncate(stack_top);
        if !matches!(results, Err(Stop::OutOfFuel)) {
            let (name, chain) = (&function.name, self.chain_state());
            assert_eq!(chain, frame.callers_chain, "{name} must restore its chain");
        }
        if results.is_err() && self.shadow_stack.len() > frame.shadow_depth {
            self.shadow_stack.truncate(frame.shadow_depth);
            self.shadow_entries_dropped += 1;
        }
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
                    self.note_tail_call(frame, inst);
                    return self.call(frame, inst, &args);
                }
                Opcode::TryCall | Opcode::TryCallIndirect => self.try_call(frame, inst, &args)?,
                Opcode::Call | Opcode::CallIndirect => {
                    let results = self.call(frame, inst, &args)?;
                    frame.set(dfg.inst_results(inst), &results);
                    self.watch_chain(frame, inst);
                    continue;
                }
                opcode => {
                    let result = self.evaluate(frame, inst, &args);
                    if opcode.can_store() || opcode == Opcode::SetPinnedReg {
                        self.watch_chain(frame, inst);
                    }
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

    fn callee<'b>(&self, frame: &Frame, inst: Inst, args: &'b [u128]) -> (Callee<'a>, &'b [u128]) {
        let (address, args) = match frame.function.dfg.insts[inst] {
            Data::Call { func_ref, .. } | Data::TryCall { func_ref, .. } => {
                (self.address_of(frame.function, func_ref), args)
            }
            _ => (args[0] as usize, &args[1..]),
        };
        (self.callees[address], args)
    }

    fn call(&mut self, frame: &Frame, inst: Inst, args: &[u128]) -> Result<Vec<u128>, Stop> {
        let (callee, args) = self.callee(frame, inst, args);
        let results = match callee {
            Callee::Function(callee) => self.run(callee, args),
            Callee::Throw { is_first } => {
                if !is_first {
                    let opcode = frame.function.dfg.insts[inst].opcode();
                    self.note(&format!("sjlj_rethrow by {opcode}"));
                }
                Err(self.throw(frame, args, is_first))
            }
            Callee::CaughtTag => Ok(vec![
                frame.caught.map_or(0, |exception| exception.tag.into()),
            ]),
            Callee::Helper(helper) => Ok(Vec::from_iter(self.help(frame, helper, args))),
        };
        if let Err(Stop::Threw(_)) = results {
            self.note_throw_out_of(frame, inst);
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
        let (heap_size, dropped) = (self.heap.len(), self.shadow_entries_dropped);
        let results = self.call(frame, inst, args);
        let objects_moved = self.heap.len() > heap_size;
        frame.try_calls.count(results.is_err(), objects_moved);
        self.watch_chain(frame, inst);
        match results {
            Ok(results) => Ok((*dfg.exception_tables[table].normal_return(), results)),
            Err(Stop::Threw(exception)) => {
                let handler = self.handler(frame, table, exception)?;
                let is_own_throw = matches!(self.callee(frame, inst, args).0, Callee::Throw { .. });
                self.note_catch(frame, is_own_throw);
                frame.catch_trimmed_shadow_stack = self.shadow_entries_dropped > dropped;
                frame.caught = Some(exception);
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
                    } else if tag == NATIVE_TAG {
                        let is_native = thrown.tag != u32::MAX;
                        if !is_native {
                            self.note("a native clause is passed by");
                        }
                        ("native clause", is_native, handler)
                    } else if let Some((_, allowed)) = FILTERS.iter().find(|filter| filter.0 == tag)
                    {
                        (
                            "filter",
                            !self.matches_any(context, allowed, thrown)?,
                            handler,
                        )
                    } else {
                        let event = match context {
                            Some(_) => "tag in a context",
                            None => "tag",
                        };
                        if context.is_none() && self.left_inlined_context {
                            self.note("a tag with no context follows an inlined one");
                        }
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
        self.left_inlined_context |= context.is_some();
        Err(Stop::Threw(thrown))
    }

    fn matches_any(
        &mut self,
        context: Option<u128>,
        tags: &[u32],
        thrown: Exception,
    ) -> Result<bool, Stop> {
        let matcher = self.addresses.get(&format!("%{MATCHER}"));
        let Some(Callee::Function(matcher)) = matcher.map(|&address| self.callees[address]) else {
            return Ok(tags.contains(&thrown.tag));
        };
        if thrown.tag == u32::MAX && !tags.is_empty() {
            if self.spares_matcher {
                self.note("the matcher is spared");
                return Ok(false);
            }
            self.note("the matcher is asked about the reserved tag");
        }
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
