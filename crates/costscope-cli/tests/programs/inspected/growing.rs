// Keeps a million copies of each line of its input.

use std::sync::Mutex;

static LOG: Mutex<Vec<String>> = Mutex::new(Vec::new());

fn main() {
    LOG.lock().unwrap().push("first".repeat(1000));
    println!("ready");
    for line in std::io::stdin().lines() {
        LOG.lock().unwrap().push(line.unwrap().repeat(1_000_000));
        println!("ready");
    }
}
