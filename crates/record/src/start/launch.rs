//! Starting the program in the state that it would have had without us.

#![allow(unsafe_code)]

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::ffi::{CStr, CString, OsStr, OsString, c_char, c_int};
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;

/// The dispositions that the recorder changes. Rust's runtime ignores `SIGPIPE` before `main`.
const SIGNALS: [(c_int, libc::sighandler_t); 3] = [
    (libc::SIGPIPE, libc::SIG_IGN),
    (libc::SIGXFSZ, libc::SIG_IGN),
    (libc::SIGCHLD, libc::SIG_DFL),
];
const LIMITS: [Resource; 3] = [Resource::Nofile, Resource::Fsize, Resource::As];

/// The process as it was before Rust's runtime changed it.
struct AtStart {
    dispositions: [libc::sighandler_t; SIGNALS.len()],
    mask: libc::sigset_t,
    /// Rust's runtime opens `/dev/null` in place of a closed standard descriptor.
    closed: [bool; 3],
}

static AT_START: OnceLock<AtStart> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn look() {
        AT_START.get_or_init(AtStart::now);
    }
    look
};

impl AtStart {
    fn now() -> Self {
        // SAFETY: these calls only read the process's state, into plain C structures.
        unsafe {
            let dispositions = SIGNALS.map(|(signal, _)| {
                let mut action: libc::sigaction = std::mem::zeroed();
                libc::sigaction(signal, std::ptr::null(), &mut action);
                action.sa_sigaction
            });
            let mut mask = std::mem::zeroed();
            libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), &mut mask);
            Self {
                dispositions,
                mask,
                closed: [0, 1, 2].map(|fd| libc::fcntl(fd, libc::F_GETFD) < 0),
            }
        }
    }
}

/// What the recorder inherited and the program is to inherit.
pub struct Inherited {
    at_start: &'static AtStart,
    limits: [Rlimit; LIMITS.len()],
    /// The open descriptors beyond the standard three.
    descriptors: Vec<c_int>,
}

impl Inherited {
    /// Notes the state, then changes it to suit the recorder. Call this before opening any file.
    pub fn take_over() -> Self {
        let at_start = AT_START.get_or_init(AtStart::now);
        let descriptors = open_descriptors().into_iter().filter(|&fd| fd > 2).collect();
        for (signal, disposition) in SIGNALS {
            // SAFETY: no handler is installed.
            unsafe { libc::signal(signal, disposition) };
        }
        // By default a thread's heap grows a page at a time, with a system call for each. It also
        // takes 128 MiB of address space, which a limit may not have room for.
        let (setting, value) = match getrlimit(Resource::As).maximum {
            None => (libc::M_TOP_PAD, 16 << 20),
            Some(_) => (libc::M_ARENA_MAX, 1),
        };
        // SAFETY: only tunes the allocator.
        unsafe { libc::mallopt(setting, value) };
        let limits = LIMITS.map(|resource| {
            let limit = getrlimit(resource);
            let _ = setrlimit(resource, Rlimit { current: limit.maximum, ..limit });
            limit
        });
        Self { at_start, limits, descriptors }
    }

    /// Puts the inherited state back. Runs in the child, just before `exec`.
    fn restore(&self) {
        for (resource, limit) in LIMITS.into_iter().zip(self.limits) {
            let _ = setrlimit(resource, limit);
        }
        // SAFETY: an inherited disposition is never a handler, and nothing uses the descriptors again.
        unsafe {
            for ((signal, _), disposition) in SIGNALS.into_iter().zip(self.at_start.dispositions) {
                libc::signal(signal, disposition);
            }
            for (fd, _) in (0..).zip(self.at_start.closed).filter(|&(_, closed)| closed) {
                libc::close(fd);
            }
            libc::pthread_sigmask(libc::SIG_SETMASK, &self.at_start.mask, std::ptr::null_mut());
        }
    }

    /// Closes the recorder's copies, so that a pipe ends when the program closes its end.
    pub fn let_go(self) {
        if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
            let _ = (rustix::stdio::dup2_stdin(&null), rustix::stdio::dup2_stdout(&null));
        }
        for fd in self.descriptors {
            // SAFETY: the descriptor was inherited, so nothing in this process owns it.
            unsafe { libc::close(fd) };
        }
    }
}

