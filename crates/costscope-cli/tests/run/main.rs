//! The `costscope` command from end to end, on the small programs in `tests/programs`.
//!
//! Needs only Rust and a C and C++ compiler. `TEST_CC=clang TEST_CXX=clang++` tries another compiler,
//! and `TEST_COSTSCOPE=PATH` another binary. `INSTA_UPDATE=always` accepts changes to `tests/expected`.

#![cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]

mod allocation;
mod annotations;
mod attaching;
mod awaits;
mod bad_input;
mod bystanders;
mod cache;
mod census;
mod certainty;
mod command_line;
mod comparing;
mod control_flow;
mod endings;
mod fibers;
mod gate;
mod ghc;
mod handlers;
mod heap_reports;
mod holders;
mod inheritance;
mod inlined;
mod inspection;
mod json;
mod leftovers;
mod libraries;
mod lifetimes;
mod machine_state;
mod names;
mod outputs;
mod own_code;
mod peaks;
mod processes;
mod rare_shapes;
mod reports;
mod resident;
mod sampling;
mod sandboxes;
mod scribbles;
mod selection;
mod signals;
mod sites;
mod snapshots;
mod spare;
mod stress;
mod support;
mod systems;
mod tasks;
mod threads;
mod trace;
mod waits;
