//! The reconciled object's status: collected during the run, and written in one guarded request.

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{Run, patch::to_tree};
use crate::{
    HostError, Object, Outcome, Result,
    conditions::{self, Condition, Conditions, READY, RECONCILING, STALLED, Source, State, THROTTLED},
    json::{digest, drop_nulls, fingerprint, is_zero, merge_diff},
    limits, names,
    options::{FoldOptions, MirrorOptions},
    reason,
};

const OBSERVED_GENERATION: &str = "observedGeneration";
const LAST_REQUEST: &str = "lastHandledReconcileAt";
const LAST_FORCE: &str = "lastHandledForceAt";
/// In a dropped field's path: every item of a list.
const EACH_ITEM: &str = "[]";

/// The status as this run found or last wrote it, and as it wants it.
#[derive(Clone)]
pub(super) struct Draft {
    fields_before: Map<String, Value>,
    conditions_before: Vec<Condition>,
    fields: Map<String, Value>,
    conditions: Conditions,
}

impl Draft {
    fn is_changed(&self) -> bool {
        self.fields != self.fields_before || self.conditions.list() != self.conditions_before
    }
}

impl Run {
    /// Replaces the status, apart from the conditions and the fields that the engine keeps.
    pub fn set_status(&self, fields: &impl Serialize) -> Result<()> {
        self.spend_on_write()?;
        let mut tree = to_tree(fields)?;
        if tree.to_string().len() > limits::STATUS_BYTES {
            return Err(HostError::limit(format!("a status may have {} bytes", limits::STATUS_BYTES)));
        }
        self.state().secrets.mask_tree(&mut tree);
        let Value::Object(mut fields) = tree else {
            return Err(HostError::bad_request("a status must be a JSON object"));
        };
        drop_nulls(&mut fields);
        fields.remove("conditions");
        self.draft(|draft| {
            for kept in
                [OBSERVED_GENERATION, LAST_REQUEST, LAST_FORCE].iter().filter(|_| self.setup().manifest.keeps_status())
            {
                fields.remove(*kept);
                fields.extend(draft.fields.remove_entry(*kept));
            }
            draft.fields = fields;
        });
        Ok(())
    }

    /// Writes what has been collected now, say before calling an outside system.
    pub async fn flush_status(&self) -> Result<()> {
        self.spend_on_write()?;
        self.draft(|draft| {
            if draft.is_changed() && self.setup().manifest.keeps_status() {
                draft.conditions.mark_unfinished();
            }
        });
        self.write_status().await
    }

    /// One condition, with this run's changes.
    pub fn condition(&self, name: &str) -> Option<Condition> {
        self.draft(|draft| draft.conditions.get(name).cloned())
    }

    /// Sets a condition. The engine stamps its generation and transition time.
    pub fn set_condition(&self, name: &str, state: impl Into<State>, reason: &str, message: &str) -> Result<()> {
        conditions::check_reason(reason)?;
        let (reason, message) = (self.mask(reason), self.mask(message));
        let reason = if conditions::is_reason(&reason) { &reason } else { "Redacted" };
        self.edit_condition(name, |conditions| conditions.set(name, state.into(), reason, &message))
    }

    /// Removes a condition, if it is there.
    pub fn remove_condition(&self, name: &str) -> Result<()> {
        self.spend_on_write()?;
        self.draft(|draft| draft.conditions.remove(name));
        Ok(())
    }

    /// Folds the object's other conditions into one.
    pub fn summarize(&self, into: &str, options: FoldOptions) -> Result<()> {
        let options = self.with_declared_polarity(options)?;
        self.edit_condition(into, |conditions| {
            // What the engine wrote about an earlier run says nothing about this one.
            let earlier =
                [READY, RECONCILING, STALLED, THROTTLED].into_iter().filter(|_| self.setup().manifest.keeps_status());
            conditions.without_stale(earlier, |conditions| {
                conditions.summarize(into, self.0.kind.name(), self.subject().key().name(), &options);
            });
        })
    }

    /// Copies another object's `Ready` condition.
    pub fn mirror(&self, into: &str, source: &impl Serialize, options: MirrorOptions) -> Result<()> {
        options.fallback.iter().try_for_each(|fallback| conditions::check_reason(&fallback.reason))?;
        let source = self.source(source)?;
        self.edit_condition(into, |conditions| conditions.mirror(into, &source, &options))
    }

