//! Tests that need more than Rust and a C and C++ compiler. Run them with `--ignored`.
//!
//! A tool that is missing fails its test.

#![cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]

mod allocators;
mod debug_files;
mod exports;
mod ghc_corpus;
mod ghc_runs;
mod header;
mod heap_tools;
mod inlined;
mod inspection;
mod live_heap;
mod openmp;
mod real_programs;
mod refusals;
mod resident;
#[allow(dead_code, unused_imports, reason = "the default suite uses the rest")]
#[path = "../run/support/mod.rs"]
mod support;
mod toolchains;
mod traced_clang;
