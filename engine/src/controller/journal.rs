//! What the engine remembers of recent runs, for `status`, `explain` and `dev`. All of it is bounded.

use std::{collections::HashMap, sync::Arc, time::Instant};

use lru::LruCache;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use trimtab_core::{Key, Kind, ObjectRef, Outcome, Result, Verdict, recording::Recording, report::Step, text::cut};

use crate::cache::Change;

/// Last runs that are kept for one controller: of objects that ended `done`, and of the others.
const KEPT: [usize; 2] = [256, 1024];
pub(super) const MAX_STEPS: usize = 100;
const MESSAGE_BYTES: usize = 2048;

/// Why a run began.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", tag = "type")]
pub(crate) enum Cause {
    /// The controller started, was reloaded or resynced, or a watch woke all objects.
    Sweep,
    Timer,
    Retry,
    /// Something that could not be read can be now.
    Unblocked,
    Requested,
    Change {
        role: Role,
        event: Event,
        #[serde(flatten)]
        object: Changed,
    },
}

/// Cheap to clone, since one is made for every wake.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Changed {
    pub of: Kind,
    pub key: Key,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Role {
    Object,
    Child,
    Watched,
    Read,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Event {
    Created,
    Changed,
    Deleted,
}

impl Cause {
    pub(super) fn of(role: Role, kind: &Kind, change: &Change) -> Self {
        let (event, object) = match (&change.after, change.update(), &change.before) {
            (Some(after), Some(_), _) if after.is_deleting() => (Event::Deleted, after),
            (Some(after), Some(_), _) => (Event::Changed, after),
            (Some(after), None, _) => (Event::Created, after),
            (None, _, Some(before)) => (Event::Deleted, before),
            (None, _, None) => return Self::Sweep,
        };
        Self::Change { role, event, object: Changed { of: kind.clone(), key: object.key().clone() } }
    }
}

impl std::fmt::Display for Cause {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Sweep => f.write_str("a start, reload or resync"),
            Self::Timer => f.write_str("its timer"),
            Self::Retry => f.write_str("a retry"),
            Self::Unblocked => f.write_str("a kind or a right that it waited for"),
            Self::Requested => f.write_str("a request"),
            Self::Change { role, event, object } => {
                let (event, object) = (format!("{event:?}").to_lowercase(), object.of.at(&object.key));
                match role {
                    Role::Object => write!(f, "it was {event}"),
                    Role::Child => write!(f, "its child {object} was {event}"),
                    Role::Watched => write!(f, "the watched {object} was {event}"),
                    Role::Read => write!(f, "{object}, which it read, was {event}"),
                }
            }
        }
    }
}

/// An outcome with its defaults filled in.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Ending {
    pub verdict: Verdict,
    pub reason: String,
    pub message: String,
}

impl From<&Outcome> for Ending {
    fn from(outcome: &Outcome) -> Self {
        Self {
            verdict: outcome.verdict,
            reason: outcome.shown_reason().into(),
            message: cut(outcome.shown_message(), MESSAGE_BYTES).into(),
        }
    }
}

impl std::fmt::Display for Ending {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({}): {}", format!("{:?}", self.verdict).to_lowercase(), self.reason, self.message)
    }
}

pub(super) fn as_shown<S: serde::Serializer>(outcome: &Outcome, serializer: S) -> Result<S::Ok, S::Error> {
    Ending::from(outcome).serialize(serializer)
}

/// One run.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Entry {
    pub object: ObjectRef,
    #[serde(rename = "reconcileID")]
    pub reconcile_id: String,
    pub began: jiff::Timestamp,
    pub seconds: f64,
    pub attempt: u32,
    /// None if the caller may not see it.
    pub cause: Option<Cause>,
    pub steps: Vec<Step>,
    /// Past the limit, or not for the caller's eyes.
    pub steps_not_shown: usize,
    pub outcome: Ending,
    pub next_run: Option<jiff::Timestamp>,
}

/// Events a second, over about the last minute.
pub(super) struct Rate {
    value: f64,
    at: Instant,
}

impl Default for Rate {
    fn default() -> Self {
        Self { value: 0.0, at: Instant::now() }
    }
}

impl Rate {
    const SECONDS: f64 = 60.0;

    pub fn at(&self, now: Instant) -> f64 {
        self.value * (-now.duration_since(self.at).as_secs_f64() / Self::SECONDS).exp()
    }

    pub fn add(&mut self, amount: f64, now: Instant) {
        *self = Self { value: self.at(now) + amount / Self::SECONDS, at: now };
    }
}

pub(super) type Recorder = oneshot::Sender<Result<Recording>>;

pub(super) struct Journal {
    entries: [LruCache<Key, Arc<Entry>>; 2],
    /// Why each queued key was woken. A key without one was swept up with all the others.
    pub causes: HashMap<Key, Cause>,
    /// Who waits for a recording of the key's next run.
    pub recorders: HashMap<Key, Vec<Recorder>>,
    /// Of runs, failures, writes and processor seconds.
    pub rates: [Rate; 4],
}

impl Default for Journal {
    fn default() -> Self {
        let (causes, recorders, rates) = Default::default();
        Self { entries: [LruCache::unbounded(), LruCache::unbounded()], causes, recorders, rates }
    }
}

impl Journal {
    pub fn enter(&mut self, key: &Key, entry: Arc<Entry>) {
        let shelf = usize::from(entry.outcome.verdict != Verdict::Done);
        self.entries[1 - shelf].pop(key);
        self.entries[shelf].put(key.clone(), entry);
        if self.entries[shelf].len() > KEPT[shelf] {
            self.entries[shelf].pop_lru();
        }
    }

    pub fn last_run(&self, key: &Key) -> Option<Arc<Entry>> {
        self.entries.iter().find_map(|shelf| shelf.peek(key)).cloned()
    }

    /// Takes why the key was woken, and who waits for a recording of its run.
    pub fn begin(&mut self, key: &Key) -> (Option<Cause>, Vec<Recorder>) {
        if self.causes.len() * 4 < self.causes.capacity().saturating_sub(64) {
            self.causes.shrink_to_fit();
        }
        (self.causes.remove(key), self.recorders.remove(key).unwrap_or_default())
    }

    pub fn forget(&mut self, key: &Key) {
        self.entries.iter_mut().for_each(|shelf| drop(shelf.pop(key)));
        self.begin(key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_so_many_runs_are_kept_and_settled_objects_push_out_no_troubled_one() {
        let mut journal = Journal::default();
        let mut enter = |number: usize, outcome: Outcome| {
            let key = Key::new(None, &number.to_string());
            let entry = Entry {
                object: Kind::new("v1", "A").at(&key),
                reconcile_id: String::new(),
                began: jiff::Timestamp::UNIX_EPOCH,
                seconds: 0.0,
                attempt: 1,
                cause: None,
                steps: Vec::new(),
                steps_not_shown: 0,
                outcome: (&outcome).into(),
                next_run: None,
            };
            journal.enter(&key, Arc::new(entry));
        };
        (0..5000).for_each(|number| enter(number, Outcome::failed("")));
        (5000..10_000).for_each(|number| enter(number, Outcome::done()));
        assert_eq!(journal.entries.each_ref().map(LruCache::len), KEPT);
        assert!(journal.last_run(&Key::new(None, "4999")).is_some());
    }
}
