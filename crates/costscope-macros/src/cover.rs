//! Putting the attribute on each function of a module, `impl` block or trait.

use crate::function::{is_named, last_attribute};
use syn::{Attribute, ImplItem, Item, Signature, TraitItem, Visibility};

/// Whether an item has a `cost_centre` attribute of its own, which then decides for it.
fn is_annotated(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| is_named(attribute, "cost_centre"))
}

fn is_inline(attribute: &Attribute) -> bool {
    is_named(attribute, "inline")
        && !attribute.parse_args::<syn::Ident>().is_ok_and(|word| word == "never")
}

fn function(attributes: &mut Vec<Attribute>, signature: &Signature) {
    let is_naked = |it: &Attribute| it.parse_args::<syn::Ident>().is_ok_and(|word| word == "naked");
    if signature.constness.is_none()
        && !is_annotated(attributes)
        && !attributes.iter().any(|it| is_inline(it) || is_naked(it))
    {
        attributes.push(last_attribute());
    }
}

/// Puts the attribute on each chosen function in an item. A trait's methods are as public as the
/// trait, and so count as exported.
pub fn item(covered: &mut Item, only_exported: bool) {
    let is_chosen = |it: &Visibility| !only_exported || matches!(it, Visibility::Public(_));
    match covered {
        Item::Fn(it) if is_chosen(&it.vis) => function(&mut it.attrs, &it.sig),
        Item::Mod(module) if !is_annotated(&module.attrs) => {
            let items = module.content.iter_mut().flat_map(|(_, items)| items);
            items.for_each(|inner| item(inner, only_exported));
        }
        Item::Impl(block) if !is_annotated(&block.attrs) => {
            for inner in &mut block.items {
                if let ImplItem::Fn(it) = inner
                    && (block.trait_.is_some() || is_chosen(&it.vis))
                {
                    function(&mut it.attrs, &it.sig);
                }
            }
        }
        Item::Trait(block) if !is_annotated(&block.attrs) && is_chosen(&block.vis) => {
            for inner in &mut block.items {
                if let TraitItem::Fn(it) = inner
                    && it.default.is_some()
                {
                    function(&mut it.attrs, &it.sig);
                }
            }
        }
        _ => {}
    }
}
