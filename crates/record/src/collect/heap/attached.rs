//! Censuses after an attach: older blocks come from the allocator's metadata, and newer ones have their stacks.

use super::block_table::PrivateTables;
use super::records;
use super::walker::{Sites, Walks};
use crate::arena::{self, Footprint};
use crate::modules::Context;
use costscope_inspect::proc::Mapping;
use costscope_inspect::stop::SavedRegisters;
use costscope_inspect::{Error, LoadedModule, Newer, Ranges, ThreadState, TrackedBlock, Tracker};
use costscope_model::{CallId, CaveatKind, Census, HeapNames, Resident};
use costscope_retain::{Memory, Surveyor};
use costscope_wire::{LOCAL_OFFSET, SAVED_REGISTERS, WORK_STACK_IN_LOCAL, WORK_STACK_LEN};
use std::sync::atomic::Ordering::Relaxed;

/// The process that a census is to be of.
#[derive(Clone, Copy)]
pub struct Subject {
    pub pid: u32,
    /// The address of the runtime's tables.
    pub private: u64,
    /// The stack that older blocks are charged to.
    pub earlier: CallId,
}

struct Runtime<'a, 'w> {
    walks: &'a mut Walks<'w>,
    subject: Subject,
    context: &'a Context<'a>,
    /// Gets the stacks that are known by now, which is after the fork.
    ask: &'a dyn Fn() -> Sites,
}

impl Tracker for Runtime<'_, '_> {
    fn modules(&mut self, memory: &dyn Memory) -> (Vec<LoadedModule>, bool) {
        self.walks.modules(memory, self.subject.private)
    }

    fn footprint(&self, memory: &dyn Memory, mappings: &[Mapping]) -> Ranges {
        Footprint::find(mappings).map(|it| it.all(memory)).unwrap_or_default()
    }

    fn mend(&self, memory: &dyn Memory, thread: &mut ThreadState) {
        let top = memory
            .word(thread.thread_pointer.wrapping_add((LOCAL_OFFSET + WORK_STACK_IN_LOCAL) as u64));
        let sp = thread.registers[costscope_binary::STACK_POINTER];
        if let Some((address, _)) =
            top.zip(sp).filter(|(top, sp)| top.wrapping_sub(*sp) < WORK_STACK_LEN as u64)
        {
            SavedRegisters { address, numbers: &SAVED_REGISTERS }.load(memory, thread);
            // The only long wait is at exit.
            if thread.waits_for_profiler {
                thread.drop_scratch_registers();
            }
        }
    }

    fn newer(&mut self, memory: &dyn Memory) -> (Newer<'_>, Option<&mut Surveyor>) {
        let now_us = arena::birth_time_us(self.context.arena.session().cycle_ns.load(Relaxed));
        let (Sites { sites, calls }, mut blocks) = ((self.ask)(), Vec::new());
        self.walks.stacks.extend(calls);
        let tables = PrivateTables { private: self.subject.private, sites: &sites };
        records::for_each(memory, tables.private, |it| {
            let age = it.birth.map(|birth| (birth.age_us(now_us) / 1000, birth.weight()));
            blocks.push(TrackedBlock {
                start: it.address,
                size: it.size,
                call: tables.call_of(it.site),
                age,
            });
        });
        let Walks { stacks, surveyor, .. } = self.walks;
        (Newer { blocks, earlier: self.subject.earlier, stacks }, surveyor.as_mut())
    }
}

/// Fills in a census, and gives its new names. Gives nothing if the process has gone.
pub fn fill_in(
    census: &mut Census,
    subject: Subject,
    walks: &mut Walks,
    context: &Context,
    ask: &dyn Fn() -> Sites,
) -> Option<HeapNames> {
    let why = match costscope_inspect::census_beside(
        subject.pid,
        &mut Runtime { walks, subject, context, ask },
    ) {
        Ok(Ok(found)) => {
            found.caveats.into_iter().for_each(|it| context.caveats.add(it));
            (census.rows, census.parts, census.walk) = (found.rows, found.parts, found.walk);
            census.resident = Some(Resident { bytes: found.resident_bytes, table_bytes: 0 });
            return Some(found.names);
        }
        Ok(Err(why)) => why.to_string(),
        Err(Error::Refused(why)) => why.to_string(),
        Err(_) => return None,
    };
    context.caveats.add(CaveatKind::UntrackedBlocks.says(format!(
        "Some censuses have only the blocks that were allocated since the attach, and no holders. The process could not be forked, since {why}. `costscope inspect --pause` reads it in place."
    )));
    Some(HeapNames::default())
}
