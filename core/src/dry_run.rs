//! A backend that stores nothing. The server rehearses each write, and later reads see the result.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
};

use async_trait::async_trait;
use serde_json::{Map, Value, json};

use crate::{
    Backend, HostError, Kind, Object, ObjectRef, Result,
    backend::{Answer, Call, Query, Verb, Write},
    json::merge_diff,
    names,
    options::PatchType,
    reason,
    redact::{self, Secrets},
};

/// What would become of one object. At least one side is there.
#[derive(Clone, Debug)]
pub struct Effect {
    pub target: ObjectRef,
    /// Set if the sides are a subresource, such as a Scale, and not the object.
    pub subresource: Option<String>,
    pub before: Option<Object>,
    pub after: Option<Object>,
}

pub struct DryRun {
    inner: Arc<dyn Backend>,
    overlay: Mutex<BTreeMap<(ObjectRef, Option<String>), Effect>>,
    secrets: Mutex<Secrets>,
    outage: OnceLock<HostError>,
    denial: OnceLock<HostError>,
}

impl DryRun {
    pub fn new(inner: Arc<dyn Backend>) -> Self {
        Self {
            inner,
            overlay: Mutex::default(),
            secrets: Mutex::default(),
            outage: OnceLock::new(),
            denial: OnceLock::new(),
        }
    }

    /// Sorted by target. A write that changed nothing is among them.
    pub fn effects(&self) -> Vec<Effect> {
        self.overlay().values().filter(|effect| effect.before.is_some() || effect.after.is_some()).cloned().collect()
    }

    /// The first time that the server gave no answer. The run then says little about the reconciler.
    pub fn outage(&self) -> Option<HostError> {
        self.outage.get().cloned()
    }

    /// The first time that the identity lacked a right.
    pub fn denial(&self) -> Option<HostError> {
        self.denial.get().cloned()
    }

    pub fn note_secrets(&self, kind: &Kind, objects: &[Object]) {
        // The run fails at the same limit.
        objects.iter().filter(|_| kind.is_secret()).try_for_each(|secret| self.secrets().saw(secret)).ok();
    }

    /// Hides Secret values in both sides of an effect, and keeps visible which of them differ.
    pub fn mask(&self, effect: &Effect, before: &mut Value, after: &mut Value) {
        if effect.target.kind.is_secret() || effect.subresource.as_deref() == Some("token") {
            redact::hide_data(before, after);
        }
        [before, after].into_iter().for_each(|side| self.secrets().mask_tree(side));
    }

    fn secrets(&self) -> MutexGuard<'_, Secrets> {
        self.secrets.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn noted(&self, kind: &Kind, answer: Result<Answer>) -> Result<Answer> {
        match &answer {
            Ok(Answer::Objects(objects)) => self.note_secrets(kind, objects),
            Err(error) if matches!(error.code, 429 | 502..=504) => drop(self.outage.set(error.clone())),
            // Admission, such as a quota, forbids too, and would forbid the real write.
            Err(error) if error.is(reason::FORBIDDEN) && error.message.contains("\" cannot ") => {
                drop(self.denial.set(error.clone()))
            }
            _ => {}
        }
        answer
    }

    async fn ask(&self, query: &Query) -> Result<Answer> {
        self.noted(query.kind(), self.inner.read(query.clone()).await)
    }

    fn overlay(&self) -> MutexGuard<'_, BTreeMap<(ObjectRef, Option<String>), Effect>> {
        self.overlay.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn effect_on(&self, target: &ObjectRef, subresource: Option<String>) -> Option<Effect> {
        self.overlay().get(&(target.clone(), subresource)).cloned()
    }

    /// `found` as it would be after this run's writes.
    fn overlaid(&self, kind: &Kind, found: Vec<Object>, belongs: impl Fn(&Object, bool) -> bool) -> Answer {
        let mut by_key: BTreeMap<_, _> = found.into_iter().map(|object| (object.key().clone(), object)).collect();
        for effect in self.overlay().values().filter(|it| it.target.kind == *kind && it.subresource.is_none()) {
            let was_found = by_key.remove(&effect.target.key()).is_some();
            let after = effect.after.iter().filter(|after| belongs(after, was_found));
            by_key.extend(after.map(|after| (after.key().clone(), after.clone())));
        }
        Answer::Objects(by_key.into_values().collect())
    }

    async fn rehearse(&self, write: &Write) -> Result<Option<Object>> {
        match self.noted(&write.target.kind, self.inner.call(Call::Rehearse(write.clone())).await) {
            Err(error) if error.is(reason::NOT_FOUND) && self.makes_namespace_of(&write.target) => imagine(None, write),
            answer => Ok(answer?.objects().pop()),
        }
    }

    fn makes_namespace_of(&self, target: &ObjectRef) -> bool {
        let namespace = Kind::new("v1", "Namespace").named(target.namespace.clone().unwrap_or_default());
        self.effect_on(&namespace, None).is_some_and(|effect| effect.before.is_none())
    }

