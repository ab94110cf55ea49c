//! Charging work that runs later, or on another thread, to the stack that created it.
//!
//! Without this, a job's costs go to the loop of the pool that happens to run it. These wrappers add
//! no cost centre and count no entry. Under `costscope trace` they do nothing.
//!
//! ```
//! use costscope::defer;
//! use rayon::prelude::*;
//!
//! costscope::scope!("squares");
//! let sum: u64 = (1..4u64).into_par_iter().map(defer::function(|x| x * x)).sum();
//! let (a, b) = rayon::join(defer::closure(|| 1), defer::closure(|| 2));
//! assert_eq!(sum + a + b, 17);
//! ```

#![allow(unsafe_code)]

use crate::Scope;
use crate::interface::{Annotation, FIRST_TIME};
use crate::socket::{Word, table};
use core::iter::FusedIterator;
use core::pin::Pin;
use core::task::{Context, Poll};

/// Makes a future a cost centre. It counts one entry now, and has the costs of every poll.
///
/// ```
/// # tokio::runtime::Runtime::new().unwrap().block_on(async {
/// let task = tokio::spawn(costscope::scc_future!("request", async { 1 + 1 }));
/// assert_eq!(task.await.unwrap(), 2);
/// # });
/// ```
#[macro_export]
macro_rules! scc_future {
    ($name:expr, $future:expr $(,)?) => {
        $crate::__private::Making::new($crate::__site!($name)).future($future)
    };
}

/// A stack of cost centres, to be used later on any thread. The default one changes nothing.
///
/// ```
/// let stack = costscope::Stack::current();
/// let mut words = ["b", "a"];
/// words.sort_by(|a, b| stack.run(|| a.cmp(b)));
/// # assert_eq!(words, ["a", "b"]);
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Stack(Word);

impl Stack {
    /// The caller's stack of cost centres.
    #[inline(always)]
    pub fn current() -> Self {
        Self(Word::new(if let Some(table) = table() { (table.defer)(None) } else { 0 }))
    }

    #[doc(hidden)]
    #[inline(always)]
    pub fn __entering(annotation: &'static Annotation) -> Self {
        Self(Word::new(if let Some(table) = table() { (table.defer)(Some(annotation)) } else { 0 }))
    }

    #[inline(always)]
    pub(crate) fn resume(self, flags: u64) -> u64 {
        if let Some(table) = table() { (table.resume)(self.0.get(), flags) } else { 0 }
    }

    /// Charges what the thread does to this stack, until the result is dropped.
    #[inline(always)]
    pub fn enter(self) -> Scope {
        Scope::new(self.resume(FIRST_TIME))
    }

    /// Charges `work` to this stack.
    #[inline(always)]
    pub fn run<R>(self, work: impl FnOnce() -> R) -> R {
        let _scope = self.enter();
        work()
    }

    /// Charges each poll of a future to this stack.
    #[inline(always)]
    pub fn future<F: Future>(self, future: F) -> Deferred<F> {
        Deferred { stack: self, flags: Word::new(FIRST_TIME), inner: future }
    }
}

pub(crate) mod making {
    use super::{Annotation, Deferred, Scope, Stack};

    /// A flag that keeps a resumption out of a trace, where the call begins with the first poll.
    const UNTRACED: u64 = 4;

    /// A cost centre that has been entered, and whose future is being put together.
    #[doc(hidden)]
    pub struct Making {
        stack: Stack,
        _scope: Scope,
    }

    impl Making {
        #[inline(always)]
        pub fn new(annotation: &'static Annotation) -> Self {
            let stack = Stack::__entering(annotation);
            Self { stack, _scope: Scope::new(stack.resume(UNTRACED)) }
        }

        #[inline(always)]
        pub fn future<F: Future>(self, future: F) -> Deferred<F> {
            self.wrap(future)
        }

        #[inline(always)]
        pub fn wrap<F: Future>(&self, future: F) -> Deferred<F> {
            self.stack.future(future)
        }
    }
}

/// A future or iterator whose work is charged to the stack that created it.
#[must_use = "futures and iterators do nothing unless they are used"]
#[derive(Clone, Debug)]
pub struct Deferred<T> {
    stack: Stack,
    flags: Word,
    inner: T,
}

/// Charges each poll of a future to the caller's stack. That suits one that is about to be spawned.
#[inline(always)]
pub fn future<F: Future>(future: F) -> Deferred<F> {
    Stack::current().future(future)
}

/// Charges the making of each item to the caller's stack, whoever asks for it.
#[inline(always)]
pub fn iter<I: Iterator>(iterator: I) -> Deferred<I> {
    Deferred { stack: Stack::current(), flags: Word::new(0), inner: iterator }
}

/// Charges a job that runs once to the caller's stack.
#[inline(always)]
pub fn closure<R>(job: impl FnOnce() -> R) -> impl FnOnce() -> R {
    let stack = Stack::current();
    move || stack.run(job)
}

/// Charges each call of a function to the caller's stack. For other signatures, use [`Stack::run`].
#[inline(always)]
pub fn function<A, R>(function: impl Fn(A) -> R) -> impl Fn(A) -> R {
    let stack = Stack::current();
    move |argument| {
        let _scope = stack.enter();
        function(argument)
    }
}

/// As [`function`], for a closure that changes its state.
#[inline(always)]
pub fn function_mut<A, R>(mut function: impl FnMut(A) -> R) -> impl FnMut(A) -> R {
    let stack = Stack::current();
    move |argument| {
        let _scope = stack.enter();
        function(argument)
    }
}

impl<F: Future> Future for Deferred<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<F::Output> {
        // SAFETY: `inner` is never moved out of a pinned wrapper, which has no `Drop` and is `Unpin`
        // only if `inner` is.
        let (stack, flags, inner) = unsafe {
            let Self { stack, flags, inner } = self.get_unchecked_mut();
            (*stack, flags, Pin::new_unchecked(inner))
        };
        let mut scope = Scope::new(stack.resume(flags.get()));
        *flags = Word::new(0);
        let state = inner.poll(context);
        #[allow(
            clippy::redundant_pattern_matching,
            reason = "unoptimised, a method is a counted call"
        )]
        if let Poll::Pending = state {
            scope.suspend();
        }
        state
    }
}

impl<I: Iterator> Iterator for Deferred<I> {
    type Item = I::Item;

    #[inline]
    fn next(&mut self) -> Option<I::Item> {
        let _scope = self.stack.enter();
        self.inner.next()
    }

    #[inline]
    fn nth(&mut self, skipped: usize) -> Option<I::Item> {
        let _scope = self.stack.enter();
        self.inner.nth(skipped)
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        self.inner.size_hint()
    }
}

impl<I: DoubleEndedIterator> DoubleEndedIterator for Deferred<I> {
    #[inline]
    fn next_back(&mut self) -> Option<I::Item> {
        let _scope = self.stack.enter();
        self.inner.next_back()
    }
}

impl<I: ExactSizeIterator> ExactSizeIterator for Deferred<I> {}
impl<I: FusedIterator> FusedIterator for Deferred<I> {}
