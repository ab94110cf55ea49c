//! Cost centres for a stretch of code.

use crate::interface::Annotation;
use crate::socket::{Word, table};
use core::marker::PhantomData;

/// Makes an expression a cost centre, and gives its value. The name must be a constant.
///
/// ```
/// # fn main() -> Result<(), std::num::ParseIntError> {
/// let number: u32 = costscope::scc!("parse", "42".parse()?);
/// # assert_eq!(number, 42);
/// # Ok(()) }
/// ```
///
/// With a name alone it gives a [`Scope`], which ends the cost centre when it is dropped.
///
/// ```
/// let setup = costscope::scc!("set up");
/// let table = vec![0; 1000];
/// drop(setup);
/// # assert_eq!(table.len(), 1000);
/// ```
///
/// An `.await` in the expression is refused. Use [`scc_future!`](crate::scc_future) for that, and for
/// a macro that hides one.
#[macro_export]
macro_rules! scc {
    ($name:expr $(,)?) => {
        $crate::Scope::__enter($crate::__site!($name))
    };
    ($name:expr, $expression:expr $(,)?) => {
        $crate::scc!($name).__end_with($crate::__private::without_await!($expression))
    };
}

/// Makes the rest of the block a cost centre. The name must be a constant.
///
/// ```
/// for frame in 0..3 {
///     costscope::scope!("frame");
///     println!("{frame}");
/// }
/// ```
#[macro_export]
macro_rules! scope {
    ($name:expr $(,)?) => {
        let _scope = $crate::scc!($name);
    };
}

/// An open cost centre. Dropping it ends it, with any that were opened later.
///
/// It also ends when the function that opened it returns, even if it is forgotten. So do not return one,
/// or hold one across an `.await`; a future that does is not `Send`.
#[must_use = "the cost centre ends when this is dropped; `costscope::scope!` keeps it for the block"]
#[derive(Debug)]
pub struct Scope {
    token: Word,
    stays_on_thread: PhantomData<*const ()>,
}

impl Scope {
    #[inline(always)]
    pub(crate) fn new(token: u64) -> Self {
        Self { token: Word::new(token), stays_on_thread: PhantomData }
    }

    #[doc(hidden)]
    #[inline(always)]
    pub fn __enter(annotation: &'static Annotation) -> Self {
        Self::new(if let Some(table) = table() { (table.enter)(annotation) } else { 0 })
    }

    /// Ends the scope and gives `value`. As an argument, an expression keeps its temporaries for as
    /// long as it would without the macro.
    #[doc(hidden)]
    #[inline(always)]
    pub fn __end_with<T>(self, value: T) -> T {
        value
    }

    /// Ends the scope for now, to be resumed later. Only a trace shows the difference from dropping
    /// it.
    #[inline(always)]
    pub(crate) fn suspend(&mut self) {
        if let (token @ 1.., Some(table)) = (self.token.get(), table()) {
            (table.suspend)(token);
            self.token = Word::new(0);
        }
    }
}

impl Drop for Scope {
    #[inline(always)]
    fn drop(&mut self) {
        if self.token.get() != 0
            && let Some(table) = table()
        {
            (table.leave)(self.token.get());
        }
    }
}