    async fn first_write(&self, write: &Write, subresource: Option<String>) -> Result<Effect> {
        let mut target = write.target.clone();
        let before = match write.verb {
            Verb::Create(_) => None,
            // Without the right to read it, its change looks like a creation.
            _ => {
                let query = Query::Get { target: target.clone(), live: true, subresource: subresource.clone() };
                self.ask(&query).await.ok().and_then(|answer| answer.objects().pop())
            }
        };
        let after = self.rehearse(write).await?;
        if let Some(created) = after.as_ref().filter(|_| target.name.is_empty()) {
            target.name = created.key().name().into();
        }
        let deleted = matches!(write.verb, Verb::Delete { .. }).then(|| Object::placeholder(&target.key()));
        Ok(Effect { target, subresource, before: before.or(deleted), after })
    }

    /// The server has not seen the earlier writes, so what it makes of this one is laid over them.
    async fn further_write(&self, write: &Write, earlier: Effect) -> Result<Effect> {
        let mut after = imagine(earlier.after.as_ref(), write)?;
        if let (Some(stored), Some(known), Some(imagined)) = (&earlier.before, &earlier.after, &after)
            && stored.uid() == known.uid()
            && let Some(reply) = self.rehearse(write).await?
        {
            let mut tree = imagined.to_tree()?;
            json_patch::merge(&mut tree, &merge_diff(&members(stored)?, &members(&reply)?).into());
            after = Some(Object::from_tree(&tree)?);
        }
        Ok(Effect { after, ..earlier })
    }
}

fn members(object: &Object) -> Result<Map<String, Value>> {
    Ok(object.to_tree()?.as_object().cloned().unwrap_or_default())
}

/// What a write would make of an object that the server cannot be asked about.
fn imagine(known: Option<&Object>, write: &Write) -> Result<Option<Object>> {
    let mut tree = known.map_or_else(|| Ok(json!({"metadata": {"uid": "dry-run"}})), Object::to_tree)?;
    match (&write.verb, known) {
        (Verb::Delete { .. }, Some(_)) => return Ok(None),
        (Verb::Create(_), Some(_)) if write.subresource.is_none() => {
            return Err(HostError::new(409, "AlreadyExists", format!("{} exists already", write.target)));
        }
        (Verb::Patch { how: PatchType::Json, body, .. }, Some(_)) => {
            let operations: Vec<json_patch::PatchOperation> = serde_json::from_value(body.clone()).unwrap_or_default();
            // A few copies can double a tree again and again.
            if !operations.iter().any(|operation| matches!(operation, json_patch::PatchOperation::Copy(_))) {
                json_patch::patch(&mut tree, &operations).ok();
            }
        }
        (Verb::Create(body) | Verb::Patch { how: PatchType::Apply, body, .. }, _)
        | (Verb::Patch { body, .. }, Some(_)) => json_patch::merge(&mut tree, body),
        _ => return Err(HostError::new(404, reason::NOT_FOUND, format!("{} does not exist", write.target))),
    }
    if known.is_none() {
        json_patch::merge(&mut tree, &json!({"metadata": {"managedFields": [{"manager": write.manager}]}}));
    }
    Object::from_tree(&tree).map(Some)
}

#[async_trait]
impl Backend for DryRun {
    async fn read(&self, query: Query) -> Result<Answer> {
        if let Query::Get { target, subresource: None, .. } | Query::Child(target) | Query::Refresh(target) = &query
            && let Some(effect) = self.effect_on(target, None)
        {
            return Ok(Answer::one(effect.after));
        }
        let answer = self.ask(&query).await?;
        Ok(match &query {
            Query::List { kind, filter, .. } => self.overlaid(kind, answer.objects(), |object, was_found| {
                filter.admits(object) && (was_found || filter.index.is_none())
            }),
            Query::Children { kind, parent_uid, .. } => self.overlaid(kind, answer.objects(), |object, _| {
                object.label(names::PARENT_UID_LABEL).as_ref() == Some(parent_uid)
            }),
            _ => answer,
        })
    }

    async fn write(&self, write: Write) -> Result<Option<Object>> {
        let subresource = write.subresource.clone().filter(|name| name != "status");
        let effect = match self.effect_on(&write.target, subresource.clone()) {
            Some(earlier) => self.further_write(&write, earlier).await?,
            None => self.first_write(&write, subresource.clone()).await?,
        };
        self.overlay().insert((effect.target.clone(), subresource), effect.clone());
        Ok(effect.after)
    }

    async fn call(&self, call: Call) -> Result<Answer> {
        match call {
            Call::Send(request) if !request.is_safe() => Err(HostError::new(
                403,
                reason::DRY_RUN,
                format!("a dry run sends only GET and HEAD, not {} {}", request.method, request.place()),
            )),
            Call::StartWatch(_) | Call::StopWatch(_) => Ok(Answer::Flag(true)),
            call => self.inner.call(call).await,
        }
    }
}
