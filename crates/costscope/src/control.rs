//! Marks, heap censuses and pauses.

use crate::interface::Text;
use crate::socket::table;

/// Whether the program runs under costscope. Use it to build a costly [`mark`] only when it is
/// wanted.
#[inline(always)]
pub fn is_profiled() -> bool {
    table().is_some()
}

/// Puts a mark on the heap chart and in a trace. Its first 1,000 bytes are kept.
///
/// ```
/// for round in 0..3 {
///     costscope::mark(&format!("round {round}"));
/// }
/// ```
#[inline(always)]
pub fn mark(text: &str) {
    if let Some(table) = table() {
        (table.mark)(Text::new(text));
    }
}

/// Takes a census of this process's heap, under `run --heap` or `--retainers`, and waits for it.
#[inline(always)]
pub fn census() {
    if let Some(table) = table() {
        (table.census)();
    }
}

/// Stops recording in all threads of this process, until [`resume`]. Calls do not nest.
///
/// With `--paused`, a program begins paused.
///
/// ```
/// costscope::pause();
/// let input = vec![3, 1, 2]; // not in the profile
/// costscope::resume();
/// # assert_eq!(input.len(), 3);
/// ```
#[inline(always)]
pub fn pause() {
    if let Some(table) = table() {
        (table.set_paused)(1);
    }
}

/// Goes on recording after [`pause`], or begins to under `--paused`.
#[inline(always)]
pub fn resume() {
    if let Some(table) = table() {
        (table.set_paused)(0);
    }
}
