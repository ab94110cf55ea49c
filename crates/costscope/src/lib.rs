//! Cost centres by hand, for the costscope profiler.
//!
//! The profiler counts every function that was not inlined, with no help. This crate adds what it
//! cannot know: phases, inlined functions, async tasks, and allocators that it does not see. They
//! join the functions in one tree.
//!
//! ```
//! #[costscope::cost_centre]
//! #[inline]
//! fn square(x: u64) -> u64 {
//!     x * x
//! }
//!
//! let numbers = costscope::scc!("load", Vec::from_iter(1..=3));
//! costscope::mark("loaded");
//!
//! costscope::scope!("sum"); // to the end of the block
//! assert_eq!(numbers.into_iter().map(square).sum::<u64>(), 14);
//! ```
//!
//! Build as usual, and record with `costscope run -- PROGRAM` or `costscope trace -- PROGRAM`.
//! Without the profiler, an annotation is a branch that is never taken.
//!
//! | To | Use |
//! |---|---|
//! | Name an expression, a block or a future | [`scc!`], [`scope!`], [`scc_future!`] |
//! | Count functions, even inlined or `async` ones | [`cost_centre`] |
//! | Charge a job or an iterator to the code that made it | [`defer`], [`Stack`] |
//! | Predict how the program would scale | [`task`] |
//! | Pick moments of interest | [`mark`], [`census`], [`pause`], [`resume`] |
//! | Show another allocator, or a pool | [`Allocator`], [`pool`] |
//!
//! # Features
//!
//! | Feature | Effect |
//! |---|---|
//! | `off` | Removes every annotation, in all crates of the program. So does any target but x86-64 Linux with glibc. |
//! | `rayon` | Adds `rayon::join`, `scope` and an adaptor for parallel iterators, which tell of their tasks. |
//! | `tracing` | Adds `Layer`, which makes cost centres of the spans of the `tracing` crate. |

#![no_std]
#![warn(missing_docs)]

mod allocator;
mod control;
pub mod defer;
mod interface;
#[cfg(feature = "tracing")]
mod layer;
pub mod pool;
#[cfg(feature = "rayon")]
pub mod rayon;
mod scope;
#[cfg(all(
    not(feature = "off"),
    target_os = "linux",
    target_arch = "x86_64",
    target_env = "gnu",
    target_pointer_width = "64"
))]
mod socket;
#[cfg(not(all(
    not(feature = "off"),
    target_os = "linux",
    target_arch = "x86_64",
    target_env = "gnu",
    target_pointer_width = "64"
)))]
#[path = "no_socket.rs"]
mod socket;

pub mod task;

pub use allocator::Allocator;
pub use control::{census, is_profiled, mark, pause, resume};
pub use defer::Stack;
#[cfg(feature = "tracing")]
pub use layer::Layer;
pub use scope::Scope;

/// Makes a function a cost centre, labelled with its path.
///
/// It has its own entries and costs even where it is inlined. All instances of a generic function
/// share them. A `const fn` cannot be one.
///
/// An `async fn` counts one entry when it is called. Whichever thread polls its future, the costs go
/// to the stack that made it. So do those of a function that ends with an `async` block, as under
/// `async_trait`.
///
/// ```
/// #[costscope::cost_centre]
/// async fn handle(request: &str) -> Result<u32, std::num::ParseIntError> {
///     tokio::task::yield_now().await;
///     Ok(request.parse::<u32>()? + 1)
/// }
/// # let runtime = tokio::runtime::Runtime::new().unwrap();
/// # assert_eq!(runtime.block_on(handle("41")), Ok(42));
/// ```
///
/// On an `impl` block, a trait or an inline module, it covers every function inside that is neither
/// `#[inline]` nor `const`. With `(exported)` it covers only those that are `pub`, and methods of traits.
///
/// ```
/// struct Parser;
///
/// #[costscope::cost_centre(exported)]
/// impl Parser {
///     pub fn parse(&self, text: &str) -> usize { self.words(text) } // covered
///     fn words(&self, text: &str) -> usize { text.split(' ').count() }
/// }
/// assert_eq!(Parser.parse("a b"), 2);
/// ```
pub use costscope_macros::cost_centre;

/// What the macros expand to. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use crate::defer::making::Making;
    pub use crate::interface::{Annotation, NO_SITE, Text};
    pub use costscope_macros::without_await;
}
