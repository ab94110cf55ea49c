//! `costscope tasks`, on programs whose speed-up follows from arithmetic.

mod markers;
mod threads;
