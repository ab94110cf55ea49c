//! Each thread's stack in the user's terms, and what the thread was doing.

use crate::ThreadState;
use crate::capture::Capture;
use crate::modules::Modules;
use crate::target::call_name;
use costscope_binary::{Role, Symboliser};
use costscope_model::{Backtrace, FileAddr, StackFrame, ThreadId, naming};
use costscope_retain::{FoundFrame, Module};
use rustc_hash::FxHashMap;

/// A stack that has overflowed keeps this many frames at each end.
const MAX_FRAMES: usize = 200;

fn state(thread: &ThreadState, signalled: Option<(u32, u32)>) -> String {
    match (signalled.filter(|it| it.0 == thread.tid), thread.call) {
        (Some((_, signal)), _) => match nix::sys::signal::Signal::try_from(signal as i32) {
            Ok(name) => format!("got {name}"),
            Err(_) => format!("got signal {signal}"),
        },
        (None, None) => "running".into(),
        // A wait goes on under this name once it has been interrupted.
        (None, Some(libc::SYS_restart_syscall)) => "in a timed wait".into(),
        (None, Some(number)) => {
            call_name(number).map_or(format!("in system call {number}"), |it| format!("in {it}"))
        }
    }
}

/// The function at an address, after those that are inlined there.
fn frames_at(
    module: &Module,
    address: FileAddr,
    symboliser: Option<&Symboliser>,
) -> Vec<StackFrame> {
    let host = StackFrame {
        function: module.label_at(address),
        file: module.image.name.clone(),
        ..StackFrame::default()
    };
    let found = symboliser.map(|it| it.frames(address)).unwrap_or_default();
    let frames = found.iter().enumerate().map(|(index, frame)| {
        let is_inlined = index + 1 < found.len();
        let function = frame
            .symbol
            .as_deref()
            .filter(|_| is_inlined || module.image.symbols_at(address).is_empty())
            .map(naming::label);
        let source = (!frame.file.is_empty()).then(|| frame.source());
        StackFrame {
            function: function.unwrap_or(host.function.clone()),
            source,
            is_inlined,
            ..host.clone()
        }
    });
    Some(frames.collect())
        .filter(|it: &Vec<_>| !it.is_empty())
        .unwrap_or_else(|| vec![host.clone()])
}

pub fn named(capture: &Capture, stacks: Vec<Vec<FoundFrame>>, modules: &Modules) -> Vec<Backtrace> {
    let by_file =
        FxHashMap::from_iter(modules.loaded.iter().map(|it| (it.module.file, &it.module)));
    let (mut symbolisers, mut known) = (FxHashMap::default(), FxHashMap::default());
    let mut frames_of = |&FoundFrame { code, is_guess }: &FoundFrame| {
        let frames = known.entry(code).or_insert_with(|| {
            match code.and_then(|it| Some((by_file.get(&it.0)?, it))) {
                Some((module, (file, address))) => {
                    let open = || {
                        modules.files[file as usize]
                            .as_ref()
                            .filter(|_| module.image.role == Role::Program)?
                            .symboliser()
                    };
                    frames_at(
                        module,
                        address,
                        symbolisers.entry(file).or_insert_with(open).as_ref(),
                    )
                }
                None => vec![StackFrame {
                    function: "[generated-code]".into(),
                    ..StackFrame::default()
                }],
            }
        });
        Vec::from_iter(frames.iter().map(|it| StackFrame { is_guess, ..it.clone() }))
    };
    let threads = (0..).map(ThreadId).zip(&capture.threads).zip(stacks);
    let backtraces = threads.map(|((id, thread), stack)| {
        let (inner, rest) = stack.split_at(stack.len().min(MAX_FRAMES));
        let (left_out, outer) = rest.split_at(rest.len().saturating_sub(MAX_FRAMES));
        let mut frames = Vec::from_iter(inner.iter().flat_map(&mut frames_of));
        frames.extend((!left_out.is_empty()).then(|| StackFrame {
            function: format!("[{} more frames]", left_out.len()),
            ..StackFrame::default()
        }));
        frames.extend(outer.iter().flat_map(&mut frames_of));
        Backtrace { thread: id, state: state(thread, capture.signalled), frames }
    });
    backtraces.collect()
}
