//! Starting a recorder from inside the program, when the library is preloaded without one.

use crate::arena::Arena;
use crate::environment::Strings;
use crate::{arch, loader, sys};
use core::ffi::CStr;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;
use costscope_wire::{PRELOADED_COMMAND, RECORDER_MARK, RECORDER_ROOM};

/// The recorder's path and first argument, as two C strings. `preload-path` writes them into its
/// copies of the library.
static RECORDER: [AtomicU8; RECORDER_ROOM] = {
    let (mut bytes, mut at) = ([const { AtomicU8::new(0) }; RECORDER_ROOM], 0);
    while at < RECORDER_MARK.len() {
        bytes[at] = AtomicU8::new(RECORDER_MARK[at]);
        at += 1;
    }
    bytes
};

fn decimal(mut number: u32) -> [u8; 11] {
    let mut text = [0; 11];
    for digit in text[..10].iter_mut().rev() {
        (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
    }
    text
}

/// Starts the recorder, and waits for its arena.
// Not inlined, so that the buffer takes no stack from a program that has a launcher.
#[inline(never)]
pub fn start(arguments: Strings, variables: Strings) -> Option<Arena> {
    let mut text = [0; RECORDER_ROOM];
    for (byte, stored) in text.iter_mut().zip(core::hint::black_box(&RECORDER)) {
        *byte = stored.load(Relaxed);
    }
    let recorder = CStr::from_bytes_until_nul(&text).ok().filter(|path| !path.is_empty())?;
    let kind = CStr::from_bytes_until_nul(text.get(recorder.count_bytes() + 1..)?).ok()?;
    // With `LD_PRELOAD` exported, the commands that read a trace get the library too.
    let name =
        arguments.iter().next().and_then(|path| path.to_bytes().rsplit(|&it| it == b'/').next());
    if name == Some(b"costscope") {
        return None;
    }
    let library = loader::modules()?.find(|module| arch::is_runtime_code(module.dynamic))?.path;
    let pid = decimal(sys::pid_in_proc().unwrap_or(0));
    let pid = CStr::from_bytes_with_nul(&pid).ok()?;
    let command = [c"costscope", PRELOADED_COMMAND, kind, pid, library].map(Some);
    let ours = [&b"COSTSCOPE_OUTPUT="[..], b"COSTSCOPE_OPTIONS=", b"TMPDIR="]
        .map(|name| variables.iter().find(|variable| variable.to_bytes().starts_with(name)));

    let [answer, its_end] = sys::pipe()?;
    let adopts_orphans = sys::adopts_orphans();
    // The go-between sends no signal and no `wait` sees it. It leaves the recorder an orphan, unless
    // that would make it the program's child.
    let between = sys::fork_unseen();
    if between == 0 {
        if sys::fork() == 0 {
            sys::duplicate(its_end, 1);
            sys::execute(recorder, &command, &ours);
            sys::complain(b"costscope: this program is not traced, since the library's recorder is gone; get a new path from `costscope preload-path`\n");
        } else if adopts_orphans {
            sys::leave_descriptors_folder_and_session();
            sys::reap(u32::MAX);
        }
        sys::exit();
    }
    sys::close(its_end);
    if between > 0 && !adopts_orphans {
        sys::reap(between as u32);
    }
    let mut path = [0; 128];
    sys::read(answer, &mut path);
    sys::close(answer);
    Arena::open(CStr::from_bytes_until_nul(&path).ok()?)
}
