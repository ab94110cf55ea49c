//! Which part of a container's buffer is in use.

use super::pointers::{MISSING, Target};
use super::{Source, Visit, Walker};
use crate::layout::{KindId, Pointer, Reach};

impl Walker<'_> {
    /// Reads a field at `offset` from the pointer at `place`, unless the compiler has dropped it
    /// from a local.
    fn known(&mut self, place: u64, offset: u64) -> Option<u64> {
        Some(self.beside(place, offset))
            .filter(|&word| word != MISSING || self.source != Source::Stack)
    }

    /// The visit to a buffer's items in use, if the container agrees with `room`: how many items
    /// the block can take. A stale container seldom does.
    pub(super) fn fit_buffer(
        &mut self,
        target: Target,
        place: u64,
        pointer: &Pointer,
        room: u64,
    ) -> Option<Visit> {
        let shape = self.shape(pointer.kind);
        let (header, item) = (shape.header, shape.size.max(1));
        let index = |address: u64| address.wrapping_sub(target.start) / item;
        let mut field = |offset| self.known(place, offset);
        let (capacity, used) = match pointer.reach {
            Reach::Slice { len, capacity: Some(capacity) } => {
                (field(capacity), field(len).map(|len| 0..len))
            }
            // Counts before the items are padded to a word.
            Reach::Slice { len, capacity: None } => {
                let len = field(len);
                (
                    len.filter(|&len| len > room || (room - len).saturating_mul(item) >= 8),
                    len.map(|len| 0..len),
                )
            }
            Reach::Range { end, storage_end } => {
                (field(storage_end).map(index), field(end).map(|end| 0..index(end)))
            }
            Reach::Remainder { next, end, capacity } => (
                field(capacity),
                field(next).zip(field(end)).map(|(next, end)| index(next)..index(end)),
            ),
            Reach::Ring { head, len, capacity } => {
                let used = field(head).zip(field(len)).map(|(head, len)| {
                    head..if len <= room { room.min(head.saturating_add(len)) } else { len }
                });
                (field(capacity), used)
            }
            _ => return None,
        };
        match used {
            _ if capacity.is_some_and(|capacity| capacity != room) => None,
            Some(used) => (used.end <= room).then(|| target.values(pointer.kind, used))?,
            None => self.all_of(target, pointer.kind, header),
        }
    }

    pub(super) fn visit_drained(&mut self, target: Target, place: u64, pointer: &Pointer) {
        let (Reach::Drained { end, tail_start, tail_len }, item @ 1..) =
            (pointer.reach, self.shape(pointer.kind).size)
        else {
            return;
        };
        if target.offset.is_multiple_of(item)
            && target.size.is_multiple_of(item)
            && self.drained.insert(target.block)
        {
            let (end, tail_start) = (
                self.beside(place, end).wrapping_sub(target.start) / item,
                self.beside(place, tail_start),
            );
            for part in [
                target.offset / item..end,
                tail_start..tail_start.saturating_add(self.beside(place, tail_len)),
            ] {
                self.due.extend(
                    target.values(pointer.kind, part.start..part.end.min(target.size / item)),
                );
            }
        }
    }

    /// Queues visits to the parts of a container that its first visit does not cover.
    pub(super) fn follow_further(
        &mut self,
        target: Target,
        place: u64,
        pointer: &Pointer,
        visit: Visit,
    ) {
        match pointer.reach {
            Reach::Ring { len, .. } if visit.kind == pointer.kind => {
                let wrapped = self.beside(place, len).saturating_sub(visit.count.into());
                self.due.extend(target.values(visit.kind, 0..wrapped).filter(|_| wrapped > 0));
            }
            Reach::Deque { start, finish, .. } => {
                let [first, first_slot] = start.map(|offset| self.beside(place, offset));
                let [last, last_slot] = finish.map(|offset| self.beside(place, offset));
                let item = self.shape(pointer.kind).size.max(1);
                let slots =
                    first_slot.max(target.start)..=last_slot.min(target.start + target.size - 1);
                for slot in slots.step_by(8) {
                    let address = self.cache.word(slot);
                    let Some(chunk) = self.target(address) else { continue };
                    let index =
                        |item_at: u64| item_at.saturating_sub(chunk.start).min(chunk.size) / item;
                    let from = if slot == first_slot { index(first) } else { 0 };
                    let to = if slot == last_slot { index(last) } else { chunk.size / item };
                    let visit = chunk.values(pointer.kind, from..to).filter(|_| chunk.offset == 0);
                    if let Some(rank) = self.edge(chunk.block, pointer.label, pointer.rank, None) {
                        self.propose(
                            visit.unwrap_or(Visit::one(chunk.block, KindId::UNKNOWN)),
                            rank,
                        );
                    }
                }
            }
            _ => {}
        }
    }
}
