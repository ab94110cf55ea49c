//! A service that answers a burst of requests on four threads, and keeps a note of each. It prints its
//! RSS in bytes as it exits.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

type Notes = parking_lot::Mutex<HashMap<usize, String>>;

async fn answer(notes: Arc<Notes>, key: usize) {
    let body: Vec<_> = (0..8).map(|part| "x".repeat(500 + (key + part) % 3000)).collect();
    notes.lock().insert(key, format!("{} bytes", body.iter().map(String::len).sum::<usize>()));
    tokio::time::sleep(Duration::from_millis(500)).await;
    std::hint::black_box(body);
}

#[tokio::main(worker_threads = 4)]
async fn main() {
    let notes = Arc::new(Notes::default());
    let requests: Vec<_> = (0..8000).map(|key| tokio::spawn(answer(notes.clone(), key))).collect();
    for request in requests {
        request.await.unwrap();
    }
    tokio::time::sleep(Duration::from_secs(1)).await;
    let text = std::fs::read_to_string("/proc/self/smaps_rollup").unwrap();
    let kibibytes = text.split_whitespace().skip_while(|&word| word != "Rss:").nth(1).unwrap();
    println!("{}", kibibytes.parse::<u64>().unwrap() << 10);
    std::process::exit(0);
}
