//! The threads and stacks of waits, in a recording of samples.

use super::builder::{Builder, Library};
use super::tracker::Who;
use crate::stacks::{Frame, Stack, Task};
use crate::waits::{Place, Stacks, Waited};
use costscope_model::{CallId, ThreadId};
use rustc_hash::FxHashMap;
use std::sync::Arc;

pub struct Resolver<'a> {
    pub builder: &'a mut Builder,
    pub library: &'a mut Library,
    pub threads: FxHashMap<Task, Arc<Who>>,
    /// The library's number for each of the watcher's files.
    pub files: Vec<u32>,
}

impl Stacks for Resolver<'_> {
    fn thread(&mut self, task: Task, _: Option<&Waited>, _: Option<&Place>) -> Option<ThreadId> {
        self.threads.get(&task).map(|who| self.builder.thread(who))
    }

    fn call(&mut self, Place { stack, system_frames, .. }: &Place) -> CallId {
        // Of the C library's frames, only the one that the program has called says anything.
        let skipped =
            if *system_frames < stack.frames.len() { system_frames.saturating_sub(1) } else { 0 };
        let renumbered = |it: &Frame| Frame {
            code: it.code.map(|(file, address)| (self.files[file as usize], address)),
            ..*it
        };
        let mut stack =
            Stack { frames: stack.frames[skipped..].iter().map(renumbered).collect(), ..*stack };
        self.library.trim(&mut stack);
        self.builder.call(&stack, self.library).0
    }
}
