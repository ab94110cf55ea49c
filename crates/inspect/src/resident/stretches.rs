//! Cuts the areas into *stretches*, each of which has one owner.

use super::areas::{Area, Contents};
use costscope_model::{CallId, Part, PartKind};
use std::ops::Range;

/// Whose some memory is, but for the live blocks in it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    pub kind: PartKind,
    pub name: String,
    pub call: Option<CallId>,
}

impl Owner {
    pub fn named(kind: PartKind, name: &str) -> Self {
        Self { kind, name: name.into(), call: None }
    }

    pub fn made_by(kind: PartKind, call: Option<CallId>) -> Self {
        Self { kind, name: String::new(), call }
    }
}

/// What is known of some anonymous memory from its making.
pub struct Claim {
    pub range: Range<u64>,
    pub owner: Owner,
}

pub(super) struct Stretch {
    pub area: usize,
    pub range: Range<u64>,
    pub owner: Owner,
}

/// The stretches of the divided areas, in order. Of claims that overlap, the one that starts first holds.
pub(super) fn stretches(areas: &[Area], mut claims: Vec<Claim>) -> Vec<Stretch> {
    claims.sort_by_key(|claim| claim.range.start);
    let (mut all, mut claims) = (Vec::new(), claims.into_iter().peekable());
    for (area, Area { range, contents, .. }) in
        areas.iter().enumerate().filter(|it| it.1.is_divided())
    {
        let unclaimed = match contents {
            Contents::Break => Owner::named(PartKind::Free, Part::GLIBC),
            Contents::Marked => Owner::named(PartKind::Profiler, ""),
            _ => Owner::named(PartKind::Mapping, ""),
        };
        let mut from = range.start;
        while from < range.end {
            while claims.next_if(|claim| claim.range.end <= from).is_some() {}
            let (end, owner) = match claims.peek() {
                Some(claim) if claim.range.start <= from => (claim.range.end, &claim.owner),
                next => (next.map_or(range.end, |claim| claim.range.start), &unclaimed),
            };
            all.push(Stretch { area, range: from..end.min(range.end), owner: owner.clone() });
            from = end;
        }
    }
    all
}
