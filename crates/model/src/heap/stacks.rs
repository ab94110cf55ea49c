//! Allocating stacks as heap reports show them.

use crate::{CallId, CentreKind, CostCentre, Profile, Source, naming};
use rustc_hash::FxHashMap;

/// Numbers for stacks. Stacks that look alike, such as those of generic instances, have one number.
pub struct MergedStacks<'a> {
    profile: &'a Profile,
    /// Each number's parent and centre. Number 0 is `MAIN`.
    shown: Vec<(u32, &'a CostCentre)>,
    children: FxHashMap<(u32, &'a str), u32>,
    /// For each call, what its callees hang under, and its own number.
    numbers: FxHashMap<CallId, [u32; 2]>,
    with_containers: bool,
}

impl<'a> MergedStacks<'a> {
    /// Unless `with_containers`, a stack ends with the function that called a standard container, and
    /// has no other frames of the standard library.
    pub fn new(profile: &'a Profile, with_containers: bool) -> Self {
        let (shown, numbers) =
            (vec![(0, &profile.centres[0])], [(CallId::ROOT, [0; 2])].into_iter().collect());
        Self { profile, shown, children: FxHashMap::default(), numbers, with_containers }
    }

    pub fn number(&mut self, mut call: CallId) -> u32 {
        let mut unnumbered = Vec::new();
        let [mut under, mut number] = loop {
            match self.numbers.get(&call) {
                Some(&number) => break number,
                None => unnumbered.push(call),
            }
            call = self.profile.calls[call.index()].parent;
        };
        for call in unnumbered.into_iter().rev() {
            let centre = &self.profile.centres[self.profile.calls[call.index()].centre.index()];
            let is_hidden = |test: fn(&str) -> bool| !self.with_containers && test(&centre.label);
            let adds_nothing = self.profile.is_spot(call)
                || matches!(centre.kind, CentreKind::Line(_))
                || centre.kind == CentreKind::Library && number != 0;
            if !adds_nothing && !is_hidden(naming::is_container_code) {
                let is_passed_over = is_hidden(naming::is_library_code);
                number = *self.children.entry((under, &centre.label)).or_insert_with(|| {
                    self.shown.push((under, centre));
                    self.shown.len() as u32 - 1
                });
                under = if is_passed_over { under } else { number };
            }
            self.numbers.insert(call, [under, number]);
        }
        number
    }

    /// The line from which a stack's top function allocated, if the profile is seen with lines.
    pub fn line(&mut self, call: CallId) -> Option<&'a Source> {
        let (Profile { calls, centres, .. }, number) = (self.profile, self.number(call));
        let outer = |call: &CallId| Some(calls[call.index()].parent);
        let within = std::iter::successors(Some(call), outer)
            .take_while(|&call| call != CallId::ROOT && self.numbers[&call][1] == number);
        let lines = within.map(|call| &centres[calls[call.index()].centre.index()]);
        let line = lines.filter(|centre| matches!(centre.kind, CentreKind::Line(_))).last()?;
        line.source.as_ref().filter(|source| source.line > 0)
    }

    /// The caller's number and the top centre of each stack that has a number so far.
    pub fn all(&self) -> &[(u32, &'a CostCentre)] {
        &self.shown
    }

    pub fn top(&self, number: u32) -> &'a CostCentre {
        self.shown[number as usize].1
    }

    /// A stack's centres, innermost first. `MAIN` is left out, unless it is all there is.
    pub fn centres(&self, number: u32) -> impl Iterator<Item = &'a CostCentre> {
        let outer = |&number: &u32| Some(self.shown[number as usize].0).filter(|&outer| outer != 0);
        std::iter::successors(Some(number), outer).map(|number| self.top(number))
    }

    /// A stack's label as GHC writes it: `inner/outer`. In own code, closures go by their functions.
    pub fn label(&self, number: u32) -> String {
        let name = |centre: &CostCentre| match self.profile.is_own_code {
            true => naming::readable(centre),
            false => centre.label.clone(),
        };
        self.centres(number).map(name).collect::<Vec<_>>().join("/")
    }
}
