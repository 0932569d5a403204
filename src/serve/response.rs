//! The answer to a request.

/// The answer to a request.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Response {
    /// The HTTP status. Unless it is 200, the body is text that names the cause.
    pub status: u16,
    /// The value of the header `Content-Type`.
    pub content_type: &'static str,
    /// The body.
    pub body: Vec<u8>,
}

impl Response {
    pub(super) fn refusal(status: u16, cause: impl std::fmt::Display) -> Self {
        let body = format!("{cause}\n").into_bytes();
        Self { status, content_type: "text/plain; charset=utf-8", body }
    }
}
