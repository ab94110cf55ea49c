//! A tokio server with two kinds of request, and clients for it. Each kind keeps its own costs,
//! though the same workers poll them all in turn.
//!
//!     cargo build --release -p costscope --example server
//!     costscope run --auto none -o server.costscope -- target/release/examples/server
//!     costscope report server.costscope

use costscope::{cost_centre, scc, scc_future};
use std::io;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

#[cost_centre]
#[inline]
fn is_prime(number: u64) -> bool {
    number > 1 && (2..=number.isqrt()).all(|divisor| !number.is_multiple_of(divisor))
}

#[cost_centre]
async fn count_primes(limit: u64) -> usize {
    tokio::task::yield_now().await;
    (0..limit).filter(|&number| is_prime(number)).count()
}

#[cost_centre]
async fn render_table(rows: u64) -> usize {
    let lines = scc!("format", Vec::from_iter((0..rows).map(|row| format!("<tr>{row}</tr>"))));
    tokio::task::yield_now().await;
    scc!("join", lines.concat()).len()
}

#[cost_centre]
async fn serve(mut stream: TcpStream) -> io::Result<()> {
    let (input, mut output) = stream.split();
    let mut lines = BufReader::new(input).lines();
    while let Some(line) = lines.next_line().await? {
        let answer = match line.split_once(' ').map(|(verb, size)| (verb, size.parse())) {
            Some(("primes", Ok(limit))) => count_primes(limit).await,
            Some(("table", Ok(rows))) => render_table(rows).await,
            _ => 0,
        };
        output.write_all(format!("{answer}\n").as_bytes()).await?;
    }
    Ok(())
}

#[cost_centre]
async fn accept(listener: TcpListener) -> io::Result<()> {
    loop {
        tokio::spawn(serve(listener.accept().await?.0));
    }
}

async fn ask(address: std::net::SocketAddr, request: &str) -> io::Result<String> {
    let (mut stream, mut answer) =
        (BufReader::new(TcpStream::connect(address).await?), String::new());
    for _ in 0..25 {
        answer.clear();
        stream.write_all(request.as_bytes()).await?;
        stream.read_line(&mut answer).await?;
    }
    Ok(answer)
}

#[tokio::main]
async fn main() -> io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(accept(listener));
    let requests = ["primes 50000\n", "table 20000\n", "primes 10000\n", "table 5000\n"];
    for client in requests.map(|request| tokio::spawn(scc_future!("client", ask(address, request))))
    {
        print!("{}", client.await??);
    }
    Ok(())
}
