//! The arguments of a template, where clang's `-gsimple-template-names` has left them out of its name.

use super::{DebugInfo, Die, Entry, MAX_CHAIN_LEN};
use gimli::{AttributeValue, DwTag, constants as dw};

pub(super) fn is_parameter(tag: DwTag) -> bool {
    matches!(
        tag,
        dw::DW_TAG_template_type_parameter
            | dw::DW_TAG_template_value_parameter
            | dw::DW_TAG_GNU_template_parameter_pack
            | dw::DW_TAG_GNU_template_template_param
    )
}

impl DebugInfo {
    /// The record's name with its arguments, as clang spells it otherwise. Gives nothing if it is no template.
    pub(super) fn with_arguments(&self, die: Die, name: &'static str) -> Option<&'static str> {
        // In damaged DWARF a type may be its own argument, and then finds this first entry.
        if let Some(known) = self.spellings.borrow().get(&die) {
            return *known;
        }
        self.spellings.borrow_mut().insert(die, None);
        let children = self.children(die);
        let whole = children.iter().any(|it| is_parameter(it.1.tag())).then(|| {
            let list = self.spell_all(&children, 0).join(", ");
            &*format!("{name}<{list}{}>", if list.ends_with('>') { " " } else { "" }).leak()
        });
        self.spellings.borrow_mut().insert(die, whole);
        whole
    }

    fn spell_all(&self, children: &[(Die, Entry)], depth: usize) -> Vec<String> {
        let spell = |(die, entry): &(Die, Entry)| {
            let of_type = || self.spell(self.reference(*die, entry, dw::DW_AT_type), depth + 1);
            match (entry.tag(), entry.attr_value(dw::DW_AT_const_value)) {
                (dw::DW_TAG_template_type_parameter | dw::DW_TAG_formal_parameter, _) => {
                    vec![of_type()]
                }
                (dw::DW_TAG_template_value_parameter, Some(value)) => {
                    vec![spell_value(&of_type(), &value)]
                }
                (dw::DW_TAG_GNU_template_parameter_pack, _) if depth < MAX_CHAIN_LEN => {
                    self.spell_all(&self.children(*die), depth + 1)
                }
                (dw::DW_TAG_GNU_template_template_param, _) => Vec::from_iter(
                    self.text(*die, entry, dw::DW_AT_GNU_template_name).map(String::from),
                ),
                _ => Vec::new(),
            }
        };
        children.iter().flat_map(spell).collect()
    }

    fn spell(&self, die: Option<Die>, depth: usize) -> String {
        let found =
            die.filter(|_| depth < MAX_CHAIN_LEN).and_then(|it| Some((it, self.entry(it)?)));
        let Some((die, entry)) = found else { return "void".into() };
        let inner = || self.spell(self.reference(die, &entry, dw::DW_AT_type), depth + 1);
        let after = |mark: &str| match inner() {
            function if function.ends_with(')') => {
                function.replacen(" (", &format!(" ({mark})("), 1)
            }
            pointer if pointer.ends_with('*') => pointer + mark,
            other => format!("{other} {mark}"),
        };
        match entry.tag() {
            dw::DW_TAG_pointer_type => after("*"),
            dw::DW_TAG_reference_type => after("&"),
            dw::DW_TAG_rvalue_reference_type => after("&&"),
            dw::DW_TAG_const_type => match inner() {
                pointer if pointer.ends_with('*') => pointer + "const",
                other => format!("const {other}"),
            },
            dw::DW_TAG_typedef | dw::DW_TAG_volatile_type => inner(),
            dw::DW_TAG_array_type => {
                format!(
                    "{}[{}]",
                    inner(),
                    self.array_len(die).map_or(String::new(), |it| it.to_string())
                )
            }
            dw::DW_TAG_subroutine_type => {
                format!("{} ({})", inner(), self.spell_all(&self.children(die), depth).join(", "))
            }
            _ => self.qualified_name(die),
        }
    }
}

fn spell_value(of_type: &str, value: &AttributeValue<crate::dwarf::Bytes>) -> String {
    let number =
        value.udata_value().map(i128::from).or(value.sdata_value().map(i128::from)).unwrap_or(0);
    match of_type {
        "bool" => (number != 0).to_string(),
        "int" => number.to_string(),
        "long" => format!("{number}L"),
        "unsigned int" => format!("{number}U"),
        "unsigned long" => format!("{number}UL"),
        _ => format!("({of_type}){number}"),
    }
}
