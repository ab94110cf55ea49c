//! Markers for `costscope tasks`, from which `costscope sim` predicts how the program would scale.
//!
//! A *spark* is work that could run on another core until it is joined. Here it runs at once, so serial
//! code can try a parallel version of itself before anyone writes that.
//!
//! ```
//! use costscope::task;
//!
//! fn sum(numbers: &[u64]) -> u64 {
//!     if numbers.len() < 1000 {
//!         return numbers.iter().sum();
//!     }
//!     let (left, right) = numbers.split_at(numbers.len() / 2);
//!     let left = task::spark(|| sum(left));
//!     sum(right) + left.join()
//! }
//! assert_eq!(sum(&[1; 5000]), 5000);
//! ```

use crate::interface::{Marker, Operation, Text};
use crate::socket::{Word, table};
use core::ops::{Deref, DerefMut};
use core::panic::Location;

/// What is known of a spark before it runs: its name, priority and size of data.
///
/// ```
/// use costscope::task::Spark;
///
/// let rows = vec![1u8; 4096];
/// let count = Spark::named("count").priority(2).data_bytes(4096).run(|| rows.len());
/// assert_eq!(count.join(), 4096);
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Spark {
    label: &'static str,
    place: &'static Location<'static>,
    priority: u32,
    data_bytes: u64,
}

impl Spark {
    /// Describes a spark. Reports show its name, and the caller's line.
    #[inline]
    #[track_caller]
    pub fn named(label: &'static str) -> Self {
        Self { label, place: Location::caller(), priority: 0, data_bytes: 0 }
    }

    /// Sets the spark's priority. On a machine with priorities, higher goes first.
    #[inline]
    pub fn priority(self, priority: u32) -> Self {
        Self { priority, ..self }
    }

    /// Sets how many bytes the spark must fetch if it runs on another processor.
    #[inline]
    pub fn data_bytes(self, data_bytes: u64) -> Self {
        Self { data_bytes, ..self }
    }

    /// Runs `work` now, as a task of its own.
    #[inline]
    pub fn run<T>(self, work: impl FnOnce() -> T) -> Sparked<T> {
        let task = self.spawn();
        Sparked { value: task.run(work), task }
    }

    /// Makes the spark's task without running it, for a pool of the program's own that runs it
    /// later.
    #[inline]
    pub fn spawn(self) -> Task {
        self.tell(Operation::Spark, 0)
    }

    #[inline]
    pub(crate) fn tell(self, operation: Operation, key: u64) -> Task {
        let told = table().map_or(0, |table| {
            let Self { label, place, priority, data_bytes } = self;
            let (label, file) = (Text::new(label), Text::new(place.file()));
            (table.task)(
                operation,
                key,
                Some(&Marker { label, file, line: place.line(), priority, data_bytes }),
            )
        });
        Task(Word::new(told))
    }
}

/// Runs `work` now, as a task of its own.
#[inline]
#[track_caller]
pub fn spark<T>(work: impl FnOnce() -> T) -> Sparked<T> {
    Spark::named("spark").run(work)
}

/// The result of a spark.
#[derive(Debug)]
#[must_use = "`join` marks where the result is needed; without it, that is at the end of the program"]
pub struct Sparked<T> {
    value: T,
    task: Task,
}

impl<T> Sparked<T> {
    /// Marks that the caller cannot go on until the spark has ended.
    #[inline]
    #[track_caller]
    pub fn join(self) -> T {
        self.task.join();
        self.value
    }
}

/// A spark that is run apart from where it is made, on any thread.
///
/// ```
/// let task = costscope::task::Spark::named("job").spawn();
/// let worker = std::thread::spawn(move || task.run(|| 1 + 1));
/// assert_eq!(costscope::task::waiting(|| worker.join()).unwrap(), 2);
/// task.join();
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Task(Word);

impl Task {
    #[inline]
    pub(crate) fn key(self) -> u64 {
        self.0.get()
    }

    #[inline]
    pub(crate) fn tell(self, operation: Operation) {
        if let Some(table) = table() {
            (table.task)(operation, self.key(), None);
        }
    }

    /// Puts the thread in this task until the result is dropped, which reports the operation `end`.
    #[inline]
    pub(crate) fn enter(self, end: Operation) -> Entered {
        self.tell(Operation::Enter);
        Entered(self, end)
    }

    /// Runs `work` as the whole of the task. Call this once.
    #[inline]
    pub fn run<T>(self, work: impl FnOnce() -> T) -> T {
        let _entered = self.enter(Operation::Finish);
        work()
    }

    /// Marks that the caller cannot go on until the task has ended. Call this once.
    #[inline]
    #[track_caller]
    pub fn join(self) {
        Spark::named("join").tell(Operation::Join, self.key());
    }
}

pub(crate) struct Entered(Task, Operation);

impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        self.0.tell(self.1);
    }
}

/// Runs `wait`, and leaves its locks and waits out of the graph. It is for a pool's own waiting,
/// where markers say what is waited for.
#[inline]
pub fn waiting<T>(wait: impl FnOnce() -> T) -> T {
    let _entered = Task::default().enter(Operation::Leave);
    wait()
}

/// Shows a lock that the profiler cannot see, as Rust's are, for as long as its guard lives.
///
/// ```
/// let total = std::sync::Mutex::new(0);
/// *costscope::task::holding(&total, total.lock().unwrap()) += 1;
/// # assert_eq!(*total.lock().unwrap(), 1);
/// ```
#[inline]
#[track_caller]
pub fn holding<L: ?Sized, G>(lock: &L, guard: G) -> Holding<G> {
    let address = core::ptr::from_ref(lock).cast::<()>() as u64;
    Spark::named("lock").tell(Operation::Locked, address);
    Holding { _held: Entered(Task(Word::new(address)), Operation::Unlocking), guard }
}

/// A lock's guard, from [`holding`].
#[must_use]
pub struct Holding<G> {
    _held: Entered,
    guard: G,
}

impl<G: Deref> Deref for Holding<G> {
    type Target = G::Target;

    fn deref(&self) -> &G::Target {
        &self.guard
    }
}

impl<G: DerefMut> DerefMut for Holding<G> {
    fn deref_mut(&mut self) -> &mut G::Target {
        &mut self.guard
    }
}
