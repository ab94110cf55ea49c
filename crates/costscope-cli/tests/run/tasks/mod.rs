//! `costscope tasks`, on programs whose speed-up follows from arithmetic.

mod locks;
mod markers;
mod threads;
