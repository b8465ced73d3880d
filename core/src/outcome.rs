//! How a run ends.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{HostError, reason};

/// The four ways in which a run can end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Verdict {
    /// Converged.
    Done,
    /// Not there yet, and not an error. Runs again when something that was read changes.
    Waiting,
    /// An error, retried with back-off.
    Failed,
    /// An error that no retry can mend. Runs again when the object or something read changes.
    Stalled,
}

/// What the object's `Ready` condition will say, and when to run again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[must_use]
pub struct Outcome {
    /// Which of the four endings this is.
    pub verdict: Verdict,
    /// A CamelCase word; empty takes the verdict's default.
    pub reason: String,
    /// For people; empty takes the verdict's default.
    pub message: String,
    /// Run again after this long at the latest. For a failure, the least time before the retry.
    pub after: Option<Duration>,
    /// `after` is not jittered.
    #[serde(default)]
    pub exact: bool,
}

impl Outcome {
    fn new(verdict: Verdict, message: String) -> Self {
        Self { verdict, reason: String::new(), message, after: None, exact: false }
    }

    /// See [`Verdict::Done`].
    pub fn done() -> Self {
        Self::new(Verdict::Done, String::new())
    }

    /// See [`Verdict::Waiting`].
    pub fn waiting(message: impl Into<String>) -> Self {
        Self::new(Verdict::Waiting, message.into())
    }

    /// See [`Verdict::Failed`].
    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(Verdict::Failed, message.into())
    }

    /// See [`Verdict::Stalled`].
    pub fn stalled(message: impl Into<String>) -> Self {
        Self::new(Verdict::Stalled, message.into())
    }

    /// Sets the condition's reason.
    pub fn reason(mut self, reason: impl Into<String>) -> Self {
        self.reason = reason.into();
        self
    }

    /// Sets the condition's message.
    pub fn message(mut self, message: impl Into<String>) -> Self {
        self.message = message.into();
        self
    }

    /// Runs again after `delay`, even if nothing changes.
    pub fn after(mut self, delay: Duration) -> Self {
        self.after = Some(delay);
        self
    }

    /// As [`Outcome::after`], without the jitter that spreads load: for a deadline or a schedule.
    pub fn after_exactly(self, delay: Duration) -> Self {
        Self { exact: true, ..self.after(delay) }
    }

    /// The reason, or the verdict's default.
    #[doc(hidden)]
    pub fn shown_reason(&self) -> &str {
        match (self.reason.as_str(), self.verdict) {
            ("", Verdict::Done) => "Succeeded",
            ("", Verdict::Waiting) => "Progressing",
            ("", Verdict::Failed) => "Failed",
            ("", Verdict::Stalled) => "Stalled",
            (given, _) => given,
        }
    }

    /// The message, or the verdict's default.
    #[doc(hidden)]
    pub fn shown_message(&self) -> &str {
        match (self.message.as_str(), self.verdict) {
            ("", Verdict::Done) => "Reconciled",
            ("", Verdict::Waiting) => "Reconciliation is in progress",
            ("", Verdict::Failed | Verdict::Stalled) => "Reconciliation failed",
            (given, _) => given,
        }
    }
}

/// A cause that the engine watches for is a wait; content that the server refuses is a stall.
impl From<HostError> for Outcome {
    fn from(error: HostError) -> Self {
        let verdict = match error.reason.as_str() {
            reason::UNKNOWN_KIND | reason::NOT_SYNCED | reason::TERMINATING => Verdict::Waiting,
            reason::INVALID if !error.is_stale() => Verdict::Stalled,
            reason::ACCESS_DENIED => Verdict::Stalled,
            _ => Verdict::Failed,
        };
        Self::new(verdict, error.message).reason(error.reason)
    }
}
