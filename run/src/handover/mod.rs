//! What `stackspy run` and the library that it preloads tell each other.
//!
//! The library opens a connection for each thing that it has to say, so that the program keeps no
//! descriptor of ours. A connection carries lines of JSON, or else the text of a warning. Both sides
//! are of one build, so nothing here is a stored format.

mod address;
mod connection;
mod messages;

pub use address::{ADDRESS_VARIABLE, Address};
pub use connection::{Connection, Opening};
pub use messages::*;
