//! A struct with many containers, which more threads share than a retainer set has members.

use std::collections::HashMap;
use std::hint::black_box;
use std::sync::{Arc, Barrier, Mutex};

type Shelf = Vec<Vec<u8>>;

#[derive(Default)]
struct Caches {
    pages: HashMap<u64, Vec<u8>>,
    images: Shelf,
}

#[derive(Default)]
struct App {
    caches: Caches,
    queue: Shelf,
    notes: [Shelf; 2],
}

static LOG: Mutex<Vec<String>> = Mutex::new(Vec::new());

#[inline(never)]
fn fill() -> Arc<App> {
    let mut app = App::default();
    for key in 0..64 {
        app.caches.pages.insert(key, vec![1; 40 << 10]);
        app.caches.images.push(vec![2; 20 << 10]);
        app.queue.push(vec![3; 30 << 10]);
        app.notes[0].push(vec![4; 100]);
        LOG.lock().unwrap().push("x".repeat(10 << 10));
    }
    Arc::new(app)
}

#[inline(never)]
fn work<const N: usize>(app: Arc<App>, ready: &Barrier) {
    black_box((N, &app));
    ready.wait();
    loop {
        std::thread::park();
        black_box(&app);
    }
}

fn main() {
    let ready: &Barrier = Box::leak(Box::new(Barrier::new(11)));
    let app = black_box(fill());
    for work in [work::<0>, work::<1>, work::<2>, work::<3>, work::<4>, work::<5>, work::<6>, work::<7>, work::<8>, work::<9>] {
        let app = app.clone();
        std::thread::spawn(move || work(app, ready));
    }
    ready.wait();
    black_box((&app, &LOG));
    std::process::exit(black_box(0));
}
