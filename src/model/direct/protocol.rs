//! A direct-model context: how it links, and how its landing matches an exception or passes it on.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::{Block, ExceptionTag, InstBuilder, SourceLoc, types};

use crate::ir::{Clause, Editor, Source, Test, Thrown};
use crate::model::interface::{Group, Numbering, Protocol};
use crate::model::links::Links;
use crate::model::tables::Tables;

/// With more pads than this, the payload waits in the context, so it is not live into them all. That takes
/// 5% off the time to compile the suite's interpreter.
const MOST_PADS_FOR_REGISTERS: usize = 256;

pub(super) struct DirectProtocol {
    links: Links,
    /// Its parameters are the payload.
    dispatch: Block,
    /// Where pads find the exception.
    thrown: Thrown,
    /// The only tag that any pad catches, if the dispatch tests for it on their behalf.
    common_tag: Option<ExceptionTag>,
    pass_on: Option<Block>,
    /// Whether the function stores its call-site numbers, and its landing does not.
    stores_numbers: bool,
}

impl DirectProtocol {
    pub(super) fn new(editor: &mut Editor<'_>, groups: &mut [Group]) -> Self {
        let links = Links::new(editor);
        let dfg = &mut editor.pos.func.dfg;
        let dispatch = dfg.make_block();
        let params = [(); 2].map(|()| dfg.append_block_param(dispatch, editor.pointer));
        let payload = if groups.len() > MOST_PADS_FOR_REGISTERS {
            let first = editor.reserve(2);
            [first, first + 8].map(Source::Frame)
        } else {
            params.map(Source::Value)
        };
        Self {
            links,
            dispatch,
            thrown: Thrown {
                tag: Source::Frame(editor.frame().tag),
                payload,
            },
            common_tag: editor
                .plan
                .matcher
                .is_none()
                .then(|| take_common_tag(groups))
                .flatten(),
            pass_on: None,
            stores_numbers: !editor.plan.walks(),
        }
    }

    /// A block that throws the exception on, made on first use.
    fn pass_on_once(&self, editor: &mut Editor<'_>, made: &mut Option<Block>) -> Block {
        *made.get_or_insert_with(|| {
            editor.write_block(|editor| {
                // Every pad shares it, so a backtrace must not take it for the first one's call.
                let location = editor.pos.srcloc();
                editor.pos.set_srcloc(SourceLoc::default());
                let exception = editor.read_exception(self.thrown);
                editor.pass_on(exception, |editor| self.links.chain(editor));
                editor.pos.set_srcloc(location);
            })
        })
    }
}

impl Protocol for DirectProtocol {
    fn dispatch(&self) -> Block {
        self.dispatch
    }

    fn write_pad(&mut self, editor: &mut Editor<'_>, clauses: &[Clause]) {
        let mut made = self.pass_on;
        editor.match_clauses(clauses, self.thrown, |editor| {
            self.pass_on_once(editor, &mut made)
        });
        self.pass_on = made;
    }

    fn before_call(&self, editor: &mut Editor<'_>, _: &[Clause]) {
        self.links.save_pinned_register(editor);
    }

    fn pass_on(&self) -> Option<Block> {
        self.pass_on
    }

    fn numbering(&self, pads: usize) -> Numbering {
        Numbering {
            first_pad: 0,
            no_action: pads as u32,
            // The field is the function's own, and a byte makes for a shorter store: 2 to 5% of the
            // suite's functions with many handlers.
            ty: if self.stores_numbers && u8::try_from(pads).is_ok() {
                types::I8
            } else {
                types::I32
            },
        }
    }

    fn links(&self) -> &Links {
        &self.links
    }

    fn link(&self, editor: &mut Editor<'_>) {
        self.links.push(editor, 0);
    }

    fn relink(&self, editor: &mut Editor<'_>) {
        let chain = self.links.chain(editor);
        let context = editor.frame_address(0);
        editor.store(context, chain, 0);
    }

    fn unlink(&self, editor: &mut Editor<'_>) {
        self.links.pop(editor);
    }

    fn receive(
        &mut self,
        editor: &mut Editor<'_>,
        _: &[Block],
        pads_are_linked: bool,
        has_no_action: bool,
    ) -> Option<Block> {
        let params = editor.pos.func.dfg.block_params(self.dispatch).to_vec();
        for (param, source) in params.into_iter().zip(self.thrown.payload) {
            if let Source::Frame(field) = source {
                editor.store_frame(param, field);
            }
        }
        self.links.restore_pinned_register(editor);

        // Not the pads' block, which may have gained an unlink or parameters by now.
        let mut pass_on = None;
        if let Some(tag) = self.common_tag {
            let (matched, unmatched) =
                (editor.new_block(), self.pass_on_once(editor, &mut pass_on));
            let field = editor.frame().tag;
            let thrown = editor.load_frame(types::I32, field);
            editor.switch(thrown, vec![(tag.as_u32(), matched)], unmatched);
            editor.pos.goto_bottom(matched);
        }
        if pads_are_linked {
            self.relink(editor);
        }
        has_no_action.then(|| {
            let pass_on = self.pass_on_once(editor, &mut pass_on);
            if !pads_are_linked {
                return pass_on;
            }
            editor.write_block(|editor| {
                self.unlink(editor);
                editor.ins().jump(pass_on, &[]);
            })
        })
    }

    fn finish(self: Box<Self>) -> Option<Tables> {
        None
    }
}

/// If every pad would test for one and the same tag, relieves them of that and returns it. The tests would
/// make the suite's functions with many handlers 12 to 46% larger.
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
