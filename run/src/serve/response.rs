//! The answer to a request.

use stackspy_model::Recording;
use stackspy_report::Format;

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

/// The recording in a format that suits it.
pub(super) fn of(recording: &Recording, format: Format) -> Result<Response, Response> {
    let content_type = match format {
        Format::Html => "text/html; charset=utf-8",
        Format::Json => "application/json",
        Format::Pprof => "application/octet-stream",
        Format::Svg => "image/svg+xml",
        Format::Text | Format::Folded | Format::Lcov | Format::Csv => "text/plain; charset=utf-8",
    };
    let mut body = Vec::new();
    format.write(recording, &mut body).map_err(|cause| refusal(500, cause))?;
    Ok(Response { status: 200, content_type, body })
}

/// An answer that names why the request was refused.
pub fn refusal(status: u16, cause: impl std::fmt::Display) -> Response {
    let body = format!("{cause}\n").into_bytes();
    Response { status, content_type: "text/plain; charset=utf-8", body }
}
