//! `run --sample`, `attach` and `top`.

mod counts;
mod harm;
mod samples;
mod top;
