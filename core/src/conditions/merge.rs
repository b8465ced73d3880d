//! The three-way merge that lets several writers share one list of conditions.

use super::{Condition, Conditions, put};

/// Another writer changed a condition that this run changed too, and does not own.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "cannot {operation} the condition {name}: another writer changed it; list it in conditions.owned to overrule them"
)]
pub struct Conflict {
    pub name: String,
    pub operation: &'static str,
}

impl Conditions {
    /// Applies what changed since `before` to `latest`.
    pub fn merge_into(
        &self,
        before: &[Condition],
        mut latest: Vec<Condition>,
        owns: impl Fn(&str) -> bool,
    ) -> Result<Vec<Condition>, Conflict> {
        fn find<'a>(list: &'a [Condition], name: &str) -> Option<&'a Condition> {
            list.iter().find(|condition| condition.name == name)
        }
        for after in &self.list {
            let old = find(before, &after.name);
            if old == Some(after) {
                continue;
            }
            let theirs = find(&latest, &after.name);
            if owns(&after.name) || theirs == old {
                put(&mut latest, after.clone());
            } else if !theirs.is_some_and(|theirs| theirs.same_state(after)) {
                let operation = if old.is_some() { "change" } else { "add" };
                return Err(Conflict { name: after.name.clone(), operation });
            }
        }
        for old in before.iter().filter(|old| self.get(&old.name).is_none()) {
            if !owns(&old.name) && find(&latest, &old.name).is_some_and(|theirs| !theirs.same_state(old)) {
                return Err(Conflict { name: old.name.clone(), operation: "remove" });
            }
            latest.retain(|condition| condition.name != old.name);
        }
        Ok(latest)
    }
}
