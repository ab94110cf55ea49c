//! The kit that all charts are drawn with.

mod canvas;
mod element;

pub use canvas::{Canvas, Frame};
pub use element::Element;

/// The multiples of the least of some round steps that leaves at most seven of them in `span`.
pub fn ticks(span: f64, mut steps: impl Iterator<Item = f64>) -> impl Iterator<Item = f64> {
    let step = steps.find(|step| span / step <= 7.0).unwrap_or(span);
    (0..).map(move |count| f64::from(count) * step).take_while(move |&at| at <= span)
}

/// Whole numbers up to `span`.
pub fn round_ticks(span: f64) -> impl Iterator<Item = f64> {
    ticks(span, (0..20).flat_map(|power| [1.0, 2.0, 5.0].map(|factor| factor * 10f64.powi(power))))
}
