//! Sends and receives messages and recordings. [`Connection::warn`] runs in the signal handler.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use serde::Serialize;
use serde::de::DeserializeOwned;
use stackspy_model::Recording;
use stackspy_report::{Format, read_json};

use super::address::Address;
use super::messages::Greeting;

/// The first byte of a warning. No line of JSON starts so.
const WARNING: u8 = b'!';
const BUFFER_BYTES: usize = 64 << 10;

/// What a connection starts with.
pub enum Opening {
    /// Text for standard error.
    Warning(String),
    /// Any other first message.
    Greeting(Greeting),
}

/// One side of a connection.
pub struct Connection(BufReader<UnixStream>);

impl Connection {
    /// Takes a stream whose other side has shown its secret.
    pub fn new(stream: UnixStream) -> Self {
        Self(BufReader::new(stream))
    }

    /// The socket.
    pub fn stream(&self) -> &UnixStream {
        self.0.get_ref()
    }

    /// Gives the command text for its standard error, and waits until it has that. It allocates
    /// nothing.
    pub fn warn(address: &Address, text: &[u8]) -> io::Result<()> {
        let mut stream = address.connect()?;
        stream.write_all(&[WARNING]).and_then(|()| stream.write_all(text))?;
        stream.shutdown(Shutdown::Write)?;
        stream.read(&mut [0]).map(drop)
    }

    /// Reads what the library has opened the connection for.
    pub fn opening(&mut self) -> io::Result<Opening> {
        let mut first = [0];
        self.0.read_exact(&mut first)?;
        let mut rest = Vec::new();
        if first == [WARNING] {
            self.0.read_to_end(&mut rest)?;
            return Ok(Opening::Warning(String::from_utf8_lossy(&rest).into_owned()));
        }
        self.0.read_until(b'\n', &mut rest)?;
        Ok(Opening::Greeting(serde_json::from_slice(&[&first, &rest[..]].concat())?))
    }

    /// Sends one message.
    pub fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        self.stream().write_all(&line)
    }

    /// Waits for one message.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        Ok(serde_json::from_str(&self.line()?)?)
    }

    /// Sends some recordings.
    pub fn send_recordings(&mut self, recordings: &[Recording]) -> io::Result<()> {
        self.send(&recordings.len())?;
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, self.stream());
        let sent = recordings.iter().try_for_each(|it| Format::Json.write(it, &mut out));
        let sent = sent.and_then(|()| out.flush());
        // Dropping the buffer would try a failed write again.
        drop(out.into_parts());
        sent
    }

    /// Waits for what [`send_recordings`](Self::send_recordings) sends.
    pub fn receive_recordings(&mut self) -> io::Result<Vec<Recording>> {
        let count: usize = self.receive()?;
        (0..count).map(|_| read_json(&self.line()?).map_err(io::Error::other)).collect()
    }

    fn line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        if line.ends_with('\n') { Ok(line) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }
}
