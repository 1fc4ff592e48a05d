//! Random programs with exceptions, which always terminate and have one right answer.
//!
//! A program's functions share one block of memory. They mix the values that they see into its
//! trace word, so a single wrong bit anywhere changes the memory that the program leaves behind.
//! [`Features`] lists what only some programs do.

mod calls;
mod chains;
mod control;
mod dice;
mod features;
mod fixed;
mod helpers;
mod passes;
mod values;

use std::fmt;

use arbitrary::Unstructured;
use cranelift_sjlj::codegen::ir::{
    AbiParam, ArgumentPurpose, Function, Signature, Type, UserFuncName, types::*,
};
use cranelift_sjlj::codegen::isa::CallConv;
use target_lexicon::{Architecture, Triple};

use control::Body;
use dice::Dice;
pub use features::Features;
pub use fixed::{COLLECT, MATCHER, allocator, checksum_functions, matcher, starter};
pub use helpers::Helper;
pub use passes::{CallSites, inline};

/// Byte offsets in the shared memory.
pub mod memory {
    /// Counts down in every cycle of blocks or calls; the program heads for the exit at zero.
    pub const FUEL: i32 = 0;
    pub const TRACE: i32 = 8;
    /// The chain, when it is kept in the `vmctx` or behind the pinned register.
    pub const CHAIN: i32 = 16;
    pub const DATA: i32 = 24;
    pub const WORDS: usize = 19;

    pub type Memory = [u64; WORDS];

    /// The memory that every run starts with.
    pub fn initial() -> Memory {
        let mut words: Memory =
            std::array::from_fn(|i| (i as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        words[FUEL as usize / 8] = 40;
        words[CHAIN as usize / 8] = 0;
        words
    }
}

/// How many initialised bytes every [`Kind::Pointer`] points to.
const POINTEE: u32 = 32;

/// Tags that match by equality: a dense run, a sparse one, and the edges of the range.
const TAGS: [u32; 8] = [0, 1, 2, 3, 77, 0x7fff_ffff, 0x8000_0000, u32::MAX - 1];
pub const CLEANUP_TAG: u32 = 100;
pub const NATIVE_TAG: u32 = 104;
/// Filter tags and what they let through. One list is the tail of another, and one is empty.
pub const FILTERS: [(u32, &[u32]); 3] = [(101, &[0, 1, 2]), (102, &[1, 2]), (103, &[])];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chain {
    ThreadLocal,
    ThreadLocalByCall,
    Global,
    VmContext,
    PinnedRegister,
}

impl Chain {
    pub const ALL: [Self; 5] = [
        Self::ThreadLocal,
        Self::ThreadLocalByCall,
        Self::Global,
        Self::VmContext,
        Self::PinnedRegister,
    ];
}

/// What a program may assume about the way that it will be compiled.
#[derive(Clone, Debug)]
pub struct Dialect {
    pub triple: Triple,
    pub chain: Chain,
    pub has_matcher: bool,
    /// Whether the matcher, if there is one, is asked only about native exceptions.
    pub spares_matcher: bool,
    pub intrinsic_convention: CallConv,
    pub features: Features,
}

impl Dialect {
    pub fn host_convention(&self) -> CallConv {
        CallConv::triple_default(&self.triple)
    }

    pub fn has_thread_chain(&self) -> bool {
        matches!(self.chain, Chain::ThreadLocal | Chain::ThreadLocalByCall)
    }

    /// The Cranelift flags to compile the program with, and their values.
    pub fn flags(&self) -> Vec<(&'static str, &'static str)> {
        let switches = [
            ("enable_llvm_abi_extensions", true),
            ("enable_multi_ret_implicit_sret", true),
            ("preserve_frame_pointers", self.features.frame_pointers),
            ("enable_pinned_reg", self.chain == Chain::PinnedRegister),
        ];
        let enabled = switches.into_iter().filter(|&(_, is_on)| is_on);
        let allocator = ("regalloc_algorithm", "single_pass");
        enabled
            .map(|(name, _)| (name, "true"))
            .chain(self.features.single_pass.then_some(allocator))
            .collect()
    }

    fn is_x86(&self) -> bool {
        self.triple.architecture == Architecture::X86_64
    }

    fn types(&self) -> &'static [Type] {
        const ALL: &[Type] = &[
            I64, I64, I64, I64, I32, I32, I16, I8, I128, F64, F64, F32, F16, F128, I64X2, I32X4,
            I8X16, F64X2, F32X4,
        ];
        // Vectors need an extension that plain riscv64 lacks.
        match self.triple.architecture {
            Architecture::Riscv64(_) => &ALL[..ALL.partition_point(|ty| !ty.is_vector())],
            _ => ALL,
        }
    }

    /// On riscv64, Cranelift can spoil a narrow float that is returned in memory: see docs/limits.md.
    fn result_type(&self, index: usize, wanted: Type) -> Type {
        match (self.triple.architecture, index, wanted) {
            (Architecture::Riscv64(_), 2.., F16 | F32) => F64,
            _ => wanted,
        }
    }
}

/// The calling conventions that Cranelift implements for a target. Some come twice, for weight.
pub fn conventions(triple: &Triple) -> Vec<CallConv> {
    use CallConv::*;
    let own: &[CallConv] = match triple.architecture {
        Architecture::X86_64 => &[PreserveAll, Winch],
        Architecture::Aarch64(_) => &[PreserveAll, Winch, AppleAarch64],
        // On riscv64, `preserve_all` saves vector registers that the processor may not have.
        _ => &[],
    };
    [&[SystemV, SystemV, Tail, Tail, Fast, WindowsFastcall], own].concat()
}

/// What a value means. Only data may reach the trace, because addresses differ from run to run.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Data(Type),
    /// The shared memory's address.
    Memory,
    /// A place in the shared memory or in a live stack slot.
    Pointer,
    /// The address of the callee with this index.
    Code(usize),
    /// The address of a word on the collector's heap.
    Reference,
}

