//! What reading a file yields.

use stackspy_model::Recording;

/// What a file holds.
#[derive(Debug)]
pub struct Loaded {
    /// The profile.
    pub recording: Recording,
    /// The older profile, if the file is the difference of two.
    pub earlier: Option<Recording>,
    /// Whether the file has only changes. The older profile is then what shrank, and the other what
    /// grew.
    pub is_net_change: bool,
}

impl From<Recording> for Loaded {
    fn from(recording: Recording) -> Self {
        Self { recording, earlier: None, is_net_change: false }
    }
}
