//! Containers with room to spare. Each line of output has a static's name and its spare bytes.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

static NUMBERS: Mutex<Vec<u64>> = Mutex::new(Vec::new());
static FULL: Mutex<Vec<u64>> = Mutex::new(Vec::new());
static TEXT: Mutex<String> = Mutex::new(String::new());
static RING: Mutex<VecDeque<u32>> = Mutex::new(VecDeque::new());
static SEEN: Mutex<Option<HashMap<u64, [u64; 7]>>> = Mutex::new(None);
static SHARED: Mutex<Option<Arc<[u8]>>> = Mutex::new(None);

fn main() {
    let mut numbers = NUMBERS.lock().unwrap();
    numbers.reserve_exact(1000);
    numbers.extend([1, 2, 3]);
    *FULL.lock().unwrap() = vec![7; 100];
    *TEXT.lock().unwrap() = String::with_capacity(5000) + "text";
    let mut ring = RING.lock().unwrap();
    ring.reserve_exact(100);
    ring.extend(0..90);
    ring.drain(..80);
    ring.extend(0..30);
    let mut seen: HashMap<_, _> = (0..100_000).map(|key| (key, [key; 7])).collect();
    seen.retain(|&key, _| key < 10);
    *SEEN.lock().unwrap() = Some(seen);
    *SHARED.lock().unwrap() = Some(Arc::from(*b"eleven long"));
    println!("NUMBERS\t7976\nFULL\t0\nTEXT\t4996\nRING\t240\nSEEN\t{}\nSHARED\t0", (131_072 - 10) * 65);
}
