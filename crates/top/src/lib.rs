//! `costscope top`: what a profile shows in a terminal, and what the keys do. No I/O.
//!
//! A [`Scene`] has the figures of one moment, `rows` lists them for a view, [`State`] has what the
//! user has chosen, and [`draw`] lays that out.

mod holders;
mod rows;
mod scene;
mod screen;
mod state;
#[cfg(test)]
mod tests;

pub use scene::Scene;
pub use screen::draw;
pub use state::{Request, State};
