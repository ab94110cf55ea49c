//! The ids and steps of the graph, and what has changed since the last checkpoint.

use costscope_model::tasks::{Action, MAX_IDS, MAX_STEP_BYTES, TaskSite, TasksUpdate};
use costscope_model::{EventId, LockId, TaskId, TaskSiteId};
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Default)]
pub struct StepLog {
    pending: TasksUpdate,
    /// By task, whether it has had its last step.
    has_ended: Vec<bool>,
    /// By event, how many signals are to come.
    expected: Vec<u32>,
    changed: FxHashSet<EventId>,
    locks: u32,
    /// For each site after `MAIN`, a number for its function.
    functions: Vec<usize>,
    with_source: FxHashSet<TaskSiteId>,
    function_numbers: FxHashMap<String, usize>,
    reasons: Vec<String>,
    /// The bytes that a graph needs for the steps, with a link wherever the task changes.
    bytes: usize,
    last_task: Option<TaskId>,
}

impl StepLog {
    /// Leaves room for the last steps of the tasks that are open.
    pub fn is_full(&self) -> bool {
        let most = self.has_ended.len().max(self.expected.len()).max(self.locks as usize);
        most > MAX_IDS as usize / 10 * 9
            || self.bytes + self.pending.steps.as_bytes().len() > MAX_STEP_BYTES / 2
    }

    pub fn new_task(&mut self) -> TaskId {
        self.has_ended.push(false);
        TaskId(self.has_ended.len() as u32 - 1)
    }

    pub fn new_lock(&mut self) -> LockId {
        self.locks += 1;
        LockId(self.locks - 1)
    }

    /// A new event, which fires after as many signals as are expected.
    pub fn new_event(&mut self) -> EventId {
        self.expected.push(0);
        EventId(self.expected.len() as u32 - 1)
    }

    pub fn expect(&mut self, event: EventId) -> EventId {
        let expected = &mut self.expected[event.index()];
        *expected = expected.saturating_add(1);
        if *expected > 1 {
            self.changed.insert(event);
        }
        event
    }

    pub fn signal(&mut self, task: TaskId, site: TaskSiteId, event: EventId) {
        if !self.has_ended[task.index()] {
            self.expect(event);
            self.push(task, site, Action::Signal(event));
        }
    }

    pub fn signal_new(&mut self, task: TaskId, site: TaskSiteId) -> EventId {
        let event = self.new_event();
        self.signal(task, site, event);
        event
    }

    /// Makes a task wait for an event, unless nothing is to signal it.
    pub fn wait(&mut self, task: TaskId, site: TaskSiteId, event: EventId) {
        if self.expected[event.index()] > 0 {
            self.push(task, site, Action::Wait(event));
        }
    }

    #[inline]
    pub fn push(&mut self, task: TaskId, site: TaskSiteId, action: Action) {
        const LINK_BYTES: usize = 5;
        let has_ended = &mut self.has_ended[task.index()];
        if !*has_ended {
            *has_ended = action == Action::End;
            self.bytes += usize::from(self.last_task.replace(task) != Some(task)) * LINK_BYTES;
            self.pending.steps.push(task, site, action);
        }
    }

    pub fn approximate(&mut self, reason: &str) {
        if !self.reasons.iter().any(|known| known == reason) {
            self.reasons.push(reason.into());
            self.pending.approximations.push(reason.into());
        }
    }

    pub fn site_count(&self) -> usize {
        self.functions.len() + 1
    }

    pub fn add_sites(&mut self, sites: Vec<TaskSite>) {
        for site in &sites {
            let name = site.label.split("+0x").next().unwrap_or_default();
            let next = self.function_numbers.len();
            let id = TaskSiteId(self.site_count() as u32);
            self.with_source.extend(site.source.is_some().then_some(id));
            self.functions.push(*self.function_numbers.entry(name.into()).or_insert(next));
        }
        self.pending.sites.extend(sites);
    }

    pub fn has_source(&self, site: TaskSiteId) -> bool {
        self.with_source.contains(&site)
    }

    pub fn are_in_one_function(&self, sites: [TaskSiteId; 2]) -> bool {
        let [first, second] = sites.map(|site| self.functions.get(site.index().wrapping_sub(1)));
        first == second
    }

    pub fn take(&mut self) -> TasksUpdate {
        let mut update = std::mem::take(&mut self.pending);
        self.bytes += update.steps.as_bytes().len();
        update.signals_needed =
            self.changed.drain().map(|it| (it, self.expected[it.index()])).collect();
        update.signals_needed.sort_unstable();
        update
    }
}
