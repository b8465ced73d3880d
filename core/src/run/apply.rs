//! Applying a child: never taking what is another's, and never sending what changes nothing.

use serde::Serialize;
use serde_json::{Map, Value};

use super::{
    Run,
    children::is_retained,
    patch::{place, to_tree},
};
use crate::{
    HostError, Object, ObjectRef, Result,
    backend::{Query, Verb, Write},
    drift,
    json::{fingerprint, object_at},
    limits, names,
    options::{ApplyOptions, DeleteOptions, PatchType, Update},
    reason,
    report::Action,
};

/// No stored object has this version, so an apply that carries it can only create.
const CREATE_ONLY: &str = "1";

impl Run {
    /// Makes `body` a child of the reconciled object and returns it as stored. A change to the
    /// child wakes the parent.
    pub async fn apply(&self, body: &impl Serialize, options: ApplyOptions) -> Result<Object> {
        self.apply_tree(to_tree(body)?, options).await
    }

    #[doc(hidden)]
    pub async fn apply_tree(&self, body: Value, options: ApplyOptions) -> Result<Object> {
        self.spend_on_write()?;
        let (target, mut body) = self.open_body(body)?;
        if target.name.is_empty() {
            return Err(HostError::bad_request(format!(
                "the {} needs metadata.name; derive it from the parent's",
                target.kind.name()
            )));
        }
        let target = self.locate_child(target, true).await?;
        if self.is_subject(&target.kind, &target.key()) {
            return Err(HostError::bad_request("an object cannot be its own child; use patch"));
        }
        self.state().wanted.insert(target.clone());
        let mut live = self.0.backend.read(Query::Child(target.clone())).await?.objects().pop();
        drift::normalise(&mut body, &target.kind);
        place(&mut body, &target);
        self.mark_as_child(&mut body, &target, options.retain).await?;
        let digest = drift::seal(&mut body, &target.kind);
        let memo_of =
            |stored: &Object| fingerprint(&[&digest, stored.uid().as_bytes(), stored.resource_version().as_bytes()]);
        let manager = self.child_manager();

        for attempt in 1..=limits::WRITE_ATTEMPTS {
            if let Some(stored) = &live {
                self.check_may_take(&target, stored, &manager, options.adopt).await?;
                let leave = options.update == Update::Never
                    && self.controls(stored, &manager)
                    && is_retained(stored) == options.retain;
                if leave || self.input().memo.holds(memo_of(stored)) || drift::is_settled(&body, stored, &manager) {
                    self.record(Action::Skipped, &target, None);
                    self.saw(&target.kind, std::slice::from_ref(stored))?;
                    self.state().memo.extend((!leave).then(|| memo_of(stored)));
                    return Ok(stored.clone());
                }
            }
            let sent = match &live {
                Some(stored) if options.update == Update::Never => {
                    self.send_marks(&target, &body, stored, &manager).await
                }
                _ => self.send_apply(&target, body.clone(), live.as_ref(), &manager).await,
            };
            let error = match sent {
                Ok(stored) => {
                    let was_applied = live.is_none() || options.update != Update::Never;
                    self.state().memo.extend(was_applied.then(|| memo_of(&stored)));
                    return Ok(stored);
                }
                Err(error) => error,
            };
            match &live {
                _ if error.is_stale() => self.pause_before(attempt).await?,
                Some(stored) if error.code == 422 && options.update == Update::Recreate && is_immutable(&error) => {
                    self.delete_exactly(target.clone(), Some(stored.uid().into()), DeleteOptions::new()).await?;
                }
                _ => {
                    self.state().met_immutable |= live.is_some() && error.code == 422;
                    return Err(error);
                }
            }
            live = self.0.backend.read(Query::Refresh(target.clone())).await?.objects().pop();
        }
        Err(HostError::new(409, reason::CONFLICT, format!("{target} kept changing while it was applied")))
    }

    async fn send_apply(
        &self,
        target: &ObjectRef,
        mut body: Map<String, Value>,
        live: Option<&Object>,
        manager: &str,
    ) -> Result<Object> {
        let metadata = object_at(&mut body, "metadata");
        metadata.insert("resourceVersion".into(), live.map_or(CREATE_ONLY, Object::resource_version).into());
        metadata.extend(live.map(|stored| ("uid".into(), stored.uid().into())));
        let verb = Verb::Patch { how: PatchType::Apply, body: body.into(), force: live.is_some() };
        let action = if live.is_some() { Action::Changed } else { Action::Created };
        self.send_for_object(action, Write { target: target.clone(), subresource: None, manager: manager.into(), verb })
            .await
    }

