//! Placing links, relinks and unlinks on the edges that cross the region's border. Edges that
//! need the same thing on the way to the same block share one copy of it.

use cranelift_codegen::FxHashMap;
use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::{Block, BlockArg, Inst, InstBuilder, Type};

use crate::analysis::{Flow, Region, Transition};
use crate::ir::{Editor, edges};
use crate::model::Protocol;

/// A place to link: before this instruction, on the way into or inside this block.
pub(super) type LinkPoint = (Inst, Block);

/// The links that lie inside blocks. Take them while the protected calls are still terminators.
pub(super) fn late_links(editor: &Editor<'_>, flow: &Flow<'_>, region: &Region) -> Vec<LinkPoint> {
    flow.blocks()
        .filter(|&block| region.links_late(block))
        .map(|block| (editor.terminator(block), block))
        .collect()
}

/// Writes the relinks and unlinks, and returns the places on edges where links belong.
pub(super) fn apply(
    editor: &mut Editor<'_>,
    flow: &Flow<'_>,
    region: &Region,
    protocol: &dyn Protocol,
) -> Vec<LinkPoint> {
    let mut links = Vec::new();
    let mut detours = FxHashMap::<(Block, Block), Block>::default();
    let mut sources = Vec::new();
    for to in flow.blocks() {
        let edges = || {
            flow.predecessors(to)
                .map(|from| (from, region.transition(flow, from, to)))
        };
        if edges().all(|(_, needs)| needs.is_none()) {
            continue;
        }
        for transition in [Transition::Link, Transition::Relink, Transition::Unlink] {
            let froms: Vec<Block> = edges()
                .filter(|&(_, needs)| needs == Some(transition))
                .map(|(from, _)| from)
                .collect();
            if froms.is_empty() {
                continue;
            }
            let mut place = to;
            if froms.len() < edges().count() {
                place = forwarding_block(editor, to);
                let layout = &mut editor.pos.func.layout;
                if layout.is_cold(to) || froms.iter().all(|&from| layout.is_cold(from)) {
                    layout.set_cold(place);
                }
                detours.extend(froms.iter().map(|&from| ((from, to), place)));
                sources.extend(froms);
            }
            editor.goto_top(place);
            match transition {
                Transition::Link => links.extend(editor.pos.current_inst().map(|inst| (inst, to))),
                Transition::Relink => protocol.relink(editor),
                Transition::Unlink => protocol.unlink(editor),
            }
        }
    }

    sources.sort_unstable();
    sources.dedup();
    for from in sources {
        let branch = editor.terminator(from);
        edges::update(editor.pos.func, branch, |edge, pool| {
            if let Some(&detour) = detours.get(&(from, edge.block(pool))) {
                *edge = edge.deep_clone(pool);
                edge.set_block(detour, pool);
            }
        });
    }
    links
}

/// A new block that passes its parameters on to `to`.
fn forwarding_block(editor: &mut Editor<'_>, to: Block) -> Block {
    let dfg = &mut editor.pos.func.dfg;
    let block = dfg.make_block();
    let types: Vec<Type> = dfg.block_param_types(to).collect();
    let args: Vec<BlockArg> = types
        .into_iter()
        .map(|ty| dfg.append_block_param(block, ty).into())
        .collect();
    editor.goto_top(to);
    editor.pos.func.layout.insert_block(block, to);
    editor.pos.goto_bottom(block);
    editor.ins().jump(to, &args);
    block
}
