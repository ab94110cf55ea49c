//! One look at a thread that does not run: its stack, and what it waits for.

use super::reasons;
use crate::arena::ArenaOffset;
use crate::stacks::{Files, Frame, Space, Stack, Task, Unwinder};
use costscope_binary::Role;
use costscope_inspect::stop::Blocked;
use costscope_inspect::{FutexWait, NEVER, ProcessMemory, StackReader, proc};
use costscope_model::{WaitReason, naming};
use costscope_retain::Memory;
use costscope_wire::ShadowView;
use rustc_hash::FxHashMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// Where a thread waits.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Place {
    pub stack: Stack,
    /// How many of the innermost frames lie in the C library or a language's runtime.
    pub system_frames: usize,
    /// Under the runtime: the thread's block, the node in each frame's cell or 0, and the node of the stack's base.
    pub counted: Option<(ArenaOffset, Vec<u32>, u32)>,
}

#[derive(Clone)]
pub struct Observed {
    pub place: Arc<Place>,
    pub reason: WaitReason,
    pub is_idle: bool,
    pub futex: Option<FutexWait>,
    /// Whether the thread waits for the recorder.
    pub is_overhead: bool,
}

/// The shallowest place at which a thread has waited for a condition: the number of its own frames, and where the innermost is.
#[derive(Default)]
pub struct Home(Option<(usize, u64)>);

/// What the observer keeps of a process.
#[derive(Default)]
pub struct Code {
    space: Space,
    runtime: Vec<std::ops::Range<u64>>,
    /// The inode of the program, when its mappings were read, and how long that took.
    read: Option<(u64, Instant, Duration)>,
}

pub struct Subject<'a> {
    pub task: Task,
    pub code: &'a mut Code,
    pub home: &'a mut Home,
    pub shadow: Option<(ArenaOffset, &'a ShadowView)>,
    /// Whether the process has a thread that it knows by this id.
    pub is_thread: &'a dyn Fn(u32) -> bool,
    /// Whether the thread has run since its call was read.
    pub has_run: &'a dyn Fn() -> bool,
}

pub struct Observer {
    files: Files,
    pub unwinder: Unwinder,
    /// By symbol, whether it is the program's own.
    own: FxHashMap<&'static str, bool>,
}

/// Whether the recorder traces a thread, to hold it still or to have it fork a snapshot. Gives nothing if nobody does.
fn is_traced_by_us(task: Task) -> Option<bool> {
    let tracer = proc::process_and_tracer(task.tid).map(|it| it.1).filter(|&it| it != 0)?;
    Some(proc::process_and_tracer(tracer)?.0 == std::process::id())
}

impl Observer {
    pub fn new(debug_directories: Vec<PathBuf>) -> Self {
        Self {
            files: Files::new(debug_directories),
            unwinder: Unwinder::default(),
            own: FxHashMap::default(),
        }
    }

    /// Reads the mappings again if they are old, or `seem_wrong` and that is affordable. Says whether it has.
    fn refresh(&mut self, Task { tid, .. }: Task, code: &mut Code, seem_wrong: bool) -> bool {
        const LIFE: Duration = Duration::from_secs(5);
        let (program, started) = (
            std::fs::metadata(format!("/proc/{tid}/exe")).map_or(0, |it| it.ino()),
            Instant::now(),
        );
        let is_good = |(inode, at, cost): (u64, Instant, Duration)| {
            inode == program && at.elapsed() < if seem_wrong { 20 * cost } else { LIFE }
        };
        if code.read.is_some_and(is_good) {
            return false;
        }
        let mappings = proc::mappings(tid).unwrap_or_default();
        let cost = started.elapsed();
        let is_ours = |it: &&proc::Mapping| {
            it.is_code
                && matches!(&it.backing, proc::Backing::Path(path) if path.to_string_lossy().starts_with("/memfd:costscope"))
        };
        code.runtime = mappings.iter().filter(is_ours).map(|it| it.range.clone()).collect();
        code.space = self.unwinder.space(self.files.already_mapped(tid, mappings.iter()));
        code.read = Some((program, started, cost));
        true
    }

    fn symbol(&mut self, frame: &Frame) -> (Option<Role>, &'static str) {
        let found = self.unwinder.symbols(frame);
        found.map_or((None, ""), |(role, all)| {
            (Some(role), all.min_by_key(|it| (it.starts_with('_'), it.len())).unwrap_or_default())
        })
    }

