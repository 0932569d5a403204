//! Where the command listens, and how each side knows the other. [`Address::connect`] runs in the
//! signal handler.
//!
//! The socket has an abstract name, which works in any root folder and for any user. Everyone can see
//! such a name, and take it once it is free. So each side shows a secret from the environment.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

/// The variable that gives a program the address. A program that links stackspy would complain of an
/// unknown name that starts with `STACKSPY`.
pub const ADDRESS_VARIABLE: &str = "_STACKSPY_RUN";

/// How long either side waits for the other to take or give a byte.
const PATIENCE: Duration = Duration::from_secs(30);

/// The address of one run of the command.
#[derive(Clone, Copy)]
pub struct Address {
    name: u64,
    librarys_secret: u64,
    commands_secret: u64,
}

impl Address {
    /// Listens at a new address.
    pub fn bind() -> io::Result<(Self, UnixListener)> {
        let [name, librarys_secret, commands_secret] =
            [0, 1, 2].map(|it| RandomState::new().hash_one(it));
        let address = Self { name, librarys_secret, commands_secret };
        Ok((address, UnixListener::bind_addr(&address.socket()?)?))
    }

    /// Reads what [`Display`](fmt::Display) has written. It allocates nothing.
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split('-').map(|number| u64::from_str_radix(number, 16).ok());
        let mut next = || numbers.next().flatten();
        Some(Self { name: next()?, librarys_secret: next()?, commands_secret: next()? })
    }

    fn socket(&self) -> io::Result<SocketAddr> {
        let mut name = *b"stackspy-0123456789abcdef";
        write!(&mut name[9..], "{:016x}", self.name)?;
        SocketAddr::from_abstract_name(name)
    }

    /// Connects to the command. It allocates nothing.
    pub fn connect(&self) -> io::Result<UnixStream> {
        let mut stream = UnixStream::connect_addr(&self.socket()?)?;
        be_patient(&stream)?;
        stream.write_all(&self.librarys_secret.to_ne_bytes())?;
        expect(&stream, self.commands_secret).map(|()| stream)
    }

    /// Fails unless a connection comes from a library of this run.
    pub fn admit(&self, mut stream: &UnixStream) -> io::Result<()> {
        be_patient(stream)?;
        expect(stream, self.librarys_secret)?;
        stream.write_all(&self.commands_secret.to_ne_bytes())
    }
}

fn be_patient(stream: &UnixStream) -> io::Result<()> {
    stream.set_read_timeout(Some(PATIENCE)).and_then(|()| stream.set_write_timeout(Some(PATIENCE)))
}

fn expect(mut stream: &UnixStream, secret: u64) -> io::Result<()> {
    let mut shown = [0; 8];
    stream.read_exact(&mut shown)?;
    if shown == secret.to_ne_bytes() { Ok(()) } else { Err(io::ErrorKind::PermissionDenied.into()) }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}-{:016x}-{:016x}", self.name, self.librarys_secret, self.commands_secret)
    }
}
