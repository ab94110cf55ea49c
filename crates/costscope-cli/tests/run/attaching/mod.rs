//! `run --sample`, `attach` and `top`.

mod counts;
mod samples;
mod top;
