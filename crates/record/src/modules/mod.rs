//! Step 2: answering the runtime as the program loads code, and remembering what that code is.

mod cache;
mod context;
mod namespaces;
mod planner;
mod scopes;
mod selection;
mod server;
mod table;
mod task_sites;
mod traced;

pub use context::Context;
pub use planner::{analyse, prepare};
pub use scopes::{Scope, ScopeTable};
pub use selection::Selector;
pub use server::serve;
pub use table::{Module, ModuleTable, ModuleView};
pub use traced::Traced;
