//! Prints the nanoseconds that one kind of scope adds to a tiny function. The benchmark runs it.

use std::hint::black_box;
use std::time::Instant;
use tracing_subscriber::prelude::*;

const BATCH: u32 = 20_000;
const BATCHES: u32 = 200;

/// The nanoseconds for one call of `work` in the median batch, which other work on the machine has
/// not disturbed.
#[inline(never)]
fn nanoseconds(work: impl Fn(u32), after_batch: impl Fn()) -> f64 {
    let batch = |_| {
        let start = Instant::now();
        (0..BATCH).for_each(&work);
        after_batch();
        start.elapsed()
    };
    let mut batches = Vec::from_iter((0..BATCHES).map(batch));
    batches.sort();
    batches[batches.len() / 2].as_nanos() as f64 / f64::from(BATCH)
}

fn main() -> anyhow::Result<()> {
    let kind = std::env::args().nth(1).unwrap_or_default();
    let work = |turn: u32| {
        black_box(turn);
    };
    let scope = |turn| costscope::scc!("scope", work(turn));
    let span = |turn| tracing::info_span!("scope").in_scope(|| work(turn));
    let puffin = |turn| {
        puffin::profile_scope!("scope");
        work(turn);
    };
    let with_scope = match &*kind {
        "costscope" => nanoseconds(scope, || {}),
        "tracing-off" => nanoseconds(span, || {}),
        "tracing" => {
            tracing_subscriber::registry().init();
            nanoseconds(span, || {})
        }
        "layer" => {
            tracing_subscriber::registry().with(costscope::Layer::new()).init();
            nanoseconds(span, || {})
        }
        "puffin-off" => nanoseconds(puffin, || {}),
        "puffin" => {
            puffin::set_scopes_on(true);
            let _frames = puffin::GlobalFrameView::default();
            // Without an outer scope, puffin would hand each scope over under a lock.
            let outer = || puffin::profile_scope_custom!("batch");
            let open = std::cell::Cell::new(outer());
            nanoseconds(puffin, || {
                open.set(None);
                puffin::GlobalProfiler::lock().new_frame();
                open.set(outer());
            })
        }
        _ => anyhow::bail!("usage: scope-loop costscope|layer|tracing[-off]|puffin[-off]"),
    };
    println!("{}", with_scope - nanoseconds(work, || {}));
    Ok(())
}
