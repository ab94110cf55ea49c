//! What happens next: a message arrives, or a processor takes its turn.

use super::fetching::Request;
use super::{Pe, Slot};
use crate::EventKind;
use costscope_model::TaskId;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Message {
    Start(Slot),
    Unblock(Slot),
    /// A sleep is over.
    Resume(Slot),
    Spark {
        task: TaskId,
        to: Pe,
        is_stolen: bool,
    },
    Thread {
        thread: Slot,
        to: Pe,
    },
    Fetch {
        request: Request,
        owner: Pe,
    },
    Reply {
        request: Request,
        from: Pe,
    },
    StealRequest {
        thief: Pe,
        victim: Pe,
    },
    Refusal {
        thief: Pe,
    },
    Preempt,
}

impl Message {
    pub fn kind(self) -> EventKind {
        match self {
            Self::Start(_) => EventKind::StartThread,
            Self::Unblock(_) => EventKind::UnblockThread,
            Self::Resume(_) => EventKind::ResumeThread,
            Self::Spark { .. } => EventKind::MoveSpark,
            Self::Thread { .. } => EventKind::MoveThread,
            Self::Fetch { .. } => EventKind::FetchNode,
            Self::Reply { .. } => EventKind::FetchReply,
            Self::StealRequest { .. } | Self::Refusal { .. } => EventKind::StealRequest,
            Self::Preempt => EventKind::Preempt,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Event {
    Message(Message),
    FindWork(Pe),
    Continue(Pe),
}

const NEVER: u128 = u128::MAX;
const CONTINUES: u128 = 1 << 32;

/// The pending events, by time. On a tie, messages go first, then searches for work, then running
/// threads.
pub struct Agenda {
    messages: BinaryHeap<Reverse<(u64, u64, Message)>>,
    sent: u64,
    /// A tournament tree of (time, kind, processor), with a leaf for each processor. Turns move all
    /// the time, and a heap would fill with stale ones.
    turns: Vec<u128>,
}

impl Agenda {
    pub fn new() -> Self {
        Self { messages: BinaryHeap::new(), sent: 0, turns: vec![NEVER; 2] }
    }

    pub fn make_room(&mut self, processors: usize) {
        let (old, new) = (self.turns.len() / 2, processors.next_power_of_two());
        if new > old {
            let mut turns = vec![NEVER; 2 * new];
            turns[new..][..old].copy_from_slice(&self.turns[old..]);
            (1..new).rev().for_each(|node| turns[node] = turns[2 * node].min(turns[2 * node + 1]));
            self.turns = turns;
        }
    }

    pub fn send(&mut self, arrival: u64, message: Message) {
        self.sent += 1;
        self.messages.push(Reverse((arrival, self.sent, message)));
    }

    /// Replaces the processor's next turn: its time, and whether a thread continues in it.
    #[inline]
    pub fn set_turn(&mut self, pe: Pe, turn: Option<(u64, bool)>) {
        let mut key = turn.map_or(NEVER, |(time, continues)| {
            u128::from(time) << 64 | (u128::from(continues) * CONTINUES) | u128::from(pe.0)
        });
        let mut node = self.turns.len() / 2 + pe.index();
        while node > 1 {
            self.turns[node] = key;
            key = key.min(self.turns[node ^ 1]);
            node /= 2;
        }
        self.turns[1] = key;
    }

    /// The earliest event and its time. A message is taken out, but a turn stays until it is
    /// replaced.
    #[inline]
    pub fn next(&mut self) -> Option<(u64, Event)> {
        let turn = self.turns[1];
        let (time, pe) = ((turn >> 64) as u64, Pe(turn as u32));
        if self.messages.peek().is_some_and(|Reverse(first)| first.0 <= time) {
            let Reverse((time, _, message)) = self.messages.pop()?;
            return Some((time, Event::Message(message)));
        }
        let event = if turn & CONTINUES == 0 { Event::FindWork(pe) } else { Event::Continue(pe) };
        (turn != NEVER).then_some((time, event))
    }
}
