//! From the landing to the pads, and on to the next context if nothing matches.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::{
    Block, ExceptionTag, Function, InstBuilder, SourceLoc, Type, Value, types,
};
use cranelift_sjlj_runtime::abi::{NO_ACTION, PersonalityContext, symbol};

use super::link::Linker;
use super::pads::Pad;
use crate::Model;
use crate::analysis::Site;
use crate::ir::{Editor, Source, Thrown, offset};

/// With more pads than this, the payload waits in the context, so it is not live into them all.
const MOST_PADS_FOR_REGISTERS: usize = 256;

/// The numbers that stand for call sites. A landing finds pad `n` as `n` in both models, because a
/// personality routine writes the 0-based index back.
pub(super) struct Numbering {
    first_pad: u32,
    no_action: u32,
    /// The field is private in the direct model, and a byte makes for a shorter store.
    ty: Type,
}

impl Numbering {
    pub(super) fn new(model: Model, pads: usize) -> Self {
        match model {
            Model::Personality => Self {
                first_pad: 1,
                no_action: NO_ACTION.cast_unsigned(),
                ty: types::I32,
            },
            Model::Direct | Model::Abort => Self {
                first_pad: 0,
                no_action: pads as u32,
                ty: if u8::try_from(pads).is_ok() {
                    types::I8
                } else {
                    types::I32
                },
            },
        }
    }

    pub(super) fn store(&self, editor: &mut Editor<'_>, site: Site) {
        let number = match site {
            Site::Pad(index) => self.first_pad + index,
            Site::NoAction => self.no_action,
        };
        let (number, field) = (editor.constant(self.ty, number), editor.frame().call_site);
        editor.store_frame(number, field);
    }

    fn load(&self, editor: &mut Editor<'_>) -> Value {
        let field = editor.frame().call_site;
        let number = editor.load_frame(self.ty, field);
        if self.ty == types::I32 {
            number
        } else {
            editor.ins().uextend(types::I32, number)
        }
    }
}

pub(super) struct Landing {
    /// In the direct model its parameters are the payload. It joins the layout last.
    pub(super) dispatch: Block,
    /// Where pads find the exception.
    pub(super) thrown: Thrown,
    /// The only tag that any pad catches, if the dispatch tests for it on their behalf.
    pub(super) common_tag: Option<ExceptionTag>,
    pass_on: Option<Block>,
}

impl Landing {
    pub(super) fn new(editor: &mut Editor<'_>, pads: usize) -> Self {
        let dispatch = editor.pos.func.dfg.make_block();
        let in_frame = |first| [Source::Frame(first), Source::Frame(first + 8)];
        let payload = if editor.compiler.config.model == Model::Personality {
            in_frame(offset!(PersonalityContext, caught.payload))
        } else {
            let params = [(); 2].map(|()| {
                editor
                    .pos
                    .func
                    .dfg
                    .append_block_param(dispatch, editor.pointer)
            });
            if pads > MOST_PADS_FOR_REGISTERS {
                in_frame(editor.reserve(2))
            } else {
                params.map(Source::Value)
            }
        };
        Self {
            dispatch,
            thrown: Thrown {
                tag: Source::Frame(editor.frame().tag),
                payload,
            },
            common_tag: None,
            pass_on: None,
        }
    }

    /// The block that throws the exception on, if some pad leads to it.
    pub(super) fn pass_on_block(&self, func: &Function) -> Option<Block> {
        self.pass_on
            .filter(|&block| func.layout.is_block_inserted(block))
    }

    /// The same block, made on first use. It must be entered with the context unlinked.
    pub(super) fn pass_on(&mut self, editor: &mut Editor<'_>, linker: &Linker<'_>) -> Block {
        *self
            .pass_on
            .get_or_insert_with(|| write_pass_on(editor, linker, self.thrown))
    }

    pub(super) fn write_dispatch(
        &self,
        editor: &mut Editor<'_>,
        pads: &[Pad],
        linker: &Linker<'_>,
        pads_are_linked: bool,
        has_no_action: bool,
    ) {
        let first_new_block = editor.pos.func.dfg.num_blocks();
        editor.pos.func.layout.append_block(self.dispatch);
        editor.pos.goto_bottom(self.dispatch);
        editor.pos.set_srcloc(SourceLoc::default());
        for (param, source) in editor
            .pos
            .func
            .dfg
            .block_params(self.dispatch)
            .to_vec()
            .into_iter()
            .zip(self.thrown.payload)
        {
            if let Source::Frame(field) = source {
                editor.store_frame(param, field);
            }
        }
        linker.restore_pinned_register(editor);

        let mut cases: Vec<(u32, Block)> = (0..).zip(pads.iter().map(|pad| pad.block)).collect();
        let mut no_action = None;
        if let Some(tables) = &mut editor.additions.tables {
            pads.iter().for_each(|pad| tables.add_call_site(pad.action));
            // The unwinder unpacks the exception only for the routine that it knows.
            if linker.has_own_personality() {
                let context = editor.frame_address(0);
                editor.call_nothrow(symbol::LAND, &[context], &[]);
            }
        } else {
            let mut pass_on = None;
            let mut pass_on = |editor: &mut Editor<'_>| {
                *pass_on.get_or_insert_with(|| write_pass_on(editor, linker, self.thrown))
            };
            if let Some(tag) = self.common_tag {
                let (matched, unmatched) = (editor.new_block(), pass_on(editor));
                let field = editor.frame().tag;
                let thrown = editor.load_frame(types::I32, field);
                editor.switch(thrown, vec![(tag.as_u32(), matched)], unmatched);
                editor.pos.goto_bottom(matched);
            }
            if pads_are_linked {
                linker.relink(editor);
            }
            no_action = has_no_action.then(|| {
                let pass_on = pass_on(editor);
                if !pads_are_linked {
                    return pass_on;
                }
                editor.write_block(|editor| {
                    linker.unlink(editor);
                    editor.ins().jump(pass_on, &[]);
                })
            });
        }

        let default = no_action
            .or_else(|| cases.pop().map(|(_, pad)| pad))
            .expect("there is a pad");
        if cases.is_empty() {
            editor.ins().jump(default, &[]);
        } else {
            let number = Numbering::new(editor.compiler.config.model, pads.len()).load(editor);
            editor.switch(number, cases, default);
        }
        let func = &mut *editor.pos.func;
        for block in func
            .dfg
            .blocks
            .iter()
            .skip(first_new_block)
            .chain([self.dispatch])
            .collect::<Vec<_>>()
        {
            func.layout.set_cold(block);
        }
    }
}

fn write_pass_on(editor: &mut Editor<'_>, linker: &Linker<'_>, thrown: Thrown) -> Block {
    editor.write_block(|editor| {
        let exception = editor.read_exception(thrown);
        editor.pass_on(exception, |editor| linker.chain(editor));
    })
}
