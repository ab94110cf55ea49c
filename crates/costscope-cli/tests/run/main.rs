//! The `costscope` command from end to end, on the small programs in `tests/programs`.
//!
//! Needs only Rust and a C and C++ compiler. `CC=clang CXX=clang++` tries another compiler.

#![cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]

mod control_flow;
mod fibers;
mod machine_state;
mod processes;
mod signals;
mod support;
mod threads;
