//! Each piece that rayon splits off an iterator is a spark, and is joined where its result is.

use crate::interface::Operation;
use crate::task::{Entered, Spark, Task, waiting};
use crate::{Scope, Stack};
use rayon::iter::ParallelIterator;
use rayon::iter::plumbing::{Consumer, Folder, Reducer, UnindexedConsumer};

/// Adds `sparks` to every parallel iterator.
pub trait Sparks: ParallelIterator {
    /// Makes a task of each piece of the whole chain. Put it after adaptors that need an index, such as `zip`.
    #[track_caller]
    fn sparks(self) -> Sparking<Self> {
        self.sparks_as(Spark::named("par_iter"))
    }

    /// As [`Self::sparks`], with a name, a priority or a size from `spark`.
    fn sparks_as(self, spark: Spark) -> Sparking<Self> {
        Sparking { inner: self, spark }
    }
}

impl<I: ParallelIterator> Sparks for I {}

/// A parallel iterator from [`Sparks::sparks`].
#[derive(Clone, Debug)]
#[must_use = "iterators do nothing unless they are used"]
pub struct Sparking<I> {
    inner: I,
    spark: Spark,
}

impl<I: ParallelIterator> ParallelIterator for Sparking<I> {
    type Item = I::Item;

    fn drive_unindexed<C: UnindexedConsumer<I::Item>>(self, inner: C) -> C::Result {
        let (spark, stack) = (self.spark, Stack::current());
        let own = spark.tell(Operation::Lend, 0);
        let context = SparkContext { spark, stack, task: own };
        let (result, last) = waiting(|| self.inner.drive_unindexed(Piece { inner, context }));
        context.absorb(last);
        own.tell(Operation::Finish);
        result
    }

    fn opt_len(&self) -> Option<usize> {
        self.inner.opt_len()
    }
}

#[derive(Clone, Copy)]
struct SparkContext {
    spark: Spark,
    stack: Stack,
    task: Task,
}

impl SparkContext {
    fn enter(self) -> (Entered, Scope) {
        (self.task.enter(Operation::Leave), self.stack.enter())
    }

    fn split(self) -> Self {
        let _entered = self.task.enter(Operation::Leave);
        Self { task: self.spark.spawn(), ..self }
    }

    /// Finishes task `other` and joins it, unless it is this context's task. Call this inside that
    /// context.
    fn absorb(self, other: Task) {
        if other.key() != self.task.key() {
            other.tell(Operation::Finish);
            self.spark.tell(Operation::Join, other.key());
        }
    }
}

/// One of rayon's consumers or reducers, with the task that it belongs to.
struct Piece<T> {
    inner: T,
    context: SparkContext,
}

struct Leaf<F> {
    inner: F,
    task: Task,
    _entered: (Entered, Scope),
}

impl<T, C: Consumer<T>> Consumer<T> for Piece<C> {
    type Folder = Leaf<C::Folder>;
    type Reducer = Piece<C::Reducer>;
    type Result = (C::Result, Task);

    fn split_at(self, index: usize) -> (Self, Self, Self::Reducer) {
        let ((left, right, reducer), context) = (self.inner.split_at(index), self.context);
        (
            Piece { inner: left, context },
            Piece { inner: right, context: context.split() },
            Piece { inner: reducer, context },
        )
    }

    fn into_folder(self) -> Self::Folder {
        Leaf {
            _entered: self.context.enter(),
            task: self.context.task,
            inner: self.inner.into_folder(),
        }
    }

    fn full(&self) -> bool {
        self.inner.full()
    }
}

impl<T, C: UnindexedConsumer<T>> UnindexedConsumer<T> for Piece<C> {
    fn split_off_left(&self) -> Self {
        Piece { inner: self.inner.split_off_left(), context: self.context.split() }
    }

    fn to_reducer(&self) -> Self::Reducer {
        Piece { inner: self.inner.to_reducer(), context: self.context }
    }
}

impl<T, F: Folder<T>> Folder<T> for Leaf<F> {
    type Result = (F::Result, Task);

    fn consume(self, item: T) -> Self {
        Self { inner: self.inner.consume(item), ..self }
    }

    fn consume_iter<I: IntoIterator<Item = T>>(self, items: I) -> Self {
        Self { inner: self.inner.consume_iter(items), ..self }
    }

    fn complete(self) -> Self::Result {
        (self.inner.complete(), self.task)
    }

    fn full(&self) -> bool {
        self.inner.full()
    }
}

impl<T, R: Reducer<T>> Reducer<(T, Task)> for Piece<R> {
    fn reduce(self, (left, first): (T, Task), (right, second): (T, Task)) -> (T, Task) {
        let [older, newer] =
            if first.key() <= second.key() { [first, second] } else { [second, first] };
        let context = SparkContext { task: older, ..self.context };
        let _entered = context.enter();
        context.absorb(newer);
        (self.inner.reduce(left, right), older)
    }
}
