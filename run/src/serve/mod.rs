//! Answers requests for profiles, from any [source](Source).

mod response;
mod routes;
#[cfg(target_os = "linux")]
pub mod server;
mod source;

pub use response::{Response, refusal};
pub use routes::respond;
pub use source::{RunningSampler, Source};
