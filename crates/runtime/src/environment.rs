//! The two variables that load the runtime: hidden from the program, and put back for each `exec`.
//!
//! Both go last in the environment. The loader obeys the last `LD_PRELOAD`, so the program's own
//! can stay as it is.

#![allow(unsafe_code)]

use crate::handover::Descriptors;
use crate::identity::Identity;
use crate::thread::Thread;
use crate::{attached, process, sandbox, sys};
use core::ffi::{CStr, c_char};
use core::fmt::Write;
use core::sync::atomic::Ordering::Relaxed;
use costscope_wire::{
    BlockKind, Chain, HANDED_OVER, PRELOAD_VARIABLE, SESSION_VARIABLE, Session, Trouble,
};

/// A null-terminated list of C strings, or null.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Strings(*mut *const c_char);

impl Strings {
    pub fn address(self) -> usize {
        self.0 as usize
    }

    pub fn iter(self) -> impl Iterator<Item = &'static CStr> + Clone {
        // SAFETY: the list comes from the kernel or is on its way there, and ends with a null.
        (0..).map_while(move |index| unsafe {
            let string = *self.0.as_ref().map(|_| &*self.0.add(index))?;
            (!string.is_null()).then(|| CStr::from_ptr(string))
        })
    }
}

/// What our variables say.
pub struct Ours {
    pub library: &'static [u8],
    pub arena: &'static CStr,
    /// The seccomp filters that the process has inherited.
    pub filters: Chain,
}

/// Takes our variables out of a new process's environment.
pub fn hide(variables: Strings) -> Option<Ours> {
    let len = variables.iter().count();
    let mut ours = variables.iter().skip(len.checked_sub(2)?);
    let preloads = ours.next()?.to_bytes().strip_prefix(PRELOAD_VARIABLE)?;
    let library = preloads.rsplit(|&byte| byte == b':').next()?;
    let path = ours.next()?.to_bytes_with_nul().strip_prefix(SESSION_VARIABLE)?;
    // Some runtimes find the auxiliary vector by walking past the list's end, so the two words that
    // come free must read as an entry of it.
    const AT_IGNORE: usize = 1;
    // SAFETY: both words are part of the list, which lies on the initial stack.
    unsafe { variables.0.add(len - 2).cast::<[usize; 2]>().write([0, AT_IGNORE]) };
    let (digits, path) = path.split_at(path.iter().position(|byte| !byte.is_ascii_digit())?);
    let filters = core::str::from_utf8(digits).ok()?.parse().map_or(Chain::EMPTY, Chain);
    Some(Ours { library, arena: CStr::from_bytes_with_nul(path).ok()?, filters })
}

/// Bytes written into a buffer, as far as they fit.
struct Writer<'a> {
    buffer: &'a mut [u8],
    len: usize,
}

impl<'a> Writer<'a> {
    fn new(buffer: &'a mut [u8]) -> Self {
        Self { buffer, len: 0 }
    }

    fn push(&mut self, bytes: impl IntoIterator<Item = u8>) -> &mut Self {
        for (place, byte) in self.buffer.iter_mut().skip(self.len).zip(bytes) {
            *place = byte;
            self.len += 1;
        }
        self
    }

    fn end(&self) -> usize {
        self.buffer.as_ptr() as usize + self.len
    }

    fn written(&self) -> &[u8] {
        &self.buffer[..self.len]
    }
}

impl Write for Writer<'_> {
    fn write_str(&mut self, text: &str) -> core::fmt::Result {
        self.push(text.bytes());
        Ok(())
    }
}

/// Adds our variables to the environment that `exec` is about to get, if the new program can load us.
///
/// This may run in a child of `vfork`, so it maps nothing that the parent would not use again.
pub fn before_exec(
    thread: &Thread,
    directory: Option<i32>,
    path: usize,
    arguments: usize,
    variables: &mut usize,
) {
    const AT_FDCWD: i32 = -100;
    thread.sign_off();
    if attached::is_on() {
        return process::report(Trouble::ExecWhileAttached);
    }
    let directory = directory.filter(|&directory| directory != AT_FDCWD);
    let original = Strings(*variables as *mut _);
    let extended = sys::without_signals(|| {
        let is_list = |list: usize| list == 0 || sys::read_checked::<usize>(list).is_some();
        (is_list(arguments) && is_list(original.address())).then_some(())?;
        // With the session variable set, `fexecve` has been through here, or another recording is
        // starting.
        let taken =
            original.iter().any(|variable| variable.to_bytes().starts_with(SESSION_VARIABLE));
        let is_wanted = !taken && !only_lists_libraries(Strings(arguments as *mut _), original);
        let route = is_wanted.then(|| route(thread, directory, path))??;
        Some((extend(thread, original, &route)?, route))
    });
    if let Some(process) = extended.as_ref().and(process::get()).filter(|_| thread.is_the_caller())
    {
        // The next image starts with this one's time on its clock.
        process.arena.session.start_up_ns.fetch_sub(sys::now_ns(sys::Clock::ThreadCpu), Relaxed);
    }
    match extended {
        Some((extended, Route::Paths)) => *variables = extended,
        // Nothing could close the descriptors after a failure of the program's own call. That call then
        // fails as this one did.
        Some((extended, Route::Handover(_descriptors))) => {
            sys::execute_instead(directory, path, arguments, extended);
        }
        None => {}
    }
}

