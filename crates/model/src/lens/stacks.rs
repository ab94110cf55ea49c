//! The stacks of a profile that is seen through a lens.

use super::own::{Rank, Role};
use super::{Lens, centres};
use crate::{
    Call, CallId, CentreId, CentreKind, CodeAddress, CostCentre, FileId, Interner, Position,
    PositionId, Profile, naming,
};
use rustc_hash::FxHashMap;

/// How far along one of the profile's stacks the rewriting is.
#[derive(Clone, Copy)]
struct State {
    /// The new stack, up to the last frame that is shown.
    call: CallId,
    /// If frames have been left out since then, the centre that names them.
    library: Option<(Rank, CentreId)>,
}

pub struct Rewriter<'a> {
    profile: &'a Profile,
    lens: &'a Lens,
    centres: Vec<CostCentre>,
    /// The role of each counted and inlined centre, if only own code is shown.
    roles: Option<Vec<Role>>,
    positions: FxHashMap<CodeAddress, PositionId>,
    calls: Interner<Call>,
    /// The state after each of the profile's calls.
    states: Vec<State>,
    lines: FxHashMap<(CentreId, FileId, u32), CentreId>,
    libraries: FxHashMap<String, CentreId>,
}

impl<'a> Rewriter<'a> {
    /// Gives nothing if the lens would change nothing.
    pub fn new(profile: &'a Profile, lens: &'a Lens) -> Option<Self> {
        let has_frames = (lens.inlined || lens.lines) && !profile.lines.is_empty();
        if profile.ghc.is_some() || !(has_frames || lens.instances || lens.own.is_some()) {
            return None;
        }
        let positions = if has_frames { profile.lines.by_address() } else { FxHashMap::default() };
        let sites = profile.call_sites.iter().map(|site| positions.get(&site.of_call()).copied());
        let sites: Vec<_> = [None].into_iter().chain(sites).collect();
        let (mut centres, mut inlined) = (profile.centres.clone(), Vec::new());
        if lens.instances {
            centres::tell_instances_apart(profile, &mut centres);
        }
        if lens.inlined {
            inlined = centres::inlined(profile);
            let rules = lens.own.clone().unwrap_or_default();
            centres::confirm_wrappers(profile, &rules, &sites, &mut inlined);
        }
        centres.append(&mut inlined);
        let roles = lens.own.as_ref().and_then(|rules| rules.roles(profile, &centres));
        if !has_frames && !lens.instances && roles.is_none() {
            return None;
        }
        let (calls, lines, libraries) = Default::default();
        let states = vec![State { call: CallId::ROOT, library: None }];
        let mut this =
            Self { profile, lens, centres, roles, positions, calls, states, lines, libraries };
        // The root is no child of itself, as a call of `MAIN` is.
        this.calls.number(Call::new(CallId(u32::MAX), CentreId::MAIN));
        for (id, call) in (0..).map(CallId).zip(&profile.calls).skip(1) {
            let state = this.go_to(call.parent, sites[call.site.index()]);
            let state = if profile.is_spot(id) { state } else { this.enter(state, call.centre) };
            this.states.push(state);
        }
        Some(this)
    }

    fn push(&mut self, parent: CallId, centre: CentreId) -> CallId {
        CallId(self.calls.number(Call::new(parent, centre)))
    }

    fn role(&self, centre: CentreId) -> &Role {
        self.roles.as_ref().map_or(&Role::Shown, |roles| &roles[centre.index()])
    }

    /// The top function of a stack, if `centre` is an async block of that function's, as
    /// `#[instrument]` makes of its body. The two then have one row.
    fn host_of_block(&self, stack: CallId, centre: CentreId) -> Option<CallId> {
        let block = &self.centres[centre.index()];
        (block.is_async && block.kind == CentreKind::Inlined).then_some(())?;
        let top = |call: CallId| &self.centres[self.calls[call.0].centre.index()];
        let is_line = matches!(top(stack).kind, CentreKind::Line(_));
        let host = if is_line { self.calls[stack.0].parent } else { stack };
        (naming::readable(top(host)) == naming::readable(block)).then_some(host)
    }

    fn enter(&mut self, state: State, centre: CentreId) -> State {
        let &Role::Library(rank, _) = self.role(centre) else {
            let call = self.host_of_block(state.call, centre);
            return State {
                call: call.unwrap_or_else(|| self.push(state.call, centre)),
                library: None,
            };
        };
        let library = match state.library {
            Some((Rank::Inlined, outer)) if rank == Rank::Standard => (rank, outer),
            Some(outer) if outer.0 >= rank => outer,
            _ => (rank, centre),
        };
        State { library: Some(library), ..state }
    }