    /// Whether a wait for a condition is a worker's wait for work. That is near the start of its thread, and no other is nearer.
    fn is_at_home(
        &mut self,
        symbols: &[(Option<Role>, &'static str)],
        frames: &[Frame],
        home: &mut Home,
    ) -> bool {
        /// A deeper wait may be in the middle of a request, unless a function's name says otherwise.
        const PLAIN_DEPTH: usize = 2;
        const MAX_DEPTH: usize = 4;
        const WORDS: [&str; 9] =
            ["queue", "pop", "take", "recv", "receive", "job", "task", "idle", "pool"];
        let mut is_own = |&(role, symbol): &(Option<Role>, &'static str)| {
            role == Some(Role::Program)
                && *self
                    .own
                    .entry(symbol)
                    .or_insert_with(|| !naming::is_library_code(&naming::label(symbol)))
        };
        let own = Vec::from_iter(symbols.iter().zip(frames).filter(|it| is_own(it.0)));
        // A function may wait both with and without a timeout.
        let innermost = own
            .first()
            .map_or(0, |(it, frame)| if it.1.is_empty() { frame.pc } else { it.1.as_ptr() as u64 });
        if home.0.is_none_or(|it| own.len() < it.0) {
            home.0 = Some((own.len(), innermost));
        }
        let waits_for_work = |symbol: &str| {
            let symbol = symbol.to_ascii_lowercase();
            symbol.is_empty() || WORDS.iter().any(|it| symbol.contains(it))
        };
        let is_named_so = own.iter().take(PLAIN_DEPTH).any(|it| waits_for_work(it.0.1));
        own.len() <= if is_named_so { MAX_DEPTH } else { PLAIN_DEPTH }
            && home.0 == Some((own.len(), innermost))
    }

    pub fn observe(
        &mut self,
        Subject { task, code, home, shadow, is_thread, has_run }: Subject,
        mut call: Blocked,
    ) -> Option<Observed> {
        /// Parts of the symbols of thread pools' and executors' waits for work.
        const POOLS: [&str; 7] = [
            "rayon_core",
            "5tokio7runtime",
            "gomp_",
            "__kmp",
            "N3tbb",
            "async_executor",
            "g_async_queue",
        ];
        const NEAR: usize = 8;
        let memory = &ProcessMemory::open(task.tid, &NEVER).ok()?;
        let (words, cells) = (StackReader::new(memory), StackReader::new(memory));
        // The thread may wake at any moment, so its stack is copied first.
        words.word(call.sp);
        // A pause of ours may end as soon, and would then pass for a wait in whatever call it met.
        let state = proc::stat(format!("{}/task/{}", task.pid, task.tid))?.state;
        let is_paused = match state {
            't' => is_traced_by_us(task)?,
            'R' if call.number == -1 => return None,
            _ => reasons::is_for_child(call.number) && is_traced_by_us(task) == Some(true),
        };
        if has_run() {
            return None;
        }
        let unwind = |this: &mut Self, code: &Code| {
            this.unwinder.unwind(&code.space, call.registers(), &|it| words.word(it))
        };
        self.refresh(task, code, !code.space.has(call.pc));
        let mut stack = unwind(self, code);
        if (!stack.is_whole || stack.frames.iter().any(|it| it.is_guess))
            && self.refresh(task, code, true)
        {
            stack = unwind(self, code);
        }
        let symbols = Vec::from_iter(stack.frames.iter().map(|it| self.symbol(it)));
        call.number = reasons::first_number(&call, symbols.first().map_or("", |it| it.1));
        let futex = (call.number == libc::SYS_futex).then(|| {
            FutexWait::new(call.arguments, symbols.iter().map(|it| it.1), is_thread, memory)
        });
        let (reason, is_idle) = match futex.map(|it| it.reason) {
            None => reasons::of_call(task, state, &call, memory),
            Some(reason @ WaitReason::Condition) => {
                let mut near = symbols.iter().take(NEAR).map(|it| it.1);
                let is_in_pool = near.any(|symbol| POOLS.iter().any(|it| symbol.contains(it)));
                (
                    reason,
                    is_in_pool
                        || task.tid != task.pid && self.is_at_home(&symbols, &stack.frames, home),
                )
            }
            Some(reason) => (reason, reason.is_idle()),
        };
        let counted = shadow.map(|(thread, view)| {
            let callers = stack.frames.iter().skip(1);
            let nodes = callers.map(|it| view.node(cells.word(view.cell(it.sp.wrapping_sub(8))?)?));
            let base = memory.word(view.base.load(Relaxed)).and_then(|it| view.node(it));
            (thread, nodes.map(|it| it.unwrap_or(0)).collect(), base.unwrap_or(0))
        });
        let system_frames = symbols.iter().take_while(|it| it.0 != Some(Role::Program)).count();
        let is_overhead = is_paused || code.runtime.iter().any(|it| it.contains(&call.pc));
        Some(Observed {
            place: Arc::new(Place { stack, system_frames, counted }),
            reason,
            is_idle,
            futex,
            is_overhead,
        })
    }
}
