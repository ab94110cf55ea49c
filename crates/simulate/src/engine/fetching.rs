//! A thread gets a task's data, or a task's result, from another processor.

use super::agenda::Message;
use super::threads::Arrival;
use super::{Doing, Engine, Pe, Slot, Stage};
use crate::DebugFlag;
use costscope_model::TaskId;
use costscope_model::simulation::EntryKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    pub thread: Slot,
    node: TaskId,
    /// How many of the objects have yet to arrive.
    objects: u64,
    /// Whether this asks for a task's data rather than its result. Data is unevaluated, and follows
    /// the task that made it. A result stays where it is.
    is_data: bool,
    was_forwarded: bool,
}

impl Engine<'_, '_> {
    /// Fetches the data of the thread's task if it is remote, and says whether the thread now
    /// waits.
    pub(super) fn fetch_data(&mut self, pe: Pe, thread: Slot) -> bool {
        let node = self.thread(thread).task;
        let objects = self.program.spawn_of(node).data_bytes.div_ceil(self.machine.object_bytes);
        let owner = self.task(node).home;
        self.fetch(
            pe,
            owner,
            Request { thread, node, objects, is_data: true, was_forwarded: false },
        )
    }

    /// Fetches the result of task `node` if it is remote, and says whether the thread now waits.
    pub(super) fn fetch_result(&mut self, pe: Pe, thread: Slot, node: TaskId) -> bool {
        let (owner, has_copy) = (self.task(node).pe, self.task(node).home == pe);
        let request = Request { thread, node, objects: 1, is_data: false, was_forwarded: false };
        !has_copy && self.fetch(pe, owner, request)
    }

    fn fetch(&mut self, pe: Pe, owner: Pe, request: Request) -> bool {
        if owner == pe || self.is_light {
            return false;
        }
        self.thread(request.thread).doing = Doing::Fetching;
        self.at(pe).fetches += 1;
        self.ask(pe, owner, request);
        if self.machine.stalls_on_fetch() {
            self.at(pe).is_stalled = true;
        } else {
            self.vacate(pe);
        }
        true
    }

    fn ask(&mut self, pe: Pe, owner: Pe, request: Request) {
        self.thread(request.thread).summary.fetches += 1;
        self.log(pe, Some(request.thread), EntryKind::Fetch { node: request.node, from: owner.0 });
        self.send((pe, owner), 1, self.costs.latency, Message::Fetch { request, owner });
    }

    fn add_fetch_time(&mut self, thread: Slot) {
        self.threads[thread.index()].summary.fetch_time += self.costs.fetchtime;
    }

    fn packet(&self, request: &Request) -> u64 {
        request.objects.min(self.machine.objects_per_packet())
    }

    pub(super) fn serve_fetch(&mut self, request: Request, owner: Pe) {
        self.settle(owner);
        self.pay_communication(owner, self.costs.munpacktime);
        let (node, latency) = (request.node.0, self.costs.latency);
        let parent = self.tasks[self.program.births[request.node.index()].parent.index()];
        let has_left = parent.pe != owner && matches!(parent.stage, Stage::Started | Stage::Ended);
        if request.is_data && has_left && !request.was_forwarded {
            self.outcome.statistics.fetch_misses += 1;
            self.add_fetch_time(request.thread);
            self.trace(
                DebugFlag::ForwardedFetches,
                format_args!("the data of task {node} left PE {} for PE {}", owner.0, parent.pe.0),
            );
            let request = Request { was_forwarded: true, ..request };
            self.send((owner, parent.pe), 1, latency, Message::Fetch { request, owner: parent.pe });
        } else {
            let (objects, to) = (self.packet(&request), self.thread(request.thread).pe);
            let (room, left) = (self.machine.objects_per_packet(), request.objects - objects);
            let statistics = &mut self.outcome.statistics;
            statistics.packets += 1;
            statistics.packet_objects += objects;
            statistics.packet_thunks += if request.is_data { objects } else { 0 };
            statistics.packet_cuts += u64::from(left > 0);
            self.trace(
                DebugFlag::Pack,
                format_args!("PE {} packs {objects} of task {node} for PE {}", owner.0, to.0),
            );
            self.trace(
                DebugFlag::PackBuffer,
                format_args!("{objects} of {room} used, {left} left out"),
            );
            self.send((owner, to), objects, latency, Message::Reply { request, from: owner });
        }
        self.plan(owner);
    }

    pub(super) fn receive_reply(&mut self, request: Request, from: Pe) {
        let Request { thread, node, .. } = request;
        let (pe, objects) = (self.thread(thread).pe, self.packet(&request));
        self.settle(pe);
        self.pay_communication(pe, objects * self.costs.munpacktime);
        self.add_fetch_time(thread);
        self.log(pe, Some(thread), EntryKind::Reply { node, from: from.0 });
        if objects < request.objects {
            self.ask(pe, from, Request { objects: request.objects - objects, ..request });
            return self.plan(pe);
        }
        if !request.is_data {
            self.task(node).home = pe;
        }
        self.at(pe).fetches -= 1;
        if std::mem::take(&mut self.at(pe).is_stalled) {
            self.thread(thread).doing = Doing::Active;
            self.log(pe, Some(thread), EntryKind::Resume { is_queued: false });
        } else {
            self.enqueue(pe, thread, Arrival::Resume);
        }
        self.plan(pe);
    }
}
