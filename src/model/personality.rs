//! The personality model: an unwinder reads the function's tables, has a personality routine choose
//! a clause, and lands with that clause's *selector* in the context.

use cranelift_codegen::FxHashMap;
use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::{Block, ExceptionTag, Inst, InstBuilder, types};
use cranelift_sjlj_runtime::abi::lsda::TagEntry;
use cranelift_sjlj_runtime::abi::{
    LLVM_LINK, LlvmContext, NO_ACTION, PersonalityContext, RESERVED_TAG, SELECTOR, symbol,
};

use super::interface::{Group, Model, Numbering, Protocol, Throws};
use super::links::Links;
use super::tables::{Tables, TypeEntry};
use crate::abi::layout::{ContextLayout, offset};
use crate::abi::names::local;
use crate::ir::{Clause, Editor, MatcherContext, Source, Test, Thrown};
use crate::plan::{Catching, Chain, Environment, Route, Rules, ThreadAccess};
use crate::report::Report;
use crate::tag::TagKind;
use crate::target::Arch;

static RULES: Rules = Rules {
    name: "personality",
    runtime_marker: symbol::PERSONALITY_MODEL,
    catching: Some(Catching {
        context: ContextLayout {
            size: size_of::<PersonalityContext>() as u32,
            tag: offset!(PersonalityContext, caught.tag),
            call_site: offset!(PersonalityContext, llvm.call_site),
            jump_buffer: Some(offset!(PersonalityContext, llvm.jump)),
        },
        architectures: &[Arch::X86_64, Arch::Aarch64],
        runs_on: "x86-64, and on aarch64 except under Windows",
        route: Route::Unwinder,
    }),
};

const THROWN: Thrown = Thrown {
    tag: Source::Frame(offset!(PersonalityContext, caught.tag)),
    payload: [
        Source::Frame(offset!(PersonalityContext, caught.payload)),
        Source::Frame(offset!(PersonalityContext, caught.payload) + 8),
    ],
};

pub(super) struct Personality;

impl Model for Personality {
    fn rules(&self) -> &'static Rules {
        &RULES
    }

    /// A function with cleanups hands the unwinder its context, where a cleanup's landing has left
    /// the result of the search. What was found on one chain says nothing about another.
    fn replace_throws(&self, editor: &mut Editor<'_>, throws: &Throws, _: &mut Report<'_>) {
        let remembers = throws.has_cleanups && !editor.additions.changes_chain;
        if remembers && !throws.calls.is_empty() {
            editor.goto_entry();
            let none = editor.constant(editor.pointer, 0);
            editor.store_frame(none, offset!(PersonalityContext, pending_handler));
        }
        for &(call, origin) in &throws.calls {
            editor.replace_throw(call, |editor| match remembers {
                true => (origin.entries().from_context, vec![editor.frame_address(0)]),
                false => editor.runtime_throw(origin),
            });
        }
    }

    /// The unwinder has to see every throw.
    fn inline_rethrows(&self, _: &mut Editor<'_>, _: &[Inst], _: &mut Report<'_>) {}

    fn begin<'a>(
        &self,
        editor: &mut Editor<'_>,
        groups: &mut [Group],
        routine: Option<&'a str>,
    ) -> Box<dyn Protocol + 'a> {
        let links = Links::new(editor);
        // The search reads `context` values from the frame, as it cannot run the function's code.
        let contexts = groups
            .iter()
            .flat_map(|group| &group.clauses)
            .filter_map(Clause::context);
        let words = contexts.map(|context| context.index + 1).max();
        Box::new(PersonalityProtocol {
            links,
            calls_unwinder: editor.plan.chain == Chain::Thread(ThreadAccess::Call),
            routine,
            dispatch: editor.pos.func.dfg.make_block(),
            first_context: words.map_or(0, |words| editor.reserve(words)),
            tables: Tables::default(),
            actions: FxHashMap::default(),
        })
    }
}

struct PersonalityProtocol<'a> {
    links: Links,
    /// Whether it calls the unwinder to link and unlink.
    calls_unwinder: bool,
    /// A personality routine of the user's, which understands type-info symbols.
    routine: Option<&'a str>,
    dispatch: Block,
    /// Where in the context the tables' `context` values are.
    first_context: i32,
    tables: Tables,
    /// Each pad's entry for its row of the call-site table.
    actions: FxHashMap<Block, u32>,
}