    /// Goes from the start of a call's centre to a position in its code.
    fn go_to(&mut self, call: CallId, position: Option<PositionId>) -> State {
        let (mut state, lines) = (self.states[call.index()], &self.profile.lines);
        let Some(position) = position else { return state };
        let host = self.profile.calls[call.index()].centre;
        let mut frames: Vec<Position> = lines.outwards(position).collect();
        frames.truncate(self.frames_within(host, &frames));
        let is_wrapper = matches!(self.role(host), Role::Library(Rank::Wrapper, _));
        let Some(outermost) = frames.pop().filter(|_| !is_wrapper) else { return state };
        state = self.at_line(state, outermost);
        for frame in frames.into_iter().rev().filter(|_| self.lens.inlined) {
            let function = frame.inlined.map_or(0, |(function, _)| function.0);
            state = self.enter(state, CentreId(self.profile.centres.len() as u32 + function));
            state = self.at_line(state, frame);
        }
        state
    }

    /// How many of `frames`, innermost first, lie within a centre. A scope may have been opened in
    /// an inlined function, which is then outside it.
    fn frames_within(&self, centre: CentreId, frames: &[Position]) -> usize {
        let (centre, lines) = (&self.profile.centres[centre.index()], &self.profile.lines);
        let scope = centre.source.as_ref().filter(|_| centre.code.is_none());
        let has_scope = |frame: &Position| {
            let start = frame.inlined.and_then(|it| lines.inlined[it.0.index()].source.as_ref());
            scope.is_some_and(|scope| {
                (start.map_or(0, |it| it.line)..=frame.line).contains(&scope.line)
                    && lines.source(*frame).path().ends_with(&scope.file)
            })
        };
        frames.iter().position(has_scope).map_or(frames.len(), |at| at + 1)
    }

    fn at_line(&mut self, state: State, position: Position) -> State {
        let function = self.calls[state.call.0].centre;
        let is_function = |it: CentreKind| !matches!(it, CentreKind::BuiltIn | CentreKind::Line(_));
        if !self.lens.lines
            || state.library.is_some()
            || !is_function(self.centres[function.index()].kind)
        {
            return state;
        }
        let line =
            *self.lines.entry((function, position.file, position.line)).or_insert_with(|| {
                let CostCentre { label, module, is_async, .. } = &self.centres[function.index()];
                self.centres.push(CostCentre {
                    source: Some(self.profile.lines.source(position)),
                    is_async: *is_async,
                    ..CostCentre::new(CentreKind::Line(function), label, module)
                });
                CentreId(self.centres.len() as u32 - 1)
            });
        State { call: self.push(state.call, line), ..state }
    }

    /// The new stack that a call's callees hang under.
    pub fn stack(&self, call: CallId) -> CallId {
        self.states[call.index()].call
    }

    /// The new call that has a call's entries, if its centre is shown.
    pub fn entered(&mut self, call: CallId) -> Option<CallId> {
        let (state, centre) = (self.states[call.index()], self.profile.calls[call.index()].centre);
        let state = if self.profile.is_spot(call) { self.enter(state, centre) } else { state };
        state.library.is_none().then_some(state.call)
    }

    /// The new call that is charged for a call's costs, which may be those of one address in it.
    pub fn payer(&mut self, call: CallId, code: Option<CodeAddress>) -> CallId {
        let code = code.filter(|_| !self.profile.is_spot(call));
        let state = self.go_to(call, code.and_then(|code| self.positions.get(&code).copied()));
        let role = state.library.filter(|it| it.0 > Rank::Inlined).map(|it| self.role(it.1));
        let Some(Role::Library(_, name)) = role.cloned() else { return state.call };
        let library = *self.libraries.entry(name).or_insert_with_key(|name| {
            self.centres.push(CostCentre::new(CentreKind::Library, format!("[{name}]"), name));
            CentreId(self.centres.len() as u32 - 1)
        });
        self.push(state.call, library)
    }

    /// The new centres and calls, and whether they are own code only.
    pub fn finish(self) -> (Vec<CostCentre>, Vec<Call>, bool) {
        let mut calls = self.calls.into_values();
        calls[0].parent = CallId::ROOT;
        (self.centres, calls, self.roles.is_some())
    }
}
