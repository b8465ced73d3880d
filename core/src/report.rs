//! What a run did. Only a live worker acts on it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Memo, Object, ObjectRef, Outcome};

#[derive(Debug)]
pub struct Report {
    pub outcome: Outcome,
    /// The reconciled object after the run's own writes.
    pub subject: Object,
    pub steps: Vec<Step>,
    pub emitted: Emitted,
    pub memo: Memo,
    pub cost: Cost,
    /// Status fields that this run found the schema to lack.
    pub dropped_fields: Vec<Vec<String>>,
}

/// What the sandbox measured; nothing for a native reconciler.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub cpu_time: std::time::Duration,
    pub memory_bytes: usize,
}

/// One read, write or skipped write.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    pub action: Action,
    /// A list has an empty name.
    pub target: ObjectRef,
    /// The error's reason, if the step failed.
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Read,
    Listed,
    Created,
    Changed,
    Deleted,
    /// The reconciled object's status was written.
    Status,
    Skipped,
    /// An outside call. The target's kind is the method, and its name the URL without a query.
    Called,
}

impl Step {
    pub fn wrote(&self) -> bool {
        self.error.is_none() && !matches!(self.action, Action::Read | Action::Listed | Action::Skipped | Action::Called)
    }
}

impl std::fmt::Display for Step {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { action, target, error } = self;
        let place = target.namespace.as_ref().map(|namespace| format!(" in {namespace}")).unwrap_or_default();
        let ([did, to_do], what) = match action {
            Action::Read => (["read", "read"], target.to_string()),
            Action::Listed => (["listed", "list"], format!("{}{place}", target.kind.name())),
            Action::Created => (["created", "create"], target.to_string()),
            Action::Changed => (["changed", "change"], target.to_string()),
            Action::Deleted => (["deleted", "delete"], target.to_string()),
            Action::Status => (["wrote", "write"], "its status".into()),
            Action::Skipped => (["skipped", "skip"], format!("{target}, which needed no write")),
            Action::Called => (["called", "call"], target.to_string()),
        };
        match error {
            None => write!(f, "{did} {what}"),
            Some(reason) => write!(f, "could not {to_do} {what} ({reason})"),
        }
    }
}

#[derive(Debug, Default)]
pub struct Emitted {
    pub events: Vec<Event>,
    pub logs: Vec<LogLine>,
    /// Lines past the limit.
    pub dropped_logs: usize,
    pub samples: Vec<Sample>,
}

/// How much an event matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Severity {
    /// Written to Kubernetes as `Normal`, and never forwarded.
    Trace,
    /// Routine.
    Normal,
    /// Something is wrong.
    Warning,
}

/// An event that a run emitted.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Event {
    /// The object that it is about.
    pub regarding: ObjectRef,
    /// That object's UID, if the run saw it.
    pub uid: String,
    /// That object's version, if the run saw it.
    pub resource_version: String,
    /// How much it matters.
    pub severity: Severity,
    /// A CamelCase word.
    pub reason: String,
    /// For people.
    pub message: String,
    /// The event's annotations.
    pub annotations: BTreeMap<String, String>,
}

impl Event {
    #[doc(hidden)]
    pub fn new(regarding: ObjectRef, severity: Severity, reason: &str, message: &str) -> Self {
        Self {
            regarding,
            uid: String::new(),
            resource_version: String::new(),
            severity,
            reason: crate::text::cut(reason, 128).into(),
            message: crate::text::cut(message, crate::limits::EVENT_BYTES).into(),
            annotations: BTreeMap::new(),
        }
    }
}

/// How much a log line matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Level {
    /// The finest detail.
    Trace,
    /// Detail for the author.
    Debug,
    /// Routine.
    Info,
    /// Something may be wrong.
    Warn,
    /// Something is wrong.
    Error,
}

#[derive(Clone, Debug)]
pub struct LogLine {
    pub level: Level,
    pub message: String,
    pub fields: Map<String, Value>,
}

#[derive(Clone, Debug)]
pub struct Sample {
    pub name: String,
    pub value: f64,
    /// In the order of the metric's declaration.
    pub labels: Vec<String>,
}