impl PersonalityProtocol<'_> {
    fn offset_of(&self, context: MatcherContext) -> i32 {
        self.first_context + 8 * context.index as i32
    }

    fn selector(&mut self, clause: &Clause, env: Environment<'_>) -> i32 {
        let context_offset = clause
            .context()
            .map_or(0, |context| self.offset_of(context) as u32);
        let mut type_id = |tag: ExceptionTag| {
            let entry = match env.facts.tags.get(&tag) {
                Some(TagKind::TypeInfo(symbol)) if self.routine.is_some() => {
                    TypeEntry::Symbol(symbol.clone())
                }
                _ => TypeEntry::Tag(TagEntry {
                    tag: tag.as_u32(),
                    ask_matcher: env.plan.matcher.is_some(),
                    spare_matcher: env.plan.spares_matcher,
                    hides_owned: env.plan.hides_owned,
                    context_offset,
                }),
            };
            self.tables.type_id(entry)
        };
        match &clause.test {
            Test::Cleanup => 0,
            Test::Tag(tag, _) => type_id(*tag),
            Test::Outside(allowed, _) => {
                let ids: Vec<i32> = allowed.iter().copied().map(type_id).collect();
                self.tables.filter_id(&ids)
            }
            // A filter takes all that it does not allow.
            Test::Native => {
                let reserved = self.tables.type_id(TypeEntry::Tag(TagEntry {
                    tag: RESERVED_TAG,
                    ask_matcher: false,
                    spare_matcher: false,
                    hides_owned: false,
                    context_offset: 0,
                }));
                self.tables.filter_id(&[reserved])
            }
            Test::Any => self.tables.type_id(TypeEntry::Any),
        }
    }

    /// Fills in the fields that tell the unwinder about this function.
    fn describe_function(&self, editor: &mut Editor<'_>) {
        use types::{I8, I32, I64};
        let (plan, word) = (editor.plan, editor.pointer);
        let store_address = |editor: &mut Editor<'_>, function, field| {
            let address = editor.ins().func_addr(word, function);
            editor.store_frame(address, field);
        };
        let routine = editor.import(self.routine.unwrap_or(symbol::PERSONALITY), false, || {
            plan.target
                .c_signature(&[I32, I32, I64, word, word], &[I32])
        });
        store_address(editor, routine, offset!(LlvmContext, personality));
        if let Some(matcher) = &plan.matcher {
            let function = editor.import(matcher, false, || {
                (plan.target).c_signature(&[word, I32, I32, word, word], &[I8])
            });
            store_address(editor, function, offset!(PersonalityContext, matcher));
        }
        let tables = editor.data_address(local::TABLES);
        editor.store_frame(tables, offset!(LlvmContext, lsda));
    }
}

fn call_with_context(editor: &mut Editor<'_>, name: &str) {
    let context = editor.frame_address(0);
    editor.call_nothrow(name, &[context], &[]);
}

impl Protocol for PersonalityProtocol<'_> {
    fn dispatch(&self) -> Block {
        self.dispatch
    }

    fn write_pad(&mut self, editor: &mut Editor<'_>, clauses: &[Clause]) {
        let pad = editor
            .pos
            .current_block()
            .expect("the cursor is in the pad");
        let selectors: Vec<i32> = clauses
            .iter()
            .map(|clause| self.selector(clause, editor.env))
            .collect();
        // A routine that lands here has chosen one of the clauses, so the last needs no test.
        // Everything from a cleanup on leads to that cleanup.
        let cleanup = clauses
            .iter()
            .position(|clause| clause.test == Test::Cleanup);
        let tested = cleanup.unwrap_or(clauses.len() - 1);
        let case = |index: usize| {
            (
                selectors[index].cast_unsigned(),
                editor.edge_to_handler(&clauses[index], THROWN),
            )
        };
        let cases = (0..tested).map(case).collect();
        let last = editor.edge_to_handler(&clauses[tested], THROWN);
        let selector =
            editor.load_frame(types::I32, offset!(LlvmContext, data) + 4 * SELECTOR as i32);
        editor.switch(selector, cases, last);
        self.actions.insert(pad, self.tables.actions(&selectors));
    }

    fn before_call(&self, editor: &mut Editor<'_>, clauses: &[Clause]) {
        self.links.save_pinned_register(editor);
        let mut contexts: Vec<MatcherContext> =
            clauses.iter().filter_map(Clause::context).collect();
        contexts.dedup();
        for context in contexts {
            let word = editor.context_word(Some(context));
            editor.store_frame(word, self.offset_of(context));
        }
    }

    fn pass_on(&self) -> Option<Block> {
        None
    }

    /// A personality routine writes the 0-based index back before it lands.
    fn numbering(&self, _: usize) -> Numbering {
        Numbering {
            first_pad: 1,
            no_action: NO_ACTION.cast_unsigned(),
            ty: types::I32,
        }
    }

    fn links(&self) -> &Links {
        &self.links
    }

    fn link(&self, editor: &mut Editor<'_>) {
        self.describe_function(editor);
        if self.calls_unwinder {
            call_with_context(editor, symbol::REGISTER);
        } else {
            self.links.push(editor, LLVM_LINK);
        }
    }

    fn relink(&self, _: &mut Editor<'_>) {
        unreachable!("the unwinder leaves the context linked")
    }

    fn unlink(&self, editor: &mut Editor<'_>) {
        if self.calls_unwinder {
            call_with_context(editor, symbol::UNREGISTER);
        } else {
            self.links.pop(editor);
        }
    }

    /// The unwinder passes over calls without handlers by itself.
    fn receive(
        &mut self,
        editor: &mut Editor<'_>,
        pads: &[Block],
        _: bool,
        _: bool,
    ) -> Option<Block> {
        self.links.restore_pinned_register(editor);
        pads.iter()
            .for_each(|pad| self.tables.add_call_site(self.actions[pad]));
        // The unwinder unpacks the exception only for the routine that it knows.
        if self.routine.is_some() {
            call_with_context(editor, symbol::LAND);
        }
        None
    }

    fn finish(self: Box<Self>) -> Option<Tables> {
        Some(self.tables)
    }
}
