//! A small tokio service with two memory bugs, and a client that keeps it busy. See docs/tutorial.md.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;
use tokio::io::{self, AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

struct Entry {
    body: Vec<u8>,
}

#[derive(Default)]
struct Cache {
    entries: HashMap<String, Entry>,
}

/// The first bug: nothing is ever evicted.
static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);
/// The second bug: nothing ever signals this.
static FLUSHED: Notify = Notify::const_new();

/// Every body comes from here, so knowing who allocated it says nothing.
#[inline(never)]
fn parse_body(request: &str) -> Vec<u8> {
    request.bytes().cycle().take(4096).collect()
}

async fn audit(record: Vec<u8>) {
    FLUSHED.notified().await;
    println!("audited {} bytes", record.len());
}

async fn serve(mut client: BufReader<TcpStream>) -> io::Result<()> {
    let mut request = String::new();
    while client.read_line(&mut request).await? > 0 {
        if request.ends_with("0\n") {
            tokio::spawn(audit(parse_body(&request)));
        }
        let entry = Entry { body: parse_body(&request) };
        let reply = format!("stored {}\n", entry.body.len());
        CACHE.lock().unwrap().entries.insert(std::mem::take(&mut request), entry);
        client.write_all(reply.as_bytes()).await?;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let mut service = BufReader::new(TcpStream::connect(listener.local_addr()?).await?);
    tokio::spawn(serve(BufReader::new(listener.accept().await?.0)));
    for key in 0..20_000 {
        service.write_all(format!("PUT /item/{key}\n").as_bytes()).await?;
        service.read_line(&mut String::new()).await?;
        if key % 20 == 0 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
    // A real service would run on. Returning would drop the tasks first.
    std::process::exit(0)
}
