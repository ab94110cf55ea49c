//! Putting the runtime into a running process, and patching its code.
//!
//! The loader is not asked, since a stopped thread may hold its lock, or the allocator's.

use super::guest::{Door, Guest, Hitch, Stacks, persist};
use crate::arena::{self, Arena, Footprint, RUNTIME};
use crate::options::Options;
use costscope_binary::{Elf, FRAME_POINTER, PROGRAM_COUNTER, STACK_POINTER};
use costscope_inspect::proc::{self, Backing};
use costscope_inspect::stop::{Code, Piece, Standstill};
use costscope_inspect::{Obstacle, namespaces};
use costscope_wire::{
    ATTACHED_NAME, Chain, Command, FOOTHOLD_OFFSET, FOOTHOLD_VERSION, Foothold, LOCAL_OFFSET, PAGE,
    Session,
};
use std::time::Duration;

/// A runtime that has been mapped, and has yet to run.
pub struct Loaded {
    pub arena: Arena,
    pub foothold: u64,
    session: u64,
}

/// What the process has noticed.
pub struct Entered {
    pub pause: Duration,
    pub delayed: Vec<(String, Obstacle)>,
}

fn pages(len: u64) -> u64 {
    len.next_multiple_of(PAGE as u64)
}

/// `import` gives the address of a symbol of the C library or the loader.
pub fn load(
    guest: &Guest,
    options: &Options,
    import: &dyn Fn(&str) -> Option<u64>,
) -> Result<Loaded, Hitch> {
    let failed =
        |why: &dyn std::fmt::Display| Hitch::Final(format!("the runtime cannot be set up: {why}"));
    let runtime = Elf::parse(RUNTIME).map_err(|it| failed(&it))?;
    let image_offset = FOOTHOLD_OFFSET + size_of::<Foothold>() as u64;
    let end = image_offset + pages(runtime.span().end);
    persist(|_| {
        let code = Code::of(&guest.memory, &guest.mappings()?);
        let mut still = Standstill::of_some(guest.pid, &guest.memory, &code);
        guest.check(&still, false)?;
        if Footprint::find(&guest.mappings()?).is_some() {
            return Err(Hitch::Final("another costscope is attaching to it".into()));
        }
        let pieces = [(0..pages(size_of::<Session>() as u64), true), (FOOTHOLD_OFFSET..end, false)];
        let (pieces, mut file) =
            (pieces.map(|(range, is_shared)| Piece { range, is_shared }), None);
        let [session, foothold] =
            still.map_new_file(ATTACHED_NAME, pieces, |it| file = Some(it))?;
        let file = file.ok_or(Hitch::Gone)?.map_err(|it| failed(&it))?;
        let arena = arena::create_in(options, file, end).map_err(|it| failed(&it))?;
        let base = foothold + size_of::<Foothold>() as u64;
        let linked = runtime
            .link(base, LOCAL_OFFSET as u64, import)
            .ok_or(failed(&"its C library lacks a function"))?;
        arena.write(arena::ArenaOffset(image_offset), &linked.bytes).map_err(|it| failed(&it))?;
        still.make_code(base..pages(linked.code_end)).map_err(|why| match why.into() {
            Hitch::Later(why) => Hitch::Final(why),
            other => other,
        })?;
        still.write(foothold + 8, &[linked.entry]).ok_or(Hitch::Gone)?;
        still.write(foothold, &[FOOTHOLD_VERSION]).ok_or(Hitch::Gone)?;
        Ok(Loaded { arena, foothold, session })
    })
}

/// The words of [`Command::Begin`].
fn beginning(
    guest: &Guest,
    loaded: &Loaded,
    chain: Chain,
    stack_end: u64,
    command: &[String],
) -> Vec<u64> {
    const MAX_COMMAND_LEN: usize = 4000;
    let parent = proc::stat(guest.pid).map_or(0, |it| it.ppid as u64);
    let is_nested = namespaces::own_id(guest.pid).is_some_and(|it| it != guest.pid);
    // No text has the byte that ends this one.
    let text = command
        .iter()
        .flat_map(|it| it.bytes().chain([0]))
        .take(MAX_COMMAND_LEN)
        .chain([u8::MAX; 8]);
    let text = Vec::from_iter(text);
    let head =
        [loaded.session, guest.pid.into(), parent, is_nested.into(), chain.0.into(), stack_end];
    head.into_iter().chain(text.as_chunks().0.iter().map(|&it| u64::from_le_bytes(it))).collect()
}

/// Someone must be answering the runtime's requests.
pub fn patch(
    guest: &Guest,
    loaded: &Loaded,
    command: &[String],
    stacks: &mut Stacks,
) -> Result<Entered, Hitch> {
    /// Further threads that are running get their ticks at their next call.
    const MAX_JOINED: usize = 32;
    let (door, session) =
        (Door { guest, foothold: loaded.foothold, is_own: true }, loaded.arena.session());
    let mut chain = None;
    persist(|_| {
        let mappings = guest.mappings()?;
        let (code, stack) = (
            Code::of(&guest.memory, &mappings),
            mappings.iter().find(|it| it.backing == Backing::Stack),
        );
        let filtered = Vec::from_iter(
            proc::threads(guest.pid).into_iter().filter(|&it| proc::has_seccomp(it)),
        );
        stacks.prepare(guest, &mappings);
        let mut still = Standstill::of_all(guest.pid, &guest.memory, &code, &mut |_| false);
        guest.check(&still, true)?;
        let pointers = Vec::from_iter(still.threads().iter().map(|it| it.thread_pointer));
        if !pointers.iter().all(|&it| costscope_retain::Memory::word(&guest.memory, it) == Some(it))
        {
            return Err(Hitch::Later("one of its threads is not the C library's".into()));
        }
        if chain.is_none() {
            let filters =
                still.filters(&filtered).ok_or(costscope_inspect::stop::NoFork::Seccomp)?;
            chain = Some(
                filters
                    .into_iter()
                    .fold(Chain::EMPTY, |older, it| session.filters.add(older, it.into_iter())),
            );
        }
        let words = beginning(
            guest,
            loaded,
            chain.unwrap_or(Chain::UNKNOWN),
            stack.map_or(0, |it| it.range.end),
            command,
        );
        door.command(&mut still, None, Command::Begin, &words)?;
        door.command(&mut still, None, Command::Clear, &pointers)?;
        let frames = stacks.of_all(guest, &still);
        door.move_threads(&mut still, Command::MoveIn, &frames)?;
        // Threads may be in the stubs from here on, so their state must not be cleared again.
        door.command(&mut still, None, Command::Patch, &[]).map_err(|why| match why {
            Hitch::Later(why) => Hitch::Final(why),
            other => other,
        })?;
        let running = still.threads().iter().filter(|it| it.call.is_none()).take(MAX_JOINED);
        let frame = |it: &costscope_inspect::ThreadState| {
            (
                it.tid,
                [PROGRAM_COUNTER, STACK_POINTER, FRAME_POINTER]
                    .map(|number| it.registers[number].unwrap_or(0)),
            )
        };
        for (tid, words) in Vec::from_iter(running.map(frame)) {
            let _ = door.command(&mut still, Some(tid), Command::Join, &words);
        }
        Ok(Entered { delayed: still.delayed().to_vec(), pause: still.release() })
    })
}
