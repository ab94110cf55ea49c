//! Jobs on rayon for the benchmark of `costscope tasks`: 20,000 with the given number of steps, or
//! else a Mandelbrot set.

use costscope::rayon::{Sparks, join};
use rayon::prelude::*;
use std::hint::black_box;

fn escape_time(real: f64, imaginary: f64, limit: usize) -> usize {
    let step = |&(x, y): &(f64, f64)| Some((x * x - y * y + real, 2.0 * x * y + imaginary));
    std::iter::successors(Some((0.0, 0.0)), step)
        .take(limit)
        .take_while(|(x, y)| x * x + y * y < 4.0)
        .count()
}

fn tiny(count: usize, steps: usize) -> usize {
    if count == 1 {
        return escape_time(black_box(0.1), 0.1, steps);
    }
    let (left, right) = join(|| tiny(count / 2, steps), || tiny(count - count / 2, steps));
    left + right
}

fn main() {
    const SIDE: usize = 900;
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let total = match arguments.first().and_then(|steps| steps.parse().ok()) {
        Some(steps) => tiny(20_000, steps),
        None => {
            let at = |index: usize| 3.0 * index as f64 / SIDE as f64 - 2.0;
            let row = |y| (0..SIDE).map(|x| escape_time(at(x), at(y) + 0.5, 2000)).sum::<usize>();
            let serial: usize = (0..SIDE).step_by(8).map(row).sum();
            serial + (0..SIDE).into_par_iter().with_max_len(8).map(row).sparks().sum::<usize>()
        }
    };
    println!("{total}");
}
