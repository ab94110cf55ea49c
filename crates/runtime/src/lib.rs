//! The library that is preloaded into the program, or put there while it runs.
//!
//! All that it learns comes through code patched in memory, the program's annotations or, in the
//! build for tracing, the compiler's two hooks. It never allocates from the program, takes none of its
//! locks, and makes its own system calls, so `errno` stays as it was. Any of its code may be
//! interrupted by a signal handler that enters it again.

#![no_std]
#![cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]

mod allocation;
mod annotations;
mod arch;
mod arena;
mod attached;
mod deep_stack;
mod entries;
mod environment;
mod first;
mod glibc;
mod handover;
mod heap;
mod hooks;
mod identity;
mod image;
mod keeper;
mod loader;
mod memory;
mod modules;
mod patch;
mod process;
mod promotion;
mod sandbox;
mod shadow;
mod signals;
mod start;
mod sys;
mod tasks;
mod thread;
mod ticks;
mod trace;
mod tree;
mod unwind;
