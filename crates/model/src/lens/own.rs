//! Which centres are shown as own code, and what the others are called when own code goes into them.

use super::origin::{Classifier, Origin};
use crate::{CentreKind, CostCentre, Pattern, Profile, naming};

/// The user's corrections to what is taken for own code.
#[derive(Clone, Debug, Default)]
pub struct OwnRules {
    pub own: Vec<Pattern>,
    pub libraries: Vec<Pattern>,
    pub allocators: Vec<Pattern>,
    /// What a question is about. It stays on the stacks if none of it is own code.
    pub subjects: Vec<Pattern>,
}

/// How much a frame says about the library code that it is among. The outermost of the highest rank names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    /// An inlined part of a standard library, which by itself is as good as the caller's own code.
    Inlined,
    Standard,
    /// A package that mostly runs other code.
    Scheduler,
    Package,
    Wrapper,
    Allocator,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    Shown,
    Library(Rank, String),
}

fn library_role(centre: &CostCentre, origin: Origin, binary: &str) -> Role {
    const SCHEDULERS: [&str; 6] = ["tokio", "futures", "rayon", "async", "smol", "libgomp"];
    let stem = binary.split(".so").next().unwrap_or(binary);
    let is_unnamed = centre.label.trim_start_matches('[').starts_with(binary) && !binary.is_empty();
    match origin {
        _ if centre.kind != CentreKind::Inlined && naming::is_allocator(&centre.label) => {
            Role::Library(Rank::Allocator, "malloc".into())
        }
        Origin::Package(name) if SCHEDULERS.iter().any(|it| name.starts_with(it)) => {
            Role::Library(Rank::Scheduler, name)
        }
        Origin::Package(name) => Role::Library(Rank::Package, name),
        Origin::Own => Role::Library(Rank::Package, naming::brief(&centre.label)),
        Origin::Standard if ["main", "_start"].contains(&&*centre.label) => {
            Role::Library(Rank::Standard, "start-up".into())
        }
        Origin::Standard if is_unnamed => Role::Library(Rank::Standard, stem.into()),
        Origin::Standard => {
            let rank =
                if centre.kind == CentreKind::Inlined { Rank::Inlined } else { Rank::Standard };
            Role::Library(rank, naming::brief(&centre.label))
        }
    }
}

impl OwnRules {
    pub(super) fn names_allocator(&self, centre: &CostCentre) -> bool {
        self.allocators.iter().any(|pattern| pattern.matches_path(&centre.label))
    }

    /// The role of each of `centres`, which belong to `profile`, or nothing if none is own code.
    pub(super) fn roles(&self, profile: &Profile, centres: &[CostCentre]) -> Option<Vec<Role>> {
        let classifier = Classifier::new(profile);
        let binary =
            |centre: &CostCentre| centre.code.map(|it| &profile.binaries[it.binary.index()]);
        let picks = |pattern: &Pattern, centre: &CostCentre| {
            pattern.matches_centre(centre)
                || centre
                    .source
                    .as_ref()
                    .is_some_and(|it| pattern.matches_file(&it.path().to_string_lossy()))
                || binary(centre).is_some_and(|it| pattern.matches_file(&it.path))
        };
        let is_built_in =
            |it: &CostCentre| matches!(it.kind, CentreKind::BuiltIn | CentreKind::Overhead);
        let role = |centre: &CostCentre| {
            let origin = classifier.origin(centre);
            let name = binary(centre).map_or(&*centre.module, |it| &it.name);
            match () {
                _ if is_built_in(centre) || self.own.iter().any(|it| picks(it, centre)) => {
                    Role::Shown
                }
                _ if origin != Origin::Own || self.libraries.iter().any(|it| picks(it, centre)) => {
                    library_role(centre, origin, name)
                }
                _ if centre.is_wrapper || self.names_allocator(centre) => {
                    Role::Library(Rank::Wrapper, naming::brief(&centre.label))
                }
                _ => Role::Shown,
            }
        };
        let mut roles: Vec<_> = centres.iter().map(role).collect();
        centres.iter().zip(&roles).find(|(it, role)| **role == Role::Shown && !is_built_in(it))?;
        for subject in &self.subjects {
            let found: Vec<_> =
                (0..centres.len()).filter(|&it| subject.matches_centre(&centres[it])).collect();
            let is_whole = |&it: &usize| subject.matches_whole(&centres[it].label);
            if found.iter().any(is_whole) {
                found.into_iter().filter(is_whole).for_each(|it| roles[it] = Role::Shown);
            } else if found.iter().all(|&it| roles[it] != Role::Shown) {
                found.into_iter().for_each(|it| roles[it] = Role::Shown);
            }
        }
        Some(roles)
    }
}

/// For each of `centres`, which belong to `profile`, whether it is own code. Nothing if none is.
pub fn own_centres(
    profile: &Profile,
    rules: &OwnRules,
    centres: &[CostCentre],
) -> Option<Vec<bool>> {
    let roles = rules.roles(profile, centres).filter(|_| profile.ghc.is_none())?;
    let is_own = |(centre, role): (&CostCentre, _)| {
        role == Role::Shown && centre.kind != CentreKind::BuiltIn
    };
    Some(centres.iter().zip(roles).map(is_own).collect())
}
