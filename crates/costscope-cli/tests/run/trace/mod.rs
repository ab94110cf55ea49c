//! Function tracing. `Traced::outline` explains how the expected calls are written.

mod calls;
mod control_flow;
mod endings;
mod flight;
mod libraries;
mod messages;
mod patched;
mod preload;
mod processes;
mod reading;
mod signals;
mod threads;

use crate::support::Sandbox;

/// The calls inside the scenario `nesting` of `calls.c`.
const NESTING: &str =
    "outer(inner(leaf*2) after inner(leaf*2)) leaf outer(inner(leaf*2) after inner(leaf*2))";

/// A sandbox, and the command that runs the program built in it.
#[track_caller]
fn built(source: &str, flags: &[&str]) -> (Sandbox, String) {
    let sandbox = Sandbox::new();
    let program = sandbox.build_traced(source, flags);
    (sandbox, program)
}
