//! A service whose state is in many kinds of containers, and shared with its tasks. Each line of
//! output has a part of a path and the KiB of payloads that lie there. It exits with all in place.

#![allow(dead_code)]

use bytes::{Bytes, BytesMut};
use std::collections::HashMap;
use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{RwLock, mpsc};

const COUNT: usize = 256;

#[inline(never)]
fn make(kib: usize) -> String {
    black_box("x".repeat(black_box(kib) << 10))
}

/// For the containers that copy their text.
#[inline(never)]
fn make_copy<T>(kib: usize, copy: impl Fn(&str) -> T) -> T {
    black_box(copy(&make(kib)))
}

fn expect(path: &str, kib: usize) {
    println!("{path}\t{kib}");
}

struct Page {
    html: String,
}

struct Names {
    compact: Vec<compact_str::CompactString>,
    smart: Vec<smartstring::alias::String>,
    smol: Vec<smol_str::SmolStr>,
}

struct App {
    pages: parking_lot::Mutex<lru::LruCache<usize, Page>>,
    sessions: dashmap::DashMap<usize, String>,
    catalogue: RwLock<indexmap::IndexMap<usize, String>>,
    connections: slab::Slab<String>,
    bodies: Vec<Bytes>,
    slices: Vec<Bytes>,
    buffers: Vec<BytesMut>,
    names: Names,
    spilled: Vec<smallvec::SmallVec<[String; 2]>>,
    inline: Vec<smallvec::SmallVec<[String; 2]>>,
    recent: Vec<arrayvec::ArrayVec<String, 4>>,
    settings: arc_swap::ArcSwap<String>,
    documents: serde_json::Value,
    jobs: (crossbeam_channel::Sender<String>, crossbeam_channel::Receiver<String>),
    events: (mpsc::Sender<String>, mpsc::Receiver<String>),
}

lazy_static::lazy_static! {
    static ref TEMPLATES: HashMap<usize, String> = (0..COUNT).map(|key| (key, make(17))).collect();
}

fn many<T, C: FromIterator<T>>(path: &str, kib: usize, item: impl Fn(usize, usize) -> T) -> C {
    expect(path, COUNT * kib);
    (0..COUNT).map(|key| item(key, kib)).collect()
}

fn app() -> App {
    let mut pages = lru::LruCache::new(COUNT.try_into().unwrap());
    (0..2 * COUNT).for_each(|key| drop(pages.put(key, Page { html: make(20) })));
    expect(".pages[*] .val.html", 20 * COUNT);
    // What has been received leaves its pointer in the channel.
    let (jobs, mut events) = (crossbeam_channel::bounded(COUNT + 9), mpsc::channel(COUNT + 9));
    for _ in 0..COUNT + 9 {
        jobs.0.send(make(15)).unwrap();
        events.0.try_send(make(16)).unwrap();
    }
    (0..9).for_each(|_| std::mem::forget((jobs.1.recv(), events.1.try_recv())));
    expect(".jobs", 15 * COUNT);
    expect(".events", 16 * COUNT);
    expect("UNREACHABLE", 9 * (15 + 16));
    expect(".settings", 1000);
    App {
        pages: pages.into(),
        sessions: many(".sessions", 2, |key, kib| (key, make(kib))),
        catalogue: RwLock::new(many(".catalogue", 3, |key, kib| (key, make(kib)))),
        connections: many(".connections", 4, |key, kib| (key, make(kib))),
        bodies: many(".bodies", 5, |_, kib| make(kib).into()),
        slices: many(".slices", 6, |_, kib| Bytes::from(make(kib)).slice(100..200)),
        buffers: many(".buffers", 7, |key, kib| {
            let mut buffer = make_copy(kib, |text| BytesMut::from(text));
            if key % 2 == 0 { buffer.split_off(10) } else { buffer }
        }),
        names: Names {
            compact: many(".names.compact", 8, |_, kib| make_copy(kib, |it| it.into())),
            smart: many(".names.smart", 9, |_, kib| make_copy(kib, |it| it.into())),
            smol: many(".names.smol", 10, |_, kib| make_copy(kib, |it| it.into())),
        },
        spilled: many(".spilled", 12, |_, kib| (0..3).map(|_| make(kib / 3)).collect()),
        inline: many(".inline", 11, |_, kib| [make(kib)].into_iter().collect()),
        recent: many(".recent", 13, |_, kib| [make(kib)].into_iter().collect()),
        settings: arc_swap::ArcSwap::from_pointee(make(1000)),
        documents: many(".documents", 14, |key, kib| (key.to_string(), make(kib))),
        jobs,
        events,
    }
}

/// Reads a page, and then waits with a request of its own.
async fn serve(app: Arc<App>, key: usize) {
    let len = app.pages.lock().get(&key).map_or(0, |page| page.html.len());
    let request = make(18);
    tokio::task::yield_now().await;
    tokio::time::sleep(Duration::from_secs(3600)).await;
    black_box((len, request, app));
}

#[tokio::main(worker_threads = 2)]
async fn main() {
    let app = Arc::new(app());
    for key in 0..COUNT {
        tokio::spawn(serve(app.clone(), COUNT + key));
        tokio::spawn(async { drop(make(1)) }).await.unwrap();
    }
    expect("{serve} .request", 18 * COUNT);
    expect("TEMPLATES", 17 * TEMPLATES.len());
    let arena = bumpalo::Bump::new();
    let mut drafts = bumpalo::collections::Vec::new_in(&arena);
    drafts.extend((0..COUNT).map(|_| make(19)));
    expect(".drafts", 19 * COUNT);
    std::thread::spawn(|| {
        std::thread::sleep(Duration::from_millis(500));
        std::process::exit(0)
    });
    tokio::time::sleep(Duration::from_secs(3600)).await;
    black_box((app, drafts));
}