impl Kind {
    fn ty(self) -> Type {
        match self {
            Kind::Data(ty) => ty,
            _ => I64,
        }
    }
}

/// All that a caller knows about a function.
#[derive(Clone)]
struct Prototype {
    name: String,
    signature: Signature,
    params: Vec<Kind>,
    may_throw: bool,
    /// It checks the fuel on entry, so a call of it may close a cycle.
    is_recursive: bool,
}

impl Prototype {
    fn new(dialect: &Dialect, name: String, convention: CallConv, params: Vec<Kind>) -> Self {
        let abi_param = |&kind: &Kind| match kind {
            Kind::Memory if dialect.chain == Chain::VmContext => {
                AbiParam::special(I64, ArgumentPurpose::VMContext)
            }
            _ => AbiParam::new(kind.ty()),
        };
        let mut signature = Signature::new(convention);
        signature.params.extend(params.iter().map(abi_param));
        Self {
            name,
            signature,
            params,
            may_throw: true,
            is_recursive: false,
        }
    }

    fn random(dice: &mut Dice, dialect: &Dialect, name: String, earlier: &[Self]) -> Self {
        // Tail calls need two functions with the same results.
        let tail_callers = earlier.iter().filter(|f| f.can_tail_call());
        let twin = dice.pick_any(tail_callers).filter(|_| !dice.one_in(3));
        let convention = twin.map_or_else(
            || dice.pick(&conventions(&dialect.triple)),
            |_| CallConv::Tail,
        );

        let data = |dice: &mut Dice| dice.pick(dialect.types());
        let mut params: Vec<_> = (0..dice.count(3, 20))
            .map(|_| match dice.one_in(6) {
                true if dialect.features.collects && !dice.one_in(3) => Kind::Reference,
                true => Kind::Pointer,
                false => Kind::Data(data(dice)),
            })
            .collect();
        params.insert(dice.within(0..=params.len()), Kind::Memory);
        let allows_sret = twin.is_none() && (convention != CallConv::Tail || dialect.is_x86());
        let has_sret = allows_sret && dice.one_in(6);
        if has_sret {
            params.insert(0, Kind::Pointer);
        }

        let mut prototype = Self::new(dialect, name, convention, params);
        let signature = &mut prototype.signature;
        if let Some(twin) = twin {
            signature.returns.clone_from(&twin.signature.returns);
        } else if has_sret {
            signature.params[0].purpose = ArgumentPurpose::StructReturn;
        } else if convention != CallConv::PreserveAll {
            // Tail calls are rare, and one that passes on a return area would be rarer still.
            let count = match convention == CallConv::Tail && dice.one_in(4) {
                true => dice.within(9..=14),
                false => dice.count(2, 14),
            };
            let types = (0..count).map(|index| dialect.result_type(index, data(dice)));
            signature.returns = types.map(AbiParam::new).collect();
        }
        // Cranelift copies a struct by calling `memcpy` as if that had the call's own convention.
        // It also asserts that a call with a stack map is one machine call, not two.
        let takes_structs = dialect.is_x86()
            && [convention, dialect.host_convention()] == [CallConv::SystemV; 2]
            && !dialect.features.collects;
        for (param, &kind) in signature.params.iter_mut().zip(&prototype.params) {
            match kind {
                Kind::Pointer
                    if takes_structs
                        && param.purpose == ArgumentPurpose::Normal
                        && dice.one_in(2) =>
                {
                    param.purpose = ArgumentPurpose::StructArgument(POINTEE);
                }
                Kind::Data(I8 | I16 | I32) => {
                    *param = dice.pick(&[*param, param.uext(), param.sext()])
                }
                _ => {}
            }
        }
        prototype.may_throw = !dice.one_in(6);
        prototype.is_recursive = dice.one_in(4);
        prototype
    }

