//! A tokio service that answers Redis's `SET` and `GET` on the Unix socket that its argument names.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use tokio::io::{self, AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

type Store = Mutex<HashMap<String, String>>;

fn answer(store: &Store, request: &str) -> String {
    let mut store = store.lock().unwrap();
    match Vec::from_iter(request.split(' '))[..] {
        ["SET", key, value] => {
            store.insert(key.into(), value.into());
            "+OK\r\n".into()
        }
        ["GET", key] => {
            store.get(key).map_or("$-1\r\n".into(), |it| format!("${}\r\n{it}\r\n", it.len()))
        }
        _ => "-ERR unknown command\r\n".into(),
    }
}

async fn serve(mut client: UnixStream, store: Arc<Store>) -> io::Result<()> {
    let (requests, mut replies) = client.split();
    let mut requests = BufReader::new(requests).lines();
    while let Some(request) = requests.next_line().await? {
        replies.write_all(answer(&store, &request).as_bytes()).await?;
    }
    Ok(())
}

#[tokio::main(worker_threads = 4)]
async fn main() -> io::Result<()> {
    let listener = UnixListener::bind(std::env::args().nth(1).unwrap_or_default())?;
    let store = Arc::<Store>::default();
    loop {
        tokio::spawn(serve(listener.accept().await?.0, store.clone()));
    }
}
