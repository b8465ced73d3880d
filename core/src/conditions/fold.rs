//! Summary, aggregate and mirror: one condition made from others.

use serde_json::Value;

use super::{Condition, Conditions, READY, State};
use crate::options::{FoldOptions, MirrorOptions};

/// An object whose conditions are folded.
#[derive(Clone, Debug)]
pub struct Source {
    pub kind: String,
    pub name: String,
    pub conditions: Vec<Condition>,
}

impl Source {
    pub fn of(object: &Value) -> Self {
        Self {
            kind: object["kind"].as_str().unwrap_or_default().into(),
            name: object["metadata"]["name"].as_str().unwrap_or_default().into(),
            conditions: object["status"].as_object().map(super::read).unwrap_or_default(),
        }
    }
}

#[derive(Clone, Copy)]
struct Member<'a> {
    condition: &'a Condition,
    source: &'a Source,
    negative: bool,
}

impl Member<'_> {
    fn group(&self) -> (State, bool) {
        (self.condition.status, self.negative)
    }

    /// Lower is worse, and the worst group wins.
    fn rank(&self) -> u8 {
        match self.group() {
            (State::True, true) => 0,
            (State::False, false) => 1,
            (State::True, false) => 2,
            (State::False, true) => 3,
            (State::Unknown, _) => 4,
        }
    }
}

impl Conditions {
    /// Folds the object's other conditions into `target`.
    pub fn summarize(&mut self, target: &str, kind: &str, name: &str, options: &FoldOptions) {
        let conditions: Vec<_> = self.list.iter().filter(|c| c.name != target).cloned().collect();
        let lengths = [options.step_counter_if_only.len(), options.conditions.len(), conditions.len()];
        let steps = lengths.into_iter().find(|length| *length > 0).unwrap_or(0);
        self.fold(target, &[Source { kind: kind.into(), name: name.into(), conditions }], steps, options);
    }

    /// Folds other objects' conditions into `target`.
    pub fn aggregate(&mut self, target: &str, sources: &[Source], options: &FoldOptions) {
        self.fold(target, sources, sources.len(), options);
    }

    /// Copies the source's `Ready` into `target`.
    pub fn mirror(&mut self, target: &str, source: &Source, options: &MirrorOptions) {
        match (source.conditions.iter().find(|c| c.name == READY), &options.fallback) {
            (Some(ready), _) => self.set(target, ready.status, usable_reason(ready), &ready.message),
            (None, Some(fallback)) => self.set(target, fallback.status.into(), &fallback.reason, &fallback.message),
            (None, None) => {}
        }
    }

    fn fold(&mut self, target: &str, sources: &[Source], total: usize, options: &FoldOptions) {
        let is_negative = |name: &str| options.negative_polarity.iter().any(|listed| listed == name);
        let inputs: Vec<Member> = sources
            .iter()
            .flat_map(|source| source.conditions.iter().map(move |condition| (source, condition)))
            .filter(|(_, condition)| options.conditions.is_empty() || options.conditions.contains(&condition.name))
            .map(|(source, condition)| Member { condition, source, negative: is_negative(&condition.name) })
            .collect();
        let generation = |member: &Member| member.condition.observed_generation.unwrap_or(0);
        let latest = inputs.iter().map(generation).max();
        let grouped =
            || inputs.iter().filter(|member| !options.latest_generation || Some(generation(member)) == latest);

        let Some(worst) = grouped().min_by_key(|member| member.rank()) else { return };
        let winners = || grouped().filter(|member| member.group() == worst.group());
        let leading = &winners().min_by_key(|member| member.condition.list_order()).unwrap_or(worst).condition.name;
        let preferred = options.conditions.iter().find(|name| winners().any(|member| member.condition.name == **name));
        let of_chosen_type = winners().filter(|member| member.condition.name == *preferred.unwrap_or(leading));
        let chosen = of_chosen_type.min_by_key(|member| &member.source.name).unwrap_or(worst);

        let status = match worst.condition.status {
            State::Unknown => State::Unknown,
            known => State::from((known == State::True) == (worst.negative == is_negative(target))),
        };
        let only = |types: &[String]| types.is_empty() || inputs.iter().all(|m| types.contains(&m.condition.name));
        let mut message = if options.step_counter && only(&options.step_counter_if_only) {
            let completed = grouped().filter(|member| member.group() == (State::True, false)).count();
            format!("{completed} of {total} completed")
        } else if options.counter && only(&options.counter_if_only) {
            format!("{} of {total} {leading}", winners().count())
        } else {
            chosen.condition.message.clone()
        };
        let mut reason = usable_reason(chosen.condition).to_owned();
        if options.source_ref || inputs.iter().any(|member| options.source_ref_if.contains(&member.condition.name)) {
            let Source { kind, name, .. } = chosen.source;
            if !options.source_ref_in_reason {
                message = format!("{kind}/{name}: {message}");
            } else if !reason.contains('@') {
                reason = format!("{reason} @ {kind}/{name}");
            }
        }
        self.set(target, status, &reason, &message);
    }
}

/// Built-in kinds leave the reason out, and the standard schema requires one.
fn usable_reason(condition: &Condition) -> &str {
    if condition.reason.is_empty() { "Unspecified" } else { &condition.reason }
}
