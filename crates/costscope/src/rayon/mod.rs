//! Stand-ins for rayon's `join` and `scope`, and an adaptor for its iterators, which tell
//! `costscope tasks` of each task. Under `costscope run` they charge jobs to their creators.
//!
//! ```
//! use costscope::rayon::Sparks;
//! use rayon::prelude::*;
//!
//! let (a, b) = costscope::rayon::join(|| 1, || 2);
//! let sum: u64 = (1..4u64).into_par_iter().map(|x| x * x).sparks().sum();
//! costscope::rayon::scope(|scope| scope.spawn(|_| println!("{}", a + b + sum)));
//! # assert_eq!(a + b + sum, 17);
//! ```

mod iter;

pub use iter::{Sparking, Sparks};

use crate::Stack;
use crate::interface::Operation;
use crate::task::{Spark, Task, waiting};

/// As `rayon::join`. The second closure is the spark.
#[inline]
#[track_caller]
pub fn join<A: Send, B: Send>(
    first: impl FnOnce() -> A + Send,
    second: impl FnOnce() -> B + Send,
) -> (A, B) {
    let (spark, stack) = (Spark::named("rayon::join"), Stack::current());
    let (task, own) = (spark.spawn(), spark.tell(Operation::Lend, 0));
    let results = waiting(|| {
        rayon::join(move || stack.run(|| own.run(first)), move || stack.run(|| task.run(second)))
    });
    spark.tell(Operation::Join, task.key());
    results
}

/// As `rayon::Scope`.
#[derive(Debug)]
pub struct Scope<'inner, 'scope> {
    inner: &'inner rayon::Scope<'scope>,
    group: Task,
}

/// As `rayon::scope`.
#[inline]
#[track_caller]
pub fn scope<'scope, R: Send>(body: impl FnOnce(&Scope<'_, 'scope>) -> R + Send) -> R {
    let (spark, stack) = (Spark::named("rayon::scope"), Stack::current());
    let [group, own] = [Operation::NewGroup, Operation::Lend].map(|it| spark.tell(it, 0));
    let result = waiting(|| {
        rayon::scope(move |inner| stack.run(|| own.run(|| body(&Scope { inner, group }))))
    });
    spark.tell(Operation::Join, group.key());
    result
}

impl<'scope> Scope<'_, 'scope> {
    /// As `rayon::Scope::spawn`.
    #[inline]
    #[track_caller]
    pub fn spawn(&self, job: impl FnOnce(&Scope<'_, 'scope>) + Send + 'scope) {
        self.spawn_as(Spark::named("rayon::spawn"), job);
    }

    /// As [`Self::spawn`], with a name, a priority or a size from `spark`.
    #[inline]
    pub fn spawn_as(&self, spark: Spark, job: impl FnOnce(&Scope<'_, 'scope>) + Send + 'scope) {
        let (group, stack) = (self.group, Stack::current());
        let task = spark.tell(Operation::Spark, group.key());
        waiting(|| {
            self.inner.spawn(move |inner| stack.run(|| task.run(|| job(&Scope { inner, group }))))
        });
    }
}
