//! Taking the runtime out of a process again, whichever recorder has put it there.
//!
//! The code is restored first. The memory goes once no stack has a frame in it.

use super::guest::{Door, Guest, Hitch, Stacks, persist};
use crate::arena::Footprint;
use crate::stacks::Frame;
use costscope_binary::{PROGRAM_COUNTER, Registers, STACK_POINTER};
use costscope_inspect::stop::{Code, Standstill, TICK};
use costscope_inspect::{Ranges, proc};
use costscope_retain::Memory;
use costscope_wire::{Command, FOOTHOLD_VERSION, Foothold, JOINED_OFFSET};
use rustc_hash::FxHashSet;
use std::mem::offset_of;

/// The rounds in which every thread is awaited outside the stubs, before the code is restored anyway.
const PATIENT_ROUNDS: u32 = 3;

fn is_inside(ranges: &Ranges, registers: &Registers, frames: &[Frame]) -> bool {
    let places = frames.iter().map(|it| it.pc).chain(registers[STACK_POINTER]);
    places.into_iter().any(|it| ranges.around(it).is_some())
}

fn stays(name: &str) -> Hitch {
    Hitch::Later(format!("its thread {name} stays in the profiler's code, or under it"))
}

fn try_to_leave(guest: &Guest, is_own: bool, round: u32, stacks: &mut Stacks) -> Result<(), Hitch> {
    let (mappings, memory) = (guest.mappings()?, &guest.memory);
    let Some(footprint) = Footprint::find(&mappings) else { return Ok(()) };
    let (code, ours) = (Code::of(memory, &mappings), footprint.all(memory));
    stacks.prepare(guest, &mappings);
    let is_busy =
        &mut |registers: &Registers| is_inside(&ours, registers, &stacks.frames(guest, registers));
    let mut still = Standstill::of_all(guest.pid, memory, &code, is_busy);
    // A census of ours may be holding the threads just now.
    guest.check(&still, true).map_err(|why| match why {
        Hitch::Final(why) if is_own => Hitch::Later(why),
        other => other,
    })?;
    // Another recorder may have cleaned up, and attached, since the first look.
    let Some(footprint) =
        Footprint::find(&guest.mappings()?).filter(|it| it.inode() == footprint.inode())
    else {
        return Ok(());
    };
    let (ours, image, frames) =
        (footprint.all(memory), footprint.image(), stacks.of_all(guest, &still));
    for (thread, frames) in still.threads().iter().zip(&frames) {
        // A frame that waits for a call of the allocator's to return is at no delicate point.
        let interrupted = Vec::from_iter(frames.iter().filter(|it| it.is_interrupted).copied());
        if is_inside(&image, &thread.registers, &interrupted)
            || round < PATIENT_ROUNDS && is_inside(&ours, &thread.registers, frames)
        {
            return Err(stays(&thread.name));
        }
    }
    if let Some(door) = footprint.foothold().map(|foothold| Door { guest, foothold, is_own }) {
        match door.field(offset_of!(Foothold, version)).unwrap_or(0) {
            0 => {}
            FOOTHOLD_VERSION => {
                door.move_threads(&mut still, Command::MoveOut, &frames)?;
                door.command(&mut still, None, Command::Unpatch, &[])?;
                door.move_threads(&mut still, Command::MoveBack, &[])?;
                release_threads(&door, &mut still, &ours, stacks)?;
                let blocks =
                    footprint.blocks().into_iter().flat_map(|it| [it.start, it.end - it.start]);
                door.command(&mut still, None, Command::Finish, &Vec::from_iter(blocks))?;
            }
            _ => return Err(Hitch::Final(
                "another version of costscope has attached to it, and only that one can clean up"
                    .into(),
            )),
        }
    }
    let rest = Footprint::find(&guest.mappings()?).map(|it| Ranges::from_iter(it.named()));
    Ok(still.unmap(&rest.unwrap_or_default())?)
}

/// Gives each thread that is done with the runtime its signal stack back. Fails if any is not.
fn release_threads(
    door: &Door,
    still: &mut Standstill,
    ours: &Ranges,
    stacks: &mut Stacks,
) -> Result<(), Hitch> {
    let threads =
        still.threads().iter().map(|it| (it.tid, it.name.clone(), it.thread_pointer, it.registers));
    let mut outcome = Ok(());
    for (tid, name, pointer, mut registers) in Vec::from_iter(threads) {
        registers[PROGRAM_COUNTER] = still.places(tid).map(|it| it[1]);
        let has_joined = door
            .guest
            .memory
            .word(pointer.wrapping_add(JOINED_OFFSET as u64))
            .is_some_and(|it| it != 0);
        if is_inside(ours, &registers, &stacks.frames(door.guest, &registers))
            || has_joined && still.is_due(tid, TICK)
        {
            outcome = Err(stays(&name));
        } else if has_joined {
            outcome = door.command(still, Some(tid), Command::Leave, &[]).and(outcome);
        }
    }
    outcome
}

/// Leaves these processes and their descendants, as far as they have the runtime of the attach with this `inode`.
/// Gives each that it could not leave, with the reason.
pub fn leave_all(
    mut pids: Vec<u32>,
    inode: u64,
    is_own: bool,
    stacks: &mut Stacks,
) -> Vec<(u32, String)> {
    let (mut seen, mut failures) = (FxHashSet::default(), Vec::new());
    pids.reverse();
    while let Some(pid) = pids.pop() {
        if !seen.insert(pid) {
            continue;
        }
        let is_marked = proc::memory(pid)
            .and_then(|it| Footprint::find(&proc::mappings(it.0).ok()?))
            .is_some_and(|it| it.inode() == inode);
        if is_marked {
            let left = Guest::open(pid)
                .and_then(|guest| persist(|round| try_to_leave(&guest, is_own, round, stacks)));
            if let Err(Hitch::Later(why) | Hitch::Final(why)) = left {
                failures.push((pid, why));
            }
            // Only now can it have no more children that are patched.
            pids.extend(proc::threads(pid).into_iter().flat_map(|tid| proc::children(pid, tid)));
        }
    }
    failures
}
