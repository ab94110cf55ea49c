//! A Rust workload: writes a log as JSON, parses it again, and sums it up with regular expressions.

use serde_json::{Value, json};
use std::collections::BTreeMap;

/// The number of requests, unless the argument gives another.
const REQUESTS: u32 = 150_000;

fn request(number: u32) -> String {
    let hash = number.wrapping_mul(2_654_435_761);
    let section = ["users", "orders", "items", "search"][hash as usize >> 30];
    let path = format!("/api/v{}/{section}/{}?page={}", hash % 3, hash % 5000, number % 7);
    json!({ "path": path, "millis": f64::from(hash % 9000) / 8.0, "tags": [section, "web"] })
        .to_string()
}

fn main() -> anyhow::Result<()> {
    let requests = std::env::args().nth(1).map_or(Ok(REQUESTS), |count| count.parse())?;
    let route = regex::Regex::new(r"^/api/v\d+/([a-z]+)/(\d+)")?;
    let mut timings: BTreeMap<String, Vec<f64>> = BTreeMap::new();
    for line in (0..requests).map(request) {
        let request: Value = serde_json::from_str(&line)?;
        if let Some(parts) = request["path"].as_str().and_then(|path| route.captures(path)) {
            timings
                .entry(format!("{}/{}", &parts[1], &parts[2]))
                .or_default()
                .extend(request["millis"].as_f64());
        }
    }
    let medians = timings.values_mut().map(|millis| {
        millis.sort_by(f64::total_cmp);
        millis[millis.len() / 2]
    });
    println!("{}", medians.sum::<f64>());
    Ok(())
}
