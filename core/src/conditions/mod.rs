//! `status.conditions`: setting, folding, merging and settling them.

mod fold;
mod kstatus;
mod merge;
mod settle;

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use fold::Source;
pub use kstatus::Readiness;
pub use merge::Conflict;
pub use settle::Settled;

use crate::{HostError, Object, Result, limits, selector::is_qualified_name, text::cut};

pub const READY: &str = "Ready";
pub const RECONCILING: &str = "Reconciling";
pub const STALLED: &str = "Stalled";
pub const THROTTLED: &str = "Throttled";

/// A condition's `status`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    /// It holds.
    True,
    /// It does not hold.
    False,
    /// It is not known.
    #[default]
    #[serde(other)]
    Unknown,
}

impl From<bool> for State {
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}

/// One entry of `status.conditions`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Condition {
    /// The condition's type, such as `Ready`.
    #[serde(rename = "type")]
    pub name: String,
    /// Whether it holds.
    pub status: State,
    /// A CamelCase word.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// For people.
    pub message: String,
    /// The generation of the object that the run read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// When `status` last changed, in RFC 3339.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<String>,
    /// Fields that other writers' conditions have, which must survive our writes.
    #[serde(flatten)]
    other: Map<String, Value>,
}

impl Condition {
    fn same_state(&self, other: &Self) -> bool {
        (self.status, &self.reason, &self.message) == (other.status, &other.reason, &other.message)
    }

    fn list_order(&self) -> (usize, Reverse<i64>, &str) {
        let leading = [STALLED, RECONCILING, READY];
        match leading.iter().position(|name| *name == self.name) {
            Some(rank) => (rank, Reverse(0), ""),
            None => (leading.len(), Reverse(self.observed_generation.unwrap_or(0)), &self.name),
        }
    }
}

/// Reads the conditions in a status, passing over what is no condition.
pub fn read(status: &Map<String, Value>) -> Vec<Condition> {
    let entries = status.get("conditions").and_then(Value::as_array).into_iter().flatten();
    entries.filter_map(|entry| Condition::deserialize(entry).ok()).collect()
}

/// The `Ready` condition, if it is about the object's current spec.
pub fn current_readiness(object: &Object) -> Option<Condition> {
    let is_current = |found: &Condition| found.name == READY && found.observed_generation == object.generation();
    read(&object.status()).into_iter().find(is_current)
}

/// Whether the standard schema accepts the reason.
pub fn is_reason(reason: &str) -> bool {
    reason.len() <= 1024
        && reason.starts_with(|c: char| c.is_ascii_alphabetic())
        && !reason.ends_with([',', ':'])
        && reason.chars().all(|c| c.is_ascii_alphanumeric() || "_,:".contains(c))
}

pub(crate) fn check_reason(reason: &str) -> Result<()> {
    if is_reason(reason) {
        return Ok(());
    }
    Err(HostError::bad_request(format!("{:?} is no reason; use one CamelCase word", cut(reason, 100))))
}

pub(crate) fn check_name(name: &str) -> Result<()> {
    if is_qualified_name(name) {
        return Ok(());
    }
    Err(HostError::bad_request(format!("{:?} is no condition type; use one CamelCase word", cut(name, 100))))
}

/// An object's conditions, as one run edits them.
#[derive(Clone, Debug)]
pub struct Conditions {
    list: Vec<Condition>,
    generation: Option<i64>,
    now: String,
    /// The types that this run set, as against those that an earlier one left.
    fresh: Vec<String>,
}

impl Conditions {
    pub fn new(list: Vec<Condition>, generation: Option<i64>, now_ms: u64) -> Self {
        let second = i64::try_from(now_ms / 1000).unwrap_or_default();
        let now = jiff::Timestamp::from_second(second).unwrap_or_default().to_string();
        Self { list, generation, now, fresh: Vec::new() }
    }

    pub fn list(&self) -> &[Condition] {
        &self.list
    }

    pub fn get(&self, name: &str) -> Option<&Condition> {
        self.list.iter().find(|condition| condition.name == name)
    }

    pub fn set(&mut self, name: &str, status: State, reason: &str, message: &str) {
        let condition = Condition {
            name: name.into(),
            status,
            reason: reason.into(),
            message: cut(message, limits::MESSAGE_BYTES).into(),
            observed_generation: self.generation,
            last_transition_time: Some(self.now.clone()),
            other: Map::new(),
        };
        put(&mut self.list, condition);
        if !self.is_fresh(name) {
            self.fresh.push(name.into());
        }
    }

    pub fn remove(&mut self, name: &str) {
        self.list.retain(|condition| condition.name != name);
        self.fresh.retain(|fresh| fresh != name);
    }

    pub fn mark_reconciling(&mut self, reason: &str, message: &str) {
        self.remove(STALLED);
        self.set(RECONCILING, State::True, reason, message);
    }

    pub fn mark_stalled(&mut self, reason: &str, message: &str) {
        self.remove(RECONCILING);
        self.set(STALLED, State::True, reason, message);
    }

    /// Says that work is under way. With `drift`, what `Ready` said no longer counts.
    pub fn progress(&mut self, drift: bool, reason: &str, message: &str) {
        self.mark_reconciling(reason, message);
        if drift || self.state(READY) == State::Unknown {
            self.set(READY, State::Unknown, reason, message);
        }
    }

    pub fn state(&self, name: &str) -> State {
        self.get(name).map_or(State::Unknown, |condition| condition.status)
    }

    pub fn is_stalled(&self) -> bool {
        self.state(STALLED) == State::True && self.state(RECONCILING) != State::True
    }

    pub fn is_reconciling(&self) -> bool {
        self.state(RECONCILING) == State::True && self.state(STALLED) != State::True
    }

    pub fn is_ready(&self) -> bool {
        self.state(READY) == State::True && !self.is_stalled() && !self.is_reconciling()
    }

    /// Runs `edit` with those of `names` that an earlier run left out of sight.
    pub(crate) fn without_stale<'a>(&mut self, names: impl Iterator<Item = &'a str>, edit: impl FnOnce(&mut Self)) {
        let stale: Vec<&str> = names.filter(|name| !self.is_fresh(name)).collect();
        let hidden: Vec<_> = self.list.extract_if(.., |condition| stale.contains(&condition.name.as_str())).collect();
        edit(self);
        for condition in hidden {
            let replacement = self.get(&condition.name).cloned();
            self.list.retain(|other| other.name != condition.name);
            [Some(condition), replacement].into_iter().flatten().for_each(|condition| put(&mut self.list, condition));
        }
    }

    fn is_fresh(&self, name: &str) -> bool {
        self.fresh.iter().any(|fresh| fresh == name)
    }
}

/// Adds or replaces, keeping the transition time unless the status changes, and sorts.
fn put(list: &mut Vec<Condition>, mut condition: Condition) {
    match list.iter_mut().find(|stored| stored.name == condition.name) {
        Some(stored) => {
            if stored.status == condition.status && stored.last_transition_time.is_some() {
                condition.last_transition_time = stored.last_transition_time.take();
            }
            *stored = condition;
        }
        None => list.push(condition),
    }
    list.sort_by(|a, b| a.list_order().cmp(&b.list_order()));
}
