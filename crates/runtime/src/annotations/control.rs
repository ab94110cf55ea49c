//! Marks, censuses and pauses.

use super::interface::Text;
use crate::{heap, process, thread, trace};
use core::sync::atomic::Ordering::Relaxed;
use costscope_wire::{BlockKind, HeapMode, MAX_MARKS, Mark, Trouble};

pub extern "C" fn mark(text: Text) {
    announce_mark(text);
}

fn announce_mark(text: Text) -> Option<()> {
    let (tree, arena) = (thread::current()?.counting()?.tree, process::get()?.arena);
    let counted = |marks: u32| (marks < MAX_MARKS).then_some(marks + 1);
    if arena.session.marks.fetch_update(Relaxed, Relaxed, counted).is_err() {
        process::report(Trouble::TooManyMarks);
        return None;
    }
    let time = trace::now(&arena.session.tracing);
    let block = arena.take(size_of::<Mark>())?;
    let mark: &Mark = block.head()?;
    mark.link.kind.store(BlockKind::Mark as u32, Relaxed);
    mark.thread.store(tree.offset, Relaxed);
    mark.time.store(time, Relaxed);
    mark.text.set(text.bytes().iter().copied());
    arena.announce(block, &mark.link);
    Some(())
}

/// Asks the recorder for a heap census, and returns once it is taken.
pub extern "C" fn census() {
    match thread::current().and(process::get()) {
        Some(process) if process.arena.session.wants(HeapMode::Census) => {
            heap::ask_for_census(process, BlockKind::CensusRequest);
        }
        _ => process::report(Trouble::CensusWithoutHeap),
    }
}

/// Pauses or resumes recording. Counting goes on regardless, so that the stacks stay known: the
/// recorder reads the counts at each change, and drops what comes in during a pause.
pub extern "C" fn set_paused(is_paused: u32) {
    if let Some(process) = thread::current().and(process::get())
        && process.shared().is_some_and(|it| it.is_paused.swap(is_paused, Relaxed) != is_paused)
    {
        process.ask(BlockKind::PauseRequest);
    }
}
