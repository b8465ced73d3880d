//! What a controller would do to the live objects: one dry run of each.

use std::{fmt, sync::Arc};

use futures::StreamExt;
use serde::Serialize;
use serde_json::Value;
use trimtab_core::{
    Object, ObjectRef, Outcome, Result, Setup, Verdict,
    conditions::{self, READY, State},
    dry_run::{DryRun, Effect},
    names, reason,
};

use super::{ControllerSpec, Direct, guarded::Guarded, worker::new_input};

const RUNS_AT_ONCE: usize = 8;
/// The server's bookkeeping, which differs between a rehearsal and the real write.
const BOOKKEEPING: [&str; 5] = ["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"];

#[derive(Serialize)]
pub(crate) struct Forecast {
    #[serde(rename = "object")]
    pub subject: ObjectRef,
    #[serde(serialize_with = "super::journal::as_shown")]
    pub outcome: Outcome,
    /// It is Ready, and would fail or stall.
    pub breaks: bool,
    /// The run needed a call that a dry run does not make, so its changes may be incomplete.
    pub undecided: bool,
    pub changes: Vec<Change>,
    /// What the API server forbade, if anything.
    #[serde(skip)]
    pub denied: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Consequence {
    Create,
    Change,
    Delete,
    /// Only the reconciled object's status changes.
    Status,
}

/// Secret values are masked in both sides.
#[derive(Serialize)]
pub(crate) struct Change {
    #[serde(rename = "action")]
    pub consequence: Consequence,
    #[serde(rename = "object")]
    pub target: ObjectRef,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subresource: Option<String>,
    pub before: Value,
    pub after: Value,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.consequence {
            Consequence::Create => "create",
            Consequence::Change => "change",
            Consequence::Delete => "delete",
            Consequence::Status => "change the status of",
        };
        let part = self.subresource.as_ref().map(|name| format!("the {name} of ")).unwrap_or_default();
        write!(f, "{verb} {part}{}", self.target)
    }
}

#[derive(Default, Serialize)]
pub(crate) struct Tally {
    pub objects: usize,
    pub created: usize,
    pub changed: usize,
    pub deleted: usize,
    pub statuses: usize,
    pub failing: usize,
    pub undecided: usize,
}

impl Tally {
    pub fn count(&mut self, forecast: &Forecast) {
        self.objects += 1;
        self.failing += usize::from(forecast.breaks);
        self.undecided += usize::from(forecast.undecided);
        for change in &forecast.changes {
            *match change.consequence {
                Consequence::Create => &mut self.created,
                Consequence::Change => &mut self.changed,
                Consequence::Delete => &mut self.deleted,
                Consequence::Status => &mut self.statuses,
            } += 1;
        }
    }
}

/// Gives `each` a forecast for every object, in the order of their keys. It fails if the cluster
/// could not say, since a forecast that is missing would pass for no change.
pub(crate) async fn preview(
    spec: &ControllerSpec,
    backend: &Direct,
    each: &mut (dyn FnMut(Forecast) + Send),
) -> Result<()> {
    let setup = Arc::new(Setup { dry_run: true, ..spec.setup.clone() });
    let (subject, backend) = (&setup.manifest.subject, backend.with_snapshot(&setup.names.label));
    let mut objects = backend.subjects(&subject.kind()).await?;
    objects.retain(|object| subject.selects(object) || object.has_finalizer(&setup.names.finalizer));
    let runs: Vec<_> =
        objects.into_iter().map(|object| || Box::pin(forecast(spec, &setup, &backend, object))).collect();
    let mut runs = runs.into_iter();
    let mut running = futures::stream::FuturesOrdered::new();
    loop {
        running.extend(runs.by_ref().take(RUNS_AT_ONCE - running.len()).map(|begin| begin()));
        let Some(forecast) = running.next().await else { return Ok(()) };
        each(forecast?);
    }
}

async fn forecast(spec: &ControllerSpec, setup: &Arc<Setup>, backend: &Direct, object: Object) -> Result<Forecast> {
    let subject = setup.manifest.subject.kind().at(object.key());
    let ready = conditions::read(&object.status()).into_iter().find(|condition| condition.name == READY);
    // Where the engine keeps no status, nothing tells a new failure from an old one.
    let was_ready = !setup.manifest.keeps_status() || ready.is_some_and(|ready| ready.status == State::True);
    let dry_run = Arc::new(DryRun::new(backend.for_object(object.key())));
    dry_run.note_secrets(&subject.kind, std::slice::from_ref(&object));
    let outcome =
        trimtab_core::execute(&Guarded(spec), dry_run.clone(), setup.clone(), new_input(object)).await.outcome;
    dry_run.outage().map_or(Ok(()), Err)?;
    let undecided = outcome.reason == reason::DRY_RUN;
    let mut changes = Vec::new();
    for effect in dry_run.effects() {
        changes.extend(
            change(effect, &subject, &dry_run)?
                .filter(|change| !undecided || change.consequence != Consequence::Status),
        );
    }
    let breaks = was_ready && !undecided && matches!(outcome.verdict, Verdict::Failed | Verdict::Stalled);
    Ok(Forecast { subject, outcome, breaks, undecided, changes, denied: dry_run.denial().map(|error| error.message) })
}

fn change(effect: Effect, subject: &ObjectRef, dry_run: &DryRun) -> Result<Option<Change>> {
    let content = |side: &Option<Object>| -> Result<Value> {
        let mut tree: Value = side.as_ref().map(Object::parse).transpose()?.unwrap_or_default();
        tree.get_mut("metadata")
            .and_then(Value::as_object_mut)
            .into_iter()
            .for_each(|metadata| metadata.retain(|key, _| !BOOKKEEPING.contains(&key.as_str())));
        Ok(tree)
    };
    let (mut before, mut after) = (content(&effect.before)?, content(&effect.after)?);
    let same_apart_from = |path: &[&str]| without(&before, path) == without(&after, path);
    let hash = ["metadata", "annotations", names::HASH_ANNOTATION];
    let replaced = effect.before.as_ref().zip(effect.after.as_ref()).is_some_and(|(old, new)| old.uid() != new.uid());
    let consequence = match (&before, &after) {
        _ if replaced || effect.subresource.as_deref() == Some("eviction") => Consequence::Delete,
        _ if before == after => return Ok(None),
        (Value::Null, _) => Consequence::Create,
        (_, Value::Null) => Consequence::Delete,
        _ if effect.target == *subject && same_apart_from(&["status"]) => Consequence::Status,
        _ => Consequence::Change,
    };
    if !same_apart_from(&hash) {
        (before, after) = (without(&before, &hash), without(&after, &hash));
    }
    dry_run.mask(&effect, &mut before, &mut after);
    Ok(Some(Change { consequence, target: effect.target, subresource: effect.subresource, before, after }))
}

fn without(tree: &Value, path: &[&str]) -> Value {
    let mut tree = tree.clone();
    if let Some((last, way)) = path.split_last() {
        way.iter()
            .try_fold(&mut tree, |part, step| part.get_mut(*step))
            .and_then(|part| part.as_object_mut()?.remove(*last));
    }
    tree
}
