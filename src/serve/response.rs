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

impl Response {
    /// The recording in a format that suits it.
    pub(super) fn of(recording: &Recording, format: Format) -> Result<Self, Self> {
        let content_type = match format {
            Format::Html => "text/html; charset=utf-8",
            Format::Json => "application/json",
            Format::Pprof => "application/octet-stream",
            Format::Svg => "image/svg+xml",
            Format::Text | Format::Folded | Format::Lcov | Format::Csv => {
                "text/plain; charset=utf-8"
            }
        };
        let mut body = Vec::new();
        format.write(recording, &mut body).map_err(|cause| Self::refusal(500, cause))?;
        Ok(Self { status: 200, content_type, body })
    }

    pub(super) fn refusal(status: u16, cause: impl std::fmt::Display) -> Self {
        let body = format!("{cause}\n").into_bytes();
        Self { status, content_type: "text/plain; charset=utf-8", body }
    }
}
