//! Blocks of the standard collections, by the names of the functions that allocate them. Line tables
//! and symbols are enough for a type's name.

use super::Frame;
use crate::layout::names::{self, arguments};
use crate::layout::{Items, KindId, Layouts, Recipe, Trust, Variant};
use costscope_model::naming::split_outside;

#[derive(Clone, Copy, PartialEq)]
enum Family {
    Box,
    Vec,
    Table,
}

/// How many frames lie between the allocator and a collection's method, at most.
const MAX_DEPTH: usize = 24;

fn family(frame: &Frame) -> Option<Family> {
    Some(match frame.name.split('<').next()? {
        "box_new_uninit" | "exchange_malloc" => Family::Box,
        "try_allocate_in" | "finish_grow" | "grow_amortized" | "grow_one" => Family::Vec,
        "new_uninitialized" | "fallible_with_capacity" | "reserve_rehash" => Family::Table,
        _ => return None,
    })
}

/// A function's first type argument, unless that is an allocator.
fn item(frame: &Frame) -> Option<&str> {
    let first = *arguments(&frame.name).first()?;
    (!first.ends_with("::Global") && !first.ends_with("Allocator")).then_some(first)
}

fn is_number(name: &str) -> bool {
    let bits = name.strip_prefix(['u', 'i', 'f']);
    bits.is_some_and(|bits| ["8", "16", "32"].contains(&bits))
        || ["char", "bool", "f64"].contains(&name)
}

fn rust(frames: &[&Frame], layouts: &mut Layouts) -> Option<(KindId, bool)> {
    let (first, family) = frames.iter().enumerate().find_map(|(at, it)| Some((at, family(it)?)))?;
    // The collection's frames end where the first function that was not inlined is the program's.
    let is_within = |it: &&&Frame| it.is_inlined || names::is_plumbing(&it.label);
    let mut generic = frames[first..].iter().take_while(is_within).filter(|it| item(it).is_some());
    let Some(mut frame) = generic.next() else {
        let name = ["Box<_>", "Vec<_>", "HashMap<_, _>"][family as usize];
        return Some((layouts.kind(name, Recipe::Scanned), false));
    };
    // Instances with the same code are merged, so one that was not inlined may be another type's.
    let is_method = |it: &&&Frame| {
        it.is_inlined
            && ["push", "reserve", "insert_mut"].iter().any(|name| it.name.starts_with(name))
    };
    if !frame.is_inlined {
        frame = generic.next().filter(is_method).unwrap_or(frame);
    }
    let (item, ty) = (item(frame)?, frame.argument.as_ref().filter(|it| it.size > 0));
    let name = match family {
        Family::Box => names::wrapped(item).unwrap_or(item.into()),
        Family::Vec => format!("Vec<{item}>"),
        Family::Table => format!(
            "HashMap<{}>",
            item.strip_prefix('(').and_then(|it| it.strip_suffix(')')).unwrap_or(item)
        ),
    };
    let (trust, are) = (Trust::Uncounted, Items::Plain);
    let (kind, is_array) = match (family, ty) {
        (Family::Vec, _) if is_number(item) => (layouts.kind(&name, Recipe::Bytes), false),
        (Family::Box, Some(ty)) => {
            let value =
                ty.path().ends_with("::MaybeUninit").then(|| layouts.types.argument(ty, "T"));
            (layouts.object(value.flatten().as_ref().unwrap_or(ty), Trust::Sure), false)
        }
        (Family::Vec, Some(ty)) => {
            (layouts.kind(&name, Recipe::Elements { ty: ty.id, header: 0, trust, are }), true)
        }
        (Family::Table, Some(ty)) => (layouts.kind(&name, Recipe::Buckets { ty: ty.id }), true),
        (_, None) => (layouts.kind(&name, Recipe::Scanned), false),
    };
    Some(if frame.is_inlined {
        (kind, is_array)
    } else {
        (layouts.variant(kind, Variant::Guess), is_array)
    })
}

/// The class of the outermost of the standard library's methods that lead to the allocator.
fn cpp(frames: &[&Frame], layouts: &mut Layouts) -> Option<(KindId, bool)> {
    let standard = frames
        .iter()
        .take_while(|it| it.label.starts_with("std::") || it.label.starts_with("__gnu_cxx::"));
    let class = standard.filter_map(|frame| {
        let mut segments = split_outside(&frame.label, "::");
        segments.pop();
        (frame.returns.is_none() && segments.last()?.ends_with('>')).then(|| segments.join("::"))
    });
    let kind = layouts.kind(&class.last()?, Recipe::Scanned);
    Some((layouts.variant(kind, Variant::Guess), false))
}

/// The blocks' kind, and whether it is an array. `frames` are innermost first.
pub(super) fn kind<'a>(
    frames: impl Iterator<Item = &'a Frame>,
    layouts: &mut Layouts,
) -> Option<(KindId, bool)> {
    let frames: Vec<_> = frames.take(MAX_DEPTH).collect();
    let has_types = frames.iter().any(|frame| frame.returns.is_some());
    rust(&frames, layouts).or_else(|| cpp(&frames, layouts).filter(|_| !has_types))
}
