//! The service's clients.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

const BROWSING_CLIENTS: usize = 8;

struct Client(BufReader<TcpStream>);

impl Client {
    async fn connect(address: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Self(BufReader::new(stream)))
    }

    async fn get(&mut self, path: &str) -> io::Result<()> {
        self.0
            .write_all(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes())
            .await?;
        let (mut line, mut length) = (String::new(), 0);
        while self.0.read_line(&mut line).await? > "\r\n".len() {
            if let Some(value) = line.strip_prefix("Content-Length:") {
                length = value.trim().parse().map_err(io::Error::other)?;
            }
            line.clear();
        }
        self.0.read_exact(&mut vec![0; length]).await.map(drop)
    }
}

/// Asks for the sound routes as fast as they answer, and returns how often. Each client goes on
/// for as long as `goes_on` says so of its count.
pub async fn browse(
    address: SocketAddr,
    goes_on: impl Fn(u64) -> bool + Copy + Send + 'static,
) -> io::Result<u64> {
    let mut clients = JoinSet::new();
    for _ in 0..BROWSING_CLIENTS {
        clients.spawn(async move {
            let (mut client, mut count) = (Client::connect(address).await?, 0);
            while goes_on(count) {
                client.get(if count % 4 == 0 { "/search" } else { "/users" }).await?;
                count += 1;
            }
            io::Result::Ok(count)
        });
    }
    clients.join_all().await.into_iter().sum()
}

/// Starts 64 logins a second, checkouts in threes, and one export in the middle of the run.
pub fn start_faulty_requests(address: SocketAddr, length: Duration) {
    let second = Duration::from_secs(1);
    tokio::spawn(repeat(address, "/login", Duration::ZERO, second / 64));
    for _ in 0..3 {
        tokio::spawn(repeat(address, "/checkout", Duration::ZERO, second / 2));
    }
    tokio::spawn(repeat(address, "/export", length / 2, length));
}

/// Starts 500 events a second, and one import in the middle of the run.
pub fn start_hoarding_requests(address: SocketAddr, length: Duration) {
    tokio::spawn(repeat(address, "/ingest", Duration::ZERO, Duration::from_millis(2)));
    tokio::spawn(repeat(address, "/import", length / 2, length));
}

/// Starts payments by eight clients, 100 subscriptions a second, and a registration every two seconds.
pub fn start_async_requests(address: SocketAddr, _length: Duration) {
    let second = Duration::from_secs(1);
    for _ in 0..8 {
        tokio::spawn(repeat(address, "/pay", Duration::ZERO, second / 10));
    }
    tokio::spawn(repeat(address, "/subscribe", Duration::ZERO, second / 100));
    tokio::spawn(repeat(address, "/register", second / 2, 2 * second));
}

async fn repeat(
    address: SocketAddr,
    path: &str,
    first: Duration,
    every: Duration,
) -> io::Result<()> {
    let mut client = Client::connect(address).await?;
    let mut times = tokio::time::interval_at(tokio::time::Instant::now() + first, every);
    loop {
        times.tick().await;
        client.get(path).await?;
    }
}
