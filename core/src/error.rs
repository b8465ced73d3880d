//! The error that every host call can return.

use serde::{Deserialize, Serialize};

/// The values of [`HostError::reason`] that the engine gives or acts on.
pub mod reason {
    /// The request itself is malformed.
    pub const BAD_REQUEST: &str = "BadRequest";
    /// The object changed since it was read.
    pub const CONFLICT: &str = "Conflict";
    /// The controller's identity lacks the right.
    pub const FORBIDDEN: &str = "Forbidden";
    /// The API server refused the object's content.
    pub const INVALID: &str = "Invalid";
    /// The object does not exist.
    pub const NOT_FOUND: &str = "NotFound";
    /// The reconciled object was deleted during the run.
    pub const GONE: &str = "Gone";
    /// Another writer changed a condition that the run changed too, and does not own.
    pub const CONDITION_CONFLICT: &str = "ConditionConflict";
    /// The cluster does not serve the kind.
    pub const UNKNOWN_KIND: &str = "UnknownKind";
    /// The cache for the kind is not filled yet.
    pub const NOT_SYNCED: &str = "NotSynced";
    /// The object exists and belongs to someone else.
    pub const NOT_OWNED: &str = "NotOwned";
    /// The child is being deleted.
    pub const TERMINATING: &str = "Terminating";
    /// A stated limit was passed.
    pub const LIMIT_EXCEEDED: &str = "LimitExceeded";
    /// The reference crosses a namespace that it may not cross.
    pub const ACCESS_DENIED: &str = "AccessDenied";
    /// A dry run makes no call that could change something outside the cluster.
    pub const DRY_RUN: &str = "DryRun";
    /// No answer came, or none that could be read.
    pub const UNAVAILABLE: &str = "Unavailable";
}

/// A failed call, shaped like a Kubernetes Status.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct HostError {
    /// The HTTP status code.
    pub code: u16,
    /// The API server's reason, or one of [`reason`].
    pub reason: String,
    /// The cause, in words.
    pub message: String,
    /// The Status's `details`, as JSON text.
    pub details: Option<String>,
}

impl HostError {
    /// An error with no details.
    pub fn new(code: u16, reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self { code, reason: reason.into(), message: message.into(), details: None }
    }

    /// Whether the error has this reason.
    pub fn is(&self, reason: &str) -> bool {
        self.reason == reason
    }
}

#[doc(hidden)]
impl HostError {
    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(400, reason::BAD_REQUEST, message)
    }

    pub fn limit(message: impl Into<String>) -> Self {
        Self::new(413, reason::LIMIT_EXCEEDED, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(503, reason::UNAVAILABLE, message)
    }

    pub fn unknown_kind(kind: &crate::Kind) -> Self {
        let message = format!("the cluster does not serve {kind}; install its CRD or correct the name");
        Self::new(404, reason::UNKNOWN_KIND, message)
    }

    /// Whether a guarded write met another version or a successor. The server reports a wrong UID
    /// as an invalid field, not as a conflict.
    pub fn is_stale(&self) -> bool {
        self.is(reason::CONFLICT) || (self.code == 422 && self.message.contains("metadata.uid"))
    }
}
