//! A small HTTP server on threads of ours, with descriptors that the host cannot see.
//!
//! The server answers one `GET` on each connection, and bounds all that a client can make it hold.

use std::cell::Cell;
use std::io::{self, Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, TrySendError};
use stackspy_process::room::Need;
use stackspy_process::threads::{LONGEST_SLEEP, OwnThread, leave_hosts_descriptors};
use stackspy_process::{Latch, own_heap};

use super::response::{Response, refusal};
use super::routes;
use super::source::Source;
use crate::NoRoom;

const WORKERS: usize = 4;
const MOST_WAITING: usize = 8;
const MOST_HEAD_BYTES: usize = 16 << 10;
const MOST_UNREAD_BYTES: u64 = 1 << 20;
const TIME_TO_ASK: Duration = Duration::from_secs(5);
const TIME_TO_RECEIVE: Duration = Duration::from_secs(30);
/// The first bytes of every answer.
const START_OF_ANSWER: &str = "HTTP/1.1 ";

/// What to do about a port that is in use.
#[derive(Clone, Copy, PartialEq)]
pub enum IfTaken {
    /// The start fails.
    Fail,
    /// The server starts once the port is free.
    Wait,
}

/// Starts the server, and returns the address that it listens at, or waits for.
pub fn start(
    source: &'static dyn Source,
    address: SocketAddr,
    if_taken: IfTaken,
) -> io::Result<SocketAddr> {
    let outcome = Latch::new();
    let reply = outcome.clone();
    let is_taken = |cause: &io::Error| cause.kind() == io::ErrorKind::AddrInUse;
    OwnThread::spawn(move |thread| {
        // SAFETY: This thread and those that it starts use only descriptors that they open.
        let mut listening = unsafe { leave_hosts_descriptors() }.and_then(|()| listen(address));
        while if_taken == IfTaken::Wait
            && listening.as_ref().is_err_and(is_taken)
            && !thread.must_end()
        {
            reply.put(Ok(address));
            std::thread::sleep(LONGEST_SLEEP);
            listening = listen(address);
        }
        match listening {
            Ok((listener, address)) => {
                reply.put(Ok(address));
                accept(source, thread, &listener, address.ip().is_loopback());
            }
            Err(cause) => reply.put(Err(cause)),
        }
    })?;
    outcome.take_within(Duration::from_secs(10)).unwrap_or(Err(io::ErrorKind::TimedOut.into()))
}

fn listen(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    // `accept` obeys the timeout for reading, which the standard library offers only for streams.
    let socket = TcpStream::from(OwnedFd::from(TcpListener::bind(address)?));
    socket.set_read_timeout(Some(LONGEST_SLEEP))?;
    let address = socket.local_addr()?;
    Ok((TcpListener::from(OwnedFd::from(socket)), address))
}

fn accept(
    source: &'static dyn Source,
    thread: &OwnThread,
    listener: &TcpListener,
    is_loopback: bool,
) {
    let (connections, waiting) = crossbeam_channel::bounded(MOST_WAITING);
    let is_ending = Arc::new(AtomicBool::new(false));
    let mut workers = Vec::new();
    while !thread.must_end() {
        let stream = match listener.accept() {
            Ok((stream, _)) => stream,
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => continue,
            // The process may lack descriptors or memory for a while.
            Err(_) => {
                std::thread::sleep(LONGEST_SLEEP);
                continue;
            }
        };
        // Memory is checked here, since a new worker might get none.
        if let Err(shortage) = Need::default().check_address_space() {
            let _ = send(&stream, &refusal(503, NoRoom(shortage)), 0);
            continue;
        }
        if workers.len() < WORKERS {
            let (waiting, is_ending) = (waiting.clone(), is_ending.clone());
            workers
                .extend(OwnThread::spawn(move |_| work(source, &waiting, is_loopback, &is_ending)));
        }
        if let Err(TrySendError::Full(stream)) = connections.try_send(stream) {
            // The refusal fits the socket's buffer, so it is sent at once.
            let _ = send(&stream, &refusal(503, "too many requests are waiting"), 0);
        }
    }
    is_ending.store(true, Relaxed);
    drop(connections);
    // No worker must be the last thread, since the workers lack the host's descriptors.
    workers.iter().for_each(OwnThread::join);
}

