//! Facts that the objects of one link must agree on.
//!
//! A linker keeps one section of each group, and a group is named after the answer. So the symbol in
//! it, which is named after the question, is defined twice exactly when two objects disagree.

use cranelift_object::object::write::{Comdat, Object, StandardSection, Symbol, SymbolSection};
use cranelift_object::object::{
    BinaryFormat, ComdatKind, SectionKind, SymbolFlags, SymbolKind, SymbolScope,
};
use cranelift_sjlj_runtime::abi::symbol;
use cranelift_sjlj_runtime::jit::Frames;
use target_lexicon::Triple;

use crate::abi::names::TAG_NUMBER;
use crate::cranelift::elf;
use crate::plan::{Chain, Plan};

/// Two names must not share a number.
pub(crate) fn record_tag(object: &mut Object<'_>, tag: u32, name: &str) {
    if object.format() != BinaryFormat::Elf {
        return;
    }
    let question = format!("{}{tag}{}", TAG_NUMBER.0, TAG_NUMBER.1);
    let answer = format!("sjlj_own.tag_name.{}", name.escape_debug());
    record(object, "sjlj_tag", &question, &answer, name.as_bytes());
}

/// An import that is promised not to throw must not be a helper, which defines the same symbol outside any group.
pub(crate) fn record_promise(object: &mut Object<'_>, import: &str) {
    if object.format() != BinaryFormat::MachO {
        // A linker takes what follows an `@` for a version, of which one symbol could have two.
        let import = import.replace('@', ".");
        let question = format!("{}{import}", cranelift_sjlj_runtime::__promise_prefix!());
        record(
            object,
            "sjlj_promise",
            &question,
            &format!("sjlj_own.promise.{import}"),
            &[0],
        );
    }
}

/// A throw on one chain would skip the handlers on another. The symbol's byte tells the runtime
/// crate whether the chain is the global one.
pub(crate) fn record_chain(object: &mut Object<'_>, chain: Chain) {
    let location = match chain {
        Chain::Unused => return,
        Chain::Thread(_) => "thread_local".into(),
        Chain::Global => "global".into(),
        Chain::VmContext { offset } => format!("vmctx.{offset:x}"),
        Chain::PinnedRegister { offset } => format!("pinned.{offset:x}"),
    };
    let answer = format!("sjlj_own.chain_location.{location}");
    record_flag(
        object,
        "sjlj_chain",
        symbol::ONE_CHAIN_LOCATION,
        &answer,
        chain == Chain::Global,
    );
}

/// In a program with walk-model code every throw walks, and could not leave a frame that nothing describes. The
/// symbol's byte tells the runtime crate whether there is such code.
pub(crate) fn record_frames(object: &mut Object<'_>, plan: &Plan) {
    let answer = match plan.frames() {
        Frames::Described => return,
        Frames::Undescribed => "sjlj_own.frames.undescribed",
        Frames::Walked | Frames::WalkedInLoader => "sjlj_own.frames.walked",
    };
    record_flag(
        object,
        "sjlj_frames",
        symbol::WALK_IS_LINKED,
        answer,
        plan.walks(),
    );
}

fn record_flag(object: &mut Object<'_>, section: &str, question: &str, answer: &str, is_set: bool) {
    if object.format() != BinaryFormat::MachO {
        record(object, section, question, answer, &[is_set.into()]);
    } else if is_set {
        // That format has no groups, and its weak symbols never clash.
        let id = object.add_symbol(Symbol {
            weak: true,
            ..data_symbol(question, SymbolScope::Linkage, SymbolSection::Undefined)
        });
        let section = object.section_id(StandardSection::ReadOnlyData);
        object.add_symbol_data(id, section, &[1], 1);
    }
}

/// A symbol that the object must import, where it cannot clash with other objects but only with a
/// runtime that was emitted for another chain.
pub(crate) fn runtime_for_chain(triple: &Triple, chain: Chain) -> Option<&'static str> {
    let is_programs_own = chain.is_in_vmctx() || chain.is_behind_pinned_register();
    (triple.binary_format == target_lexicon::BinaryFormat::Macho && is_programs_own)
        .then_some(symbol::PROGRAMS_OWN_CHAIN)
}

fn record(object: &mut Object<'_>, section: &str, question: &str, answer: &str, bytes: &[u8]) {
    let (section, group_scope) = if object.format() == BinaryFormat::Elf {
        let section = object.add_subsection(StandardSection::ReadOnlyData, section.as_bytes());
        // `add_comdat` does not mark the members of a group.
        object.section_mut(section).flags = elf::grouped_data();
        (section, SymbolScope::Compilation)
    } else {
        // In COFF a group is known by the first symbol after the section's own, if that is external.
        // GNU ld goes by the section's name.
        let name = format!(".rdata${answer}");
        let section = object.add_section(Vec::new(), name.into(), SectionKind::ReadOnlyData);
        object.section_symbol(section);
        (section, SymbolScope::Linkage)
    };
    object.append_section_data(section, bytes, 1);
    let place = SymbolSection::Section(section);
    let group = object.add_symbol(data_symbol(answer, group_scope, place));
    object.add_symbol(data_symbol(question, SymbolScope::Linkage, place));
    object.add_comdat(Comdat {
        kind: ComdatKind::Any,
        symbol: group,
        sections: vec![section],
    });
}

fn data_symbol(name: &str, scope: SymbolScope, section: SymbolSection) -> Symbol {
    Symbol {
        name: name.into(),
        value: 0,
        size: 0,
        kind: SymbolKind::Data,
        scope,
        weak: false,
        section,
        flags: SymbolFlags::None,
    }
}