/// Closes standard error, since a recorder that outlives the program must not keep its pipes open.
pub fn let_go_of_stderr() {
    let _ = File::options().write(true).open("/dev/null").map(rustix::stdio::dup2_stderr);
}

pub fn open_descriptors() -> Vec<c_int> {
    let listed = costscope_inspect::proc::numbers_in("/proc/self/fd").into_iter();
    let mut descriptors: Vec<c_int> = listed.map(|fd| fd as c_int).collect();
    // SAFETY: `F_GETFD` changes nothing. It weeds out the descriptor that the listing used.
    descriptors.retain(|&fd| unsafe { libc::fcntl(fd, libc::F_GETFD) } >= 0);
    descriptors
}

/// Runs `work` in a child process, and returns its id. This process must have only one thread.
pub fn fork(work: impl FnOnce()) -> io::Result<i32> {
    // SAFETY: with one thread, the child may do all that the parent could. It never returns.
    unsafe {
        match libc::fork() {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                work();
                libc::_exit(1)
            }
            pid => Ok(pid),
        }
    }
}

/// A process that waits to become the program, so that its id can name the output first.
/// If the handle is dropped, the process just exits.
pub struct Child {
    pub pid: i32,
    go: PipeWriter,
    failure: PipeReader,
}

impl Child {
    pub fn prepare(
        program: &Path,
        command: &[OsString],
        ours: impl IntoIterator<Item = Vec<u8>>,
        inherited: &Inherited,
    ) -> io::Result<Self> {
        let program = CString::new(program.as_os_str().as_bytes())?;
        let arguments: Vec<_> =
            command.iter().map(|word| CString::new(word.as_bytes())).collect::<Result<_, _>>()?;
        let ours: Vec<_> = ours.into_iter().map(CString::new).collect::<Result<_, _>>()?;
        let ((mut wait, go), (failure, mut report)) = (io::pipe()?, io::pipe()?);
        let mut go = Some(go);
        let pid = fork(|| {
            go.take();
            if wait.read_exact(&mut [0]).is_ok() {
                inherited.restore();
                let error = execute(&program, &arguments, &ours);
                let _ = report.write_all(&error.raw_os_error().unwrap_or(0).to_ne_bytes());
            }
        })?;
        Ok(Self { pid, go: go.ok_or(io::ErrorKind::BrokenPipe)?, failure })
    }

    pub fn start(mut self) -> io::Result<i32> {
        self.go.write_all(&[1])?;
        let mut code = [0; 4];
        match self.failure.read_exact(&mut code) {
            Ok(()) => Err(io::Error::from_raw_os_error(i32::from_ne_bytes(code))),
            Err(_) => Ok(self.pid),
        }
    }
}

/// `Command` would sort the environment and drop repeated names, and the runtime relies on both.
fn execute(program: &CStr, arguments: &[CString], ours: &[CString]) -> io::Error {
    unsafe extern "C" {
        static environ: *const *const c_char;
    }
    let ended = |strings: &[CString]| {
        strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect::<Vec<_>>()
    };
    // A shell sets `_` to the path of the command that it runs.
    let underscore = [b"_=", program.to_bytes_with_nul()].concat();
    let names_us = |variable: &CStr| {
        let path =
            variable.to_bytes().strip_prefix(b"_=").map(|path| Path::new(OsStr::from_bytes(path)));
        path.is_some_and(|path| path.canonicalize().ok() == std::env::current_exe().ok())
    };
    // SAFETY: `environ` ends with a null, as do the lists that are passed.
    unsafe {
        let inherited =
            (0..).map(|index| *environ.add(index)).take_while(|variable| !variable.is_null());
        let inherited = inherited.map(|variable| {
            if names_us(CStr::from_ptr(variable)) { underscore.as_ptr().cast() } else { variable }
        });
        let variables: Vec<_> = inherited.chain(ended(ours)).collect();
        libc::execvpe(program.as_ptr(), ended(arguments).as_ptr(), variables.as_ptr());
    }
    io::Error::last_os_error()
}