fn work(
    source: &dyn Source,
    waiting: &Receiver<TcpStream>,
    is_loopback: bool,
    is_ending: &AtomicBool,
) {
    for stream in waiting.iter().take_while(|_| !is_ending.load(Relaxed)) {
        let sent_ahead = Cell::new(0);
        let must_stop = || is_ending.load(Relaxed) || has_client_gone(&stream, &sent_ahead);
        let response = match read_request(&stream, is_loopback) {
            Ok(path) => routes::respond(source, &path, &must_stop),
            Err(refused) => refused,
        };
        // A client that has gone needs no answer.
        let _ = send(&stream, &response, sent_ahead.get());
        drop(response);
        own_heap::trim();
    }
}

/// Whether the client has closed the connection. One that has closed only its sending side may still
/// wait, and looks the same until it is sent something. So it gets the start of its answer early.
fn has_client_gone(mut stream: &TcpStream, sent_ahead: &Cell<usize>) -> bool {
    let mut check = || {
        stream.set_nonblocking(true)?;
        // Whatever follows the request is of no use.
        let has_ended = io::copy(&mut stream.take(MOST_UNREAD_BYTES), &mut io::sink());
        stream.set_nonblocking(false)?;
        match has_ended {
            Ok(_) if sent_ahead.get() == 0 => {
                sent_ahead.set(stream.write(START_OF_ANSWER.as_bytes())?)
            }
            // This fails once the other side has refused those bytes.
            Ok(_) => _ = stream.peer_addr()?,
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
            Err(cause) => return Err(cause),
        }
        Ok(())
    };
    check().is_err()
}

fn time_left(deadline: Instant) -> io::Result<Option<Duration>> {
    let left = deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
    left.map(Some).ok_or(io::ErrorKind::TimedOut.into())
}

/// The path with its query.
fn read_request(mut stream: &TcpStream, is_loopback: bool) -> Result<String, Response> {
    let deadline = Instant::now() + TIME_TO_ASK;
    let (mut head, mut length) = (vec![0; MOST_HEAD_BYTES], 0);
    while length < head.len() {
        let limited = time_left(deadline).and_then(|left| stream.set_read_timeout(left));
        match limited.and_then(|()| stream.read(&mut head[length..])) {
            Ok(count @ 1..) => length += count,
            _ => return Err(refusal(408, "the request did not come whole in time")),
        }
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut request = httparse::Request::new(&mut headers);
        let parsed = request.parse(&head[..length]);
        if parsed.map_err(|cause| refusal(400, cause))?.is_complete() {
            return check(&request, is_loopback);
        }
    }
    Err(refusal(431, "the request is longer than 16 KiB"))
}

fn check(request: &httparse::Request<'_, '_>, is_loopback: bool) -> Result<String, Response> {
    if request.method != Some("GET") {
        return Err(refusal(405, "only GET is served"));
    }
    let host = request.headers.iter().find(|header| header.name.eq_ignore_ascii_case("host"));
    if is_loopback && host.is_some_and(|host| !is_own_name(&String::from_utf8_lossy(host.value))) {
        return Err(refusal(403, "on loopback, ask for localhost or for an IP address"));
    }
    Ok(request.path.unwrap_or_default().to_owned())
}

/// Whether a `Host` header names this machine. Any other name may be that of a web site, which has
/// pointed it here to read the profile.
fn is_own_name(host: &str) -> bool {
    let name = match host.strip_prefix('[') {
        Some(bracketed) => bracketed.split(']').next(),
        None => host.split(':').next(),
    };
    name.is_some_and(|name| {
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok()
    })
}

/// Sends the answer, but for its first bytes if those have been `sent_ahead`.
fn send(mut stream: &TcpStream, response: &Response, sent_ahead: usize) -> io::Result<()> {
    let Response { status, content_type, body } = response;
    let reason = if *status == 200 { "OK" } else { "Refused" };
    // With the last header, `go tool pprof` shows the cause of a refusal.
    let head = format!(
        "{START_OF_ANSWER}{status} {reason}\r\nContent-Type: {content_type}\r\n\
         Content-Length: {}\r\nConnection: close\r\nCache-Control: no-store\r\n\
         X-Content-Type-Options: nosniff\r\nX-Go-Pprof: 1\r\n\r\n",
        body.len()
    );
    let deadline = Instant::now() + TIME_TO_RECEIVE;
    for mut rest in [&head.as_bytes()[sent_ahead..], body] {
        while !rest.is_empty() {
            stream.set_write_timeout(time_left(deadline)?)?;
            rest = &rest[stream.write(rest)?..];
        }
    }
    stream.shutdown(Shutdown::Write)?;
    // Closing with unread input would reset the connection, and the client might lose the answer.
    stream.set_nonblocking(true)?;
    io::copy(&mut stream.take(MOST_UNREAD_BYTES), &mut io::sink()).map(drop)
}
