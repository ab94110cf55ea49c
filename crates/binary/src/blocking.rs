//! The functions of the C library in which a thread may wait.

use crate::hooks::{Interest, matching};
use crate::{Functions, Hooks};
use costscope_wire::Blocking::{self, *};

impl Hooks {
    pub fn watch_blocking(&mut self, functions: &Functions) {
        self.watch_waits(functions, |_| true);
    }

    pub fn watch_input_and_output(&mut self, functions: &Functions) {
        self.watch_waits(functions, |it| {
            !matches!(it, Lock | Condition | Sleep | Child | Join | Futex)
        });
    }

    fn watch_waits(&mut self, functions: &Functions, is_wanted: fn(&Blocking) -> bool) {
        let classify =
            |symbol: &str| Some(Interest::Wait(blocking(symbol).filter(is_wanted)?, None));
        for (index, interest) in matching(functions, &classify) {
            let interest = match (interest, self.by_function.get(&index)) {
                (Interest::Wait(kind, _), Some(&Interest::Notify(hook))) => {
                    Interest::Wait(kind, Some(hook))
                }
                (_, known) => *known.unwrap_or(&interest),
            };
            self.by_function.insert(index, interest);
        }
    }
}

fn blocking(symbol: &str) -> Option<Blocking> {
    if let Some(name) = symbol.strip_prefix("pthread_") {
        return match &*name.replace("_timed", "_").replace("_clock", "_") {
            "mutex_lock" | "rwlock_rdlock" | "rwlock_wrlock" => Some(Lock),
            "cond_wait" | "barrier_wait" => Some(Condition),
            "join" | "join_np" => Some(Join),
            _ => None,
        };
    }
    Some(match symbol {
        "flock" | "lockf" => Lock,
        "sem_wait" | "sem_timedwait" | "sem_clockwait" | "semop" | "semtimedop" => Condition,
        "nanosleep" | "clock_nanosleep" => Sleep,
        "open" | "openat" | "pread" | "pwrite" | "preadv" | "pwritev" | "fsync" | "fdatasync"
        | "sync" | "msync" | "copy_file_range" => File,
        "msgrcv" | "msgsnd" | "mq_timedreceive" | "mq_timedsend" => Pipe,
        "accept" | "accept4" | "connect" | "recv" | "recvfrom" | "recvmsg" | "recvmmsg"
        | "send" | "sendto" | "sendmsg" | "sendmmsg" => Socket,
        "epoll_wait" | "epoll_pwait" | "epoll_pwait2" => Events,
        "wait" | "waitpid" | "wait4" | "waitid" => Child,
        "pause" | "sigsuspend" | "sigtimedwait" => Signal,
        "syscall" => Futex,
        "read" | "readv" | "write" | "writev" | "sendfile" | "splice" => Descriptor,
        "poll" | "ppoll" => Poll,
        "select" | "pselect" => Select,
        _ => return None,
    })
}