    /// Folds other objects' conditions into one.
    pub fn aggregate(&self, into: &str, sources: &[impl Serialize], options: FoldOptions) -> Result<()> {
        let options = self.with_declared_polarity(options)?;
        let sources = sources.iter().map(|source| self.source(source)).collect::<Result<Vec<_>>>()?;
        self.edit_condition(into, |conditions| conditions.aggregate(into, &sources, &options))
    }

    /// Whether this run answers a force request: `reconcile.fluxcd.io/forceAt` equal to
    /// `reconcile.fluxcd.io/requestedAt`, and neither handled yet.
    pub fn is_forced(&self) -> bool {
        let subject = self.subject();
        subject.annotation(names::FORCE_AT_ANNOTATION).is_some_and(|token| {
            let status = subject.status();
            let unhandled = |field: &str| status.get(field).and_then(Value::as_str) != Some(&token);
            subject.annotation(names::REQUESTED_AT_ANNOTATION).as_ref() == Some(&token)
                && unhandled(LAST_REQUEST)
                && unhandled(LAST_FORCE)
        })
    }

    fn source(&self, object: &impl Serialize) -> Result<Source> {
        let mut source = Source::of(&to_tree(object)?);
        for condition in &mut source.conditions {
            condition.message = self.mask(std::mem::take(&mut condition.message));
        }
        Ok(source)
    }

    fn with_declared_polarity(&self, mut options: FoldOptions) -> Result<FoldOptions> {
        let lists = [
            &options.conditions,
            &options.negative_polarity,
            &options.step_counter_if_only,
            &options.counter_if_only,
            &options.source_ref_if,
        ];
        if lists.iter().any(|types| types.len() > limits::CONDITIONS) {
            return Err(HostError::limit(format!("an option may list {} condition types", limits::CONDITIONS)));
        }
        options.negative_polarity.extend(self.setup().manifest.conditions.negative.iter().cloned());
        options.negative_polarity.extend([RECONCILING, STALLED, THROTTLED].map(String::from));
        Ok(options)
    }

    fn edit_condition(&self, name: &str, edit: impl FnOnce(&mut Conditions)) -> Result<()> {
        self.spend_on_write()?;
        conditions::check_name(name)?;
        self.draft(|draft| {
            if draft.conditions.list().len() >= limits::CONDITIONS && draft.conditions.get(name).is_none() {
                return Err(HostError::limit(format!("an object may have {} conditions", limits::CONDITIONS)));
            }
            edit(&mut draft.conditions);
            Ok(())
        })
    }

    fn draft<T>(&self, with: impl FnOnce(&mut Draft) -> T) -> T {
        with(self.state().status.get_or_insert_with(|| {
            let mut fields = self.subject().status();
            let list = conditions::read(&fields);
            fields.remove("conditions");
            let conditions = Conditions::new(list.clone(), self.subject().generation(), self.now_ms());
            Draft { fields_before: fields.clone(), conditions_before: list, fields, conditions }
        }))
    }

    /// Puts the outcome into the status, if the engine keeps it.
    pub(crate) fn settle_status(&self, outcome: Outcome) -> Outcome {
        if !self.setup().manifest.keeps_status() {
            return outcome;
        }
        let subject = self.subject();
        self.draft(|draft| {
            match &self.input().throttled {
                Some(why) => draft.conditions.set(THROTTLED, State::True, "Fight", why),
                None => draft.conditions.remove(THROTTLED),
            }
            let settled = draft.conditions.settle(outcome);
            if let (true, Some(generation)) = (settled.observed, subject.generation()) {
                draft.fields.insert(OBSERVED_GENERATION.into(), generation.into());
            }
            for (annotation, field) in
                [(names::REQUESTED_AT_ANNOTATION, LAST_REQUEST), (names::FORCE_AT_ANNOTATION, LAST_FORCE)]
            {
                draft.fields.extend(subject.annotation(annotation).map(|token| (field.into(), token.into())));
            }
            settled.outcome
        })
    }