/// Whether the `exec` only lists libraries, as `ldd` does. No code would run, and the list would
/// have the runtime in it.
fn only_lists_libraries(arguments: Strings, variables: Strings) -> bool {
    let mut words = arguments.iter().map(CStr::to_bytes);
    let name = words.next().and_then(|path| path.rsplit(|&byte| byte == b'/').next());
    name.is_some_and(|name| name.starts_with(b"ld-") || name == b"ld.so")
        && words.any(|word| word == b"--list")
        || variables.iter().any(|it| it.to_bytes().starts_with(b"LD_TRACE_LOADED_OBJECTS="))
}

/// How the next image gets the runtime and the arena.
enum Route {
    Paths,
    Handover(Descriptors),
}

impl Route {
    /// Adds the path of the library, or else of the arena.
    fn push_path(&self, session: &Session, is_library: bool, text: &mut Writer) {
        match self {
            Self::Paths if is_library => _ = text.push(session.library_path.bytes()),
            Self::Paths => _ = text.push(session.arena_path.bytes()),
            Self::Handover(Descriptors([library, arena])) => {
                _ = write!(text, "{HANDED_OVER}{}", if is_library { library } else { arena });
            }
        }
        text.push([0]);
    }

    /// The loader would complain aloud of a library that it cannot open.
    fn is_open(&self, session: &Session, buffer: &mut [u8]) -> bool {
        let mut library = Writer::new(buffer);
        self.push_path(session, true, &mut library);
        CStr::from_bytes_with_nul(library.written()).is_ok_and(|library| {
            sys::exists(library.as_ptr() as usize)
                && sys::inode(library) == Some(session.library_inode.load(Relaxed))
        })
    }
}

/// Gives nothing if the program at `path` cannot be followed.
fn route(thread: &Thread, directory: Option<i32>, path: usize) -> Option<Route> {
    const MAX_PATH_LEN: usize = 4200;
    let process = process::get()?;
    let session = process.arena.session;
    if !sys::can_follow_exec() {
        session.report(Trouble::ChildOutOfReach);
        return None;
    }
    if path == 0 || (directory.is_none() && !sys::exists(path)) {
        return None;
    }
    // SAFETY: the program passes `path` to the kernel as a C string.
    let path = unsafe { CStr::from_ptr(path as *const c_char) }.to_bytes();
    thread.exec_environment.fill(thread.pool, 0, MAX_PATH_LEN, |_, buffer| {
        let pid = Identity::of_caller(process.arena).pid;
        let handover = || {
            let is_plain = directory.is_none() || path.is_empty();
            is_plain.then(|| Descriptors::ask_for(process, pid))?.map(Route::Handover)
        };
        let mut routes =
            [Route::Paths].into_iter().chain(core::iter::once_with(handover).flatten());
        let Some(route) = routes.find(|route| pid != 0 && route.is_open(session, buffer)) else {
            session.report(Trouble::ChildOutOfReach);
            return None;
        };
        let mut whole = Writer::new(buffer);
        if let Some(directory) = directory.filter(|_| !path.starts_with(b"/")) {
            write!(whole, "/proc/self/fd/{directory}{}", if path.is_empty() { "" } else { "/" })
                .ok()?;
        }
        whole.push(path.iter().copied());
        (process.arena.ask(BlockKind::ExecRequest, pid, whole.written(), 0)? != 0).then_some(route)
    })?
}

fn extend(thread: &Thread, original: Strings, route: &Route) -> Option<usize> {
    const OUR_TEXT: usize = 512;
    let session = process::get()?.arena.session;
    let len = original.iter().count();
    let preloads =
        original.iter().filter_map(|variable| variable.to_bytes().strip_prefix(PRELOAD_VARIABLE));
    let preload = preloads.last().unwrap_or_default();
    let text_len = preload.len() + session.library_path.bytes().count() + OUR_TEXT;
    thread.exec_environment.fill(thread.pool, len + 3, text_len, |list, text| {
        list.iter_mut()
            .zip(original.iter())
            .for_each(|(place, variable)| *place = variable.as_ptr() as usize);
        let mut text = Writer::new(text);
        list[len] = text.end();
        text.push(PRELOAD_VARIABLE.iter().chain(preload).copied());
        route.push_path(session, true, text.push([b':']));
        list[len + 1] = text.end();
        text.push(SESSION_VARIABLE.iter().copied());
        let _ = write!(text, "{}", sandbox::chain().0);
        route.push_path(session, false, &mut text);
        list[len + 2] = 0;
        list.as_ptr() as usize
    })
}