    /// Makes `stored` a child without touching its content, which an apply would replace.
    async fn send_marks(
        &self,
        target: &ObjectRef,
        body: &Map<String, Value>,
        stored: &Object,
        manager: &str,
    ) -> Result<Object> {
        let mut metadata = body.get("metadata").and_then(Value::as_object).cloned().unwrap_or_default();
        metadata.retain(|key, _| matches!(key.as_str(), "labels" | "annotations" | "ownerReferences"));
        for marks in ["labels", "annotations"] {
            object_at(&mut metadata, marks)
                .retain(|key, _| key.starts_with(names::DOMAIN) && key != names::HASH_ANNOTATION);
        }
        object_at(&mut metadata, "annotations").entry(names::RETAIN_ANNOTATION).or_insert(Value::Null);
        let (tree, own) = (stored.parse::<Value>()?, metadata.remove("ownerReferences").unwrap_or_default());
        let others = tree["metadata"]["ownerReferences"].as_array().into_iter().flatten();
        let others = others.filter(|owner| owner["controller"] != true && owner["uid"] != self.subject().uid());
        metadata
            .insert("ownerReferences".into(), own.as_array().into_iter().flatten().chain(others).cloned().collect());
        metadata.insert("resourceVersion".into(), stored.resource_version().into());
        let verb = Verb::Patch { how: PatchType::Merge, body: serde_json::json!({"metadata": metadata}), force: false };
        self.send_for_object(
            Action::Changed,
            Write { target: target.clone(), subresource: None, manager: manager.into(), verb },
        )
        .await
    }

    /// A forced apply would take any object silently, so this decides whether one may be sent.
    async fn check_may_take(&self, target: &ObjectRef, stored: &Object, manager: &str, adopt: bool) -> Result<()> {
        let parent = self.subject();
        let written_for_this_name = stored.own_managers().any(|(name, _)| name == manager);
        let marked_parent =
            stored.annotation(names::PARENT_ANNOTATION).filter(|_| stored.own_managers().next().is_some());
        let refusal = match (stored.controller(), marked_parent) {
            (Some(owner), _) if owner.uid == parent.uid() => None,
            // The child of a deleted namesake, which the garbage collector has not reached.
            (Some(owner), _)
                if written_for_this_name && owner.name == parent.key().name() && owner.is_a(&self.0.kind) =>
            {
                None
            }
            (Some(owner), _) => Some(format!("is controlled by {} {}", owner.kind, owner.name)),
            (None, _) if written_for_this_name => None,
            (None, Some(_)) if stored.label(names::PARENT_UID_LABEL).as_deref() == Some(parent.uid()) => None,
            (None, Some(other)) if !adopt || stored.annotation(names::RETAIN_ANNOTATION).is_none() => {
                Some(format!("is a child of {other}"))
            }
            (None, _) if adopt => None,
            (None, _) => Some("exists and was not made for this object; remove it, or apply with `adopt`".into()),
        };
        if let Some(refusal) = refusal {
            // Subscribes, so that the parent runs again when the name comes free.
            self.0.backend.read(Query::Get { target: target.clone(), live: false, subresource: None }).await.ok();
            return Err(HostError::new(409, reason::NOT_OWNED, format!("{target} {refusal}")));
        }
        if stored.is_deleting() {
            return Err(HostError::new(
                409,
                reason::TERMINATING,
                format!("{target} is being deleted, and will be made again when it is gone"),
            ));
        }
        Ok(())
    }
}

/// The server has no reason code for this. Deleting a child for a body that is merely invalid would
/// lose it, so every cause must have one of its known wordings.
fn is_immutable(error: &HostError) -> bool {
    let wordings =
        ["immutable", "may not change", "cannot change", "may not be changed", "cannot be changed", "updates to"];
    let says_so = |text: &str| wordings.iter().any(|wording| text.contains(wording));
    let details: Value = error.details.as_deref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let mut causes = details["causes"].as_array().into_iter().flatten();
    says_so(&error.message) && causes.all(|cause| says_so(cause["message"].as_str().unwrap_or_default()))
}