    /// Forgets what the reconciler collected and has not been written.
    pub(crate) fn discard_status(&self) {
        self.draft(|draft| {
            draft.fields = draft.fields_before.clone();
            draft.conditions =
                Conditions::new(draft.conditions_before.clone(), self.subject().generation(), self.now_ms());
        });
    }

    pub(crate) async fn write_status(&self) -> Result<()> {
        let Some(draft) = self.state().status.clone().filter(Draft::is_changed) else { return Ok(()) };
        let sent = self.edit_subject(Some("status"), |latest| {
            let patch = self.status_patch(&draft, latest)?;
            let memo = status_memo(&patch, latest);
            if !patch.is_empty() && self.input().memo.holds(memo) {
                self.state().memo.push(memo);
                return Ok(None);
            }
            Ok((!patch.is_empty()).then(|| json!({"status": patch})))
        });
        if sent.await? {
            self.learn_from_reply(&draft);
        }
        self.draft(|current| {
            current.conditions_before = draft.conditions.list().to_vec();
            current.fields_before = draft.fields;
        });
        Ok(())
    }

    /// This run's changes as a merge patch on `latest`'s status.
    fn status_patch(&self, draft: &Draft, latest: &Object) -> Result<Map<String, Value>> {
        let manifest = &self.setup().manifest;
        let owns = |name: &str| {
            manifest.conditions.owned.iter().any(|owned| owned == name)
                || (manifest.keeps_status() && [READY, RECONCILING, STALLED, THROTTLED].contains(&name))
        };
        let stored = latest.status();
        let theirs = conditions::read(&stored);
        let merged = draft.conditions.merge_into(&draft.conditions_before, theirs.clone(), owns);
        let merged =
            merged.map_err(|conflict| HostError::new(409, reason::CONDITION_CONFLICT, conflict.to_string()))?;

        let mut wanted = Value::Object(stored.clone());
        json_patch::merge(&mut wanted, &merge_diff(&draft.fields_before, &draft.fields).into());
        if merged != theirs {
            wanted["conditions"] = to_tree(&merged)?;
        }
        self.input().dropped_fields.iter().for_each(|path| remove_path(&mut wanted, path));
        Ok(wanted.as_object().map(|wanted| merge_diff(&stored, wanted)).unwrap_or_default())
    }

    /// The server drops fields that the schema lacks, and answers 200 all the same.
    fn learn_from_reply(&self, draft: &Draft) {
        let reply = self.state().latest.clone();
        let Some(unapplied) = self.status_patch(draft, &reply).ok().filter(|patch| !patch.is_empty()) else { return };
        let mut state = self.state();
        state.memo.push(status_memo(&unapplied, &reply));
        find_dropped(&unapplied.into(), &reply.status().into(), &mut Vec::new(), &mut state.dropped_fields);
    }
}

fn status_memo(patch: &Map<String, Value>, stored: &Object) -> u64 {
    if patch.is_empty() { 0 } else { fingerprint(&[&digest(patch), stored.resource_version().as_bytes()]) }
}

fn find_dropped(sent: &Value, stored: &Value, path: &mut Vec<String>, dropped: &mut Vec<Vec<String>>) {
    let pairs: Vec<(&str, &Value, &Value)> = match (sent, stored) {
        (Value::Object(sent), Value::Object(_)) => {
            sent.iter().map(|(key, value)| (key.as_str(), value, &stored[key])).collect()
        }
        (Value::Array(sent), Value::Array(stored)) => sent.iter().zip(stored).map(|(a, b)| (EACH_ITEM, a, b)).collect(),
        // Built-in kinds leave zero values out, which says nothing about their schema.
        (_, Value::Null) if !is_zero(sent) && !dropped.contains(path) => return dropped.push(path.clone()),
        _ => return,
    };
    for (step, sent, stored) in pairs {
        path.push(step.into());
        find_dropped(sent, stored, path, dropped);
        path.pop();
    }
}

fn remove_path(tree: &mut Value, path: &[String]) {
    match (tree, path) {
        (Value::Object(map), [last]) => drop(map.remove(last)),
        (Value::Object(map), [step, rest @ ..]) => {
            map.get_mut(step).into_iter().for_each(|inner| remove_path(inner, rest))
        }
        (Value::Array(items), [_, rest @ ..]) => items.iter_mut().for_each(|item| remove_path(item, rest)),
        _ => {}
    }
}