    fn has_sret(&self) -> bool {
        self.signature
            .uses_special_param(ArgumentPurpose::StructReturn)
    }

    fn can_tail_call(&self) -> bool {
        self.signature.call_conv == CallConv::Tail && !self.has_sret()
    }

    fn empty_function(&self) -> Function {
        Function::with_name_signature(UserFuncName::testcase(&self.name), self.signature.clone())
    }
}

pub struct Program {
    /// Starts the name of each function, so that many programs fit in one module.
    pub prefix: String,
    /// Mostly callers before callees. The first is the entry, `fn(memory, input: u64)` in the
    /// host's convention.
    pub functions: Vec<Function>,
    /// The same after Cranelift's passes, for the lowering.
    pub to_compile: Vec<Function>,
    /// The calls in `functions` that the inliner replaced.
    pub inlined: CallSites,
    /// The names of the functions that let no exception out.
    pub nothrow: Vec<String>,
    /// The choices ran out, so it is smaller than they had planned.
    pub is_cut_short: bool,
}

impl Program {
    pub fn generate(bytes: Unstructured, dialect: &Dialect, prefix: &str) -> Self {
        let dice = &mut Dice(bytes);
        let mut prototypes = vec![fixed::entry(dialect, format!("{prefix}entry"))];
        for index in 0..dice.within(1..=6) {
            let name = format!("{prefix}f{index}");
            prototypes.push(Prototype::random(dice, dialect, name, &prototypes));
        }
        let (mut functions, mut to_compile) = (Vec::new(), Vec::new());
        for index in 0..prototypes.len() {
            let (mut function, references) = Body::generate(dice, dialect, &prototypes, index);
            functions.push(function.clone());
            passes::add_stack_maps(&mut function, &references, dialect);
            to_compile.push(function);
        }
        let inlined = match dialect.features.inlines {
            true => inline(&mut to_compile),
            false => CallSites::new(),
        };
        let nothrow = prototypes.iter().filter(|f| !f.may_throw);
        Self {
            prefix: prefix.to_owned(),
            functions,
            to_compile,
            inlined,
            nothrow: nothrow.map(|f| f.name.clone()).collect(),
            is_cut_short: dice.0.is_empty(),
        }
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.to_compile
            .iter()
            .try_for_each(|function| writeln!(f, "{function}"))
    }
}

/// A function's name without its `%`.
pub fn name_of(function: &Function) -> String {
    function.name.to_string()[1..].to_owned()
}
