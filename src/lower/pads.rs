//! Landing pads: one for each distinct list of clauses.

use cranelift_codegen::FxHashMap;
use cranelift_codegen::ir::{
    Block, ExceptionTableData, ExceptionTableItem, ExceptionTag, Function, Inst, types,
};
use cranelift_sjlj_runtime::abi::{LlvmContext, SELECTOR, TagEntry};

use super::landing::Landing;
use super::link::Linker;
use crate::emit::{Tables, TypeEntry};
use crate::ir::{Clause, Context, Editor, Test, offset};
use crate::{Compiler, Model, TagKind};

/// Calls whose handlers, and the handlers' arguments, are the same.
pub(super) struct Group {
    clauses: Vec<Clause>,
    pub(super) calls: Vec<Inst>,
}

pub(super) struct Pad {
    pub(super) block: Block,
    /// In the personality model, the entry for its row of the call-site table.
    pub(super) action: u32,
}

pub(super) fn group_calls(func: &Function, compiler: &Compiler) -> Vec<Group> {
    let mut groups = FxHashMap::<Vec<Clause>, (usize, Vec<Inst>)>::default();
    for call in func
        .layout
        .blocks()
        .filter_map(|block| func.layout.last_inst(block))
    {
        if let Some(table) = func.dfg.insts[call].exception_table() {
            let next = groups.len();
            groups
                .entry(Clause::list(func, table, compiler))
                .or_insert((next, Vec::new()))
                .1
                .push(call);
        }
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_unstable_by_key(|(_, (position, _))| *position);
    groups
        .into_iter()
        .map(|(clauses, (_, calls))| Group { clauses, calls })
        .collect()
}

/// Writes the pads, and leaves each call with its pad as its only handler.
pub(super) fn write(
    editor: &mut Editor<'_>,
    mut groups: Vec<Group>,
    landing: &mut Landing,
    linker: &Linker<'_>,
) -> Vec<Pad> {
    let two_phase = editor.compiler.config.model == Model::Personality;
    // The search reads `context` values from the frame, as it cannot run the function's code.
    let contexts = groups
        .iter()
        .flat_map(|group| &group.clauses)
        .filter_map(Clause::context);
    let context_words = contexts
        .map(|context| context.index + 1)
        .max()
        .filter(|_| two_phase);
    let first_context = context_words.map_or(0, |words| editor.reserve(words));
    let mut tables = two_phase.then(|| TableWriter {
        tables: Tables::default(),
        first_context,
        names_types: linker.has_own_personality(),
    });

    if !two_phase && editor.compiler.config.matcher.is_none() {
        landing.common_tag = take_common_tag(&mut groups);
    }

    let mut pads = Vec::new();
    for Group { clauses, calls } in groups {
        editor.pos.use_srcloc(calls[0]);
        let (thrown, mut action) = (landing.thrown, 0);
        let block = editor.write_block(|editor| match &mut tables {
            Some(tables) => action = tables.branch_on_selector(editor, &clauses, landing),
            None => {
                editor.match_clauses(&clauses, thrown, |editor| landing.pass_on(editor, linker))
            }
        });
        pads.push(Pad { block, action });

        let mut contexts: Vec<Context> = clauses
            .iter()
            .filter_map(Clause::context)
            .filter(|_| two_phase)
            .collect();
        contexts.dedup();
        for call in calls {
            editor.goto(call);
            linker.save_pinned_register(editor);
            for &context in &contexts {
                let word = editor.context_word(Some(context));
                editor.store_frame(word, context_offset(first_context, context));
            }
            let dfg = &mut editor.pos.func.dfg;
            let table = dfg.insts[call]
                .exception_table()
                .expect("it was grouped by its table");
            let to_pad = ExceptionTableItem::Default(dfg.block_call(block, &[]));
            let old = &dfg.exception_tables[table];
            dfg.exception_tables[table] =
                ExceptionTableData::new(old.signature(), *old.normal_return(), [to_pad]);
        }
    }
    editor.additions.tables = tables.map(|writer| writer.tables);
    pads
}

/// If every pad would test for one and the same tag, relieves them of that and returns it.
fn take_common_tag(groups: &mut [Group]) -> Option<ExceptionTag> {
    let only_tag = |group: &Group| match group.clauses[..] {
        [
            Clause {
                test: Test::Tag(tag, _),
                ..
            },
        ] => Some(tag),
        _ => None,
    };
    let tag = only_tag(groups.first()?)
        .filter(|&tag| groups.iter().all(|group| only_tag(group) == Some(tag)))?;
    groups
        .iter_mut()
        .for_each(|group| group.clauses[0].test = Test::Any);
    Some(tag)
}

fn context_offset(first_context: i32, context: Context) -> i32 {
    first_context + 8 * context.index as i32
}

/// The personality model's half of a pad: the routine has matched already, and left a selector.
struct TableWriter {
    tables: Tables,
    first_context: i32,
    /// Whether the routine understands type-info symbols.
    names_types: bool,
}

impl TableWriter {
    /// Returns the entry for the call-site table.
    fn branch_on_selector(
        &mut self,
        editor: &mut Editor<'_>,
        clauses: &[Clause],
        landing: &Landing,
    ) -> u32 {
        let selectors: Vec<i32> = clauses
            .iter()
            .map(|clause| self.selector(clause, editor.compiler))
            .collect();
        // A routine that lands here has chosen one of the clauses, so the last needs no test.
        // Everything from a cleanup on leads to that cleanup.
        let tested = clauses
            .iter()
            .position(|clause| clause.test == Test::Cleanup)
            .unwrap_or(clauses.len() - 1);
        let cases = (0..tested)
            .map(|index| {
                (
                    selectors[index].cast_unsigned(),
                    editor.edge_to_handler(&clauses[index], landing.thrown),
                )
            })
            .collect();
        let last = editor.edge_to_handler(&clauses[tested], landing.thrown);
        let selector =
            editor.load_frame(types::I32, offset!(LlvmContext, data) + 4 * SELECTOR as i32);
        editor.switch(selector, cases, last);
        self.tables.actions(&selectors)
    }

    fn selector(&mut self, clause: &Clause, compiler: &Compiler) -> i32 {
        let mut type_id = |tag| {
            let entry = match compiler.facts.tags.get(&tag) {
                Some(TagKind::TypeInfo(symbol)) if self.names_types => {
                    TypeEntry::Symbol(symbol.clone())
                }
                _ => TypeEntry::Tag(TagEntry {
                    tag: ExceptionTag::as_u32(tag),
                    ask_matcher: compiler.config.matcher.is_some(),
                    context_offset: clause.context().map_or(0, |context| {
                        context_offset(self.first_context, context) as u32
                    }),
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
            Test::Any => self.tables.type_id(TypeEntry::Any),
        }
    }
}
