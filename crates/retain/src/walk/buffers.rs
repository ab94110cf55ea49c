//! Which part of a container's buffer is in use.

use super::pointers::{MISSING, Target};
use super::{Source, Visit, Walker};
use crate::layout::{Pointer, Reach, Trust};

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
                    len.filter(|&len| {
                        len > room || (room - len).saturating_mul(item) >= 8 + target.slack
                    }),
                    len.map(|len| 0..len),
                )
            }
            Reach::Remainder { next, end, capacity } => (
                field(capacity),
                field(next).zip(field(end)).map(|(next, end)| index(next)..index(end)),
            ),
            Reach::Ring { head, len, capacity } => {
                let room = field(capacity).map_or(room, |it| it.min(room));
                let used = field(head).zip(field(len)).map(|(head, len)| {
                    head..if len <= room { room.min(head.saturating_add(len)) } else { len }
                });
                (field(capacity), used)
            }
            _ => return None,
        };
        let fits = |capacity: u64| {
            capacity == room || capacity < room && target.has_capacity(header + capacity * item)
        };
        match used {
            _ if !capacity.is_none_or(fits) => None,
            Some(used) => (used.end <= room).then(|| target.values(pointer.kind, used))?,
            None => self.all_of(target, pointer.kind, header, Trust::Uncounted),
        }
    }

    pub(super) fn visit_drained(&mut self, target: Target, place: u64, pointer: &Pointer) {
        let (Reach::Drained { end, tail_start, tail_len }, item @ 1..) =
            (pointer.reach, self.shape(pointer.kind).size)
        else {
            return;
        };
        if target.offset.is_multiple_of(item)
            && target.size % item <= target.slack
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

    /// Queues a visit to the part of a ring that has wrapped round.
    pub(super) fn follow_further(
        &mut self,
        target: Target,
        place: u64,
        pointer: &Pointer,
        visit: Visit,
    ) {
        if let (Reach::Ring { len, .. }, true) = (pointer.reach, visit.kind == pointer.kind) {
            let wrapped = self.beside(place, len).saturating_sub(visit.count.into());
            if wrapped > 0 {
                let used = wrapped
                    .saturating_add(visit.count.into())
                    .saturating_mul(self.shape(visit.kind).size);
                self.spare.set_scattered(target.block, target.size.saturating_sub(used));
                self.due.extend(target.values(visit.kind, 0..wrapped));
            }
        }
    }
}
