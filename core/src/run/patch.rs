//! Creating, patching and deleting any object, each write bound to the object that the run saw.

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{Run, reads::check_subresource};
use crate::{
    HostError, Kind, Object, ObjectRef, Result,
    backend::{Query, Verb, Write},
    json::object_at,
    options::{CreateOptions, DeleteOptions, PatchOptions, PatchType},
    reason,
    report::Action,
};

impl Run {
    /// Creates an object. Prefer [`Run::apply`]: a create that is repeated after a crash fails or,
    /// with `generateName`, makes a second object.
    pub async fn create(&self, body: &impl Serialize, options: CreateOptions) -> Result<Object> {
        self.create_tree(to_tree(body)?, options).await
    }

    #[doc(hidden)]
    pub async fn create_tree(&self, body: Value, options: CreateOptions) -> Result<Object> {
        self.spend_on_write()?;
        check_subresource(options.subresource.as_deref())?;
        let (mut target, mut body) = self.open_body(body)?;
        if let Some(subresource) = &options.subresource {
            if options.owned {
                return Err(HostError::bad_request("what is posted to a subresource cannot be `owned`"));
            }
            target.kind = holder_of(subresource, &target.kind);
        }
        if target.name.is_empty() && options.subresource.is_none() {
            target.namespace = self.locate_namespace(&target.kind, target.namespace.take(), true).await?;
        } else {
            target = self.locate(target, true).await?;
        }
        place(&mut body, &target);
        if options.owned {
            // This checks that the child could be found again, and subscribes before there is one to miss.
            let placeholder = ObjectRef { name: "-".into(), ..target.clone() };
            self.0.backend.read(Query::Child(placeholder)).await?;
            self.mark_as_child(&mut body, &target, false).await?;
        }
        let verb = Verb::Create(body.into());
        let write =
            Write { target: target.clone(), subresource: options.subresource, manager: self.child_manager(), verb };
        let created = self.send_for_object(Action::Created, write).await?;
        self.state().wanted.insert(target.kind.at(created.key()));
        Ok(created)
    }

    /// Changes an object without owning it. A merge or JSON patch that would change nothing is not sent.
    pub async fn patch(
        &self,
        target: ObjectRef,
        how: PatchType,
        body: &impl Serialize,
        options: PatchOptions,
    ) -> Result<Object> {
        self.patch_tree(target, how, to_tree(body)?, options).await
    }

    #[doc(hidden)]
    pub async fn patch_tree(
        &self,
        target: ObjectRef,
        how: PatchType,
        mut body: Value,
        options: PatchOptions,
    ) -> Result<Object> {
        self.spend_on_write()?;
        check_subresource(options.subresource.as_deref())?;
        self.note_secrets(&target.kind, &body)?;
        if options.force && how != PatchType::Apply {
            return Err(HostError::bad_request("`force` goes only with an apply patch"));
        }
        let target = self.locate(target, true).await?;
        let seen = self.seen(&target);
        let current = self.current(&target).await;
        let bound = seen.as_ref().or(current.as_ref());
        let on_status = options.subresource.as_deref() == Some("status");

        if let (Some(current), Some(bound)) = (&current, bound)
            && current.uid() == bound.uid()
            && (options.subresource.is_none() || on_status)
            && options.resource_version.as_deref().is_none_or(|version| version == current.resource_version())
            && changes_nothing(current, how, &body)
        {
            self.record(Action::Skipped, &target, None);
            self.saw(&target.kind, std::slice::from_ref(current))?;
            return Ok(current.clone());
        }

        // The status of a custom resource ignores a UID, so there only a version binds the write.
        let version = options.resource_version.as_deref().or(bound.filter(|_| on_status).map(Object::resource_version));
        guard(&mut body, &target, how, bound.map(Object::uid), version)?;
        let verb = Verb::Patch { how, body, force: options.force };
        let manager = self.setup().names.patch_manager(self.subject().key());
        let write = Write { target: target.clone(), subresource: options.subresource, manager, verb };
        let sent = self.send_for_object(Action::Changed, write).await;
        // Only the server can tell that an apply or a strategic patch changes nothing.
        if sent
            .as_ref()
            .ok()
            .zip(current)
            .is_some_and(|(after, before)| after.resource_version() == before.resource_version())
        {
            self.state().steps.last_mut().into_iter().for_each(|step| step.action = Action::Skipped);
        }
        sent.map_err(|error| match error.is_stale() && error.code == 422 {
            true => HostError::new(409, reason::CONFLICT, format!("{target} was replaced after this run read it")),
            false => error,
        })
    }

    /// Deletes an object. False if it was already gone.
    pub async fn delete(&self, target: ObjectRef, options: DeleteOptions) -> Result<bool> {
        self.spend_on_write()?;
        let target = self.locate(target, true).await?;
        let mut uid = options.uid.clone().or_else(|| self.seen(&target).map(|seen| seen.uid().to_owned()));
        let query = Query::Get { target: target.clone(), live: false, subresource: None };
        // Without the right to read it, the server alone decides.
        if let Ok(answer) = self.0.backend.read(query).await {
            let current =
                answer.objects().pop().filter(|current| uid.as_deref().is_none_or(|uid| uid == current.uid()));
            let Some(current) = current.as_ref().filter(|current| !current.is_deleting()) else {
                self.record(Action::Skipped, &target, None);
                return Ok(current.is_some());
            };
            uid = Some(current.uid().into());
        }
        self.delete_exactly(target, uid, options).await
    }

    pub(super) async fn delete_exactly(
        &self,
        target: ObjectRef,
        uid: Option<String>,
        options: DeleteOptions,
    ) -> Result<bool> {
        let verb = Verb::Delete { uid: uid.clone(), propagation: options.propagation_policy };
        let write = Write { target: target.clone(), subresource: None, manager: String::new(), verb };
        let deleted = match self.send(Action::Deleted, write).await {
            Ok(_) => true,
            Err(error) if error.is(reason::NOT_FOUND) => false,
            // A conflict usually means that a successor has the name, but only a read can tell.
            Err(error) if error.is(reason::CONFLICT) => {
                let now = self.0.backend.read(Query::Refresh(target.clone())).await?.objects().pop();
                if now.is_some_and(|now| uid.is_none_or(|meant| meant == now.uid())) {
                    return Err(error);
                }
                false
            }
            Err(error) => return Err(error),
        };
        self.state().seen.remove(&(target.kind.clone(), target.key()));
        Ok(deleted)
    }

    /// The object as the cache has it, or none if it is absent or may not be read.
    async fn current(&self, target: &ObjectRef) -> Option<Object> {
        if self.is_subject(&target.kind, &target.key()) {
            return Some(self.state().latest.clone());
        }
        let query = Query::Get { target: target.clone(), live: false, subresource: None };
        self.0.backend.read(query).await.ok()?.objects().pop()
    }

    /// The reference that a body names, unchecked, and its members.
    pub(super) fn open_body(&self, body: Value) -> Result<(ObjectRef, Map<String, Value>)> {
        let (Some(api_version), Some(kind)) = (body["apiVersion"].as_str(), body["kind"].as_str()) else {
            return Err(HostError::bad_request("the body needs an apiVersion and a kind"));
        };
        let mut target = Kind::new(api_version, kind).named(body["metadata"]["name"].as_str().unwrap_or_default());
        target.namespace = body["metadata"]["namespace"].as_str().map(Into::into);
        self.note_secrets(&target.kind, &body)?;
        match body {
            Value::Object(members) => Ok((target, members)),
            _ => Err(HostError::bad_request("the body must be a JSON object")),
        }
    }
}

pub(super) fn to_tree(body: &impl Serialize) -> Result<Value> {
    serde_json::to_value(body).map_err(|error| HostError::bad_request(format!("the body is not JSON: {error}")))
}

/// Makes the body's namespace agree with the checked reference.
pub(super) fn place(body: &mut Map<String, Value>, target: &ObjectRef) {
    let metadata = object_at(body, "metadata");
    match &target.namespace {
        Some(namespace) => metadata.insert("namespace".into(), namespace.as_str().into()),
        None => metadata.remove("namespace"),
    };
}

/// What is posted to a subresource has a kind of its own, which the path does not use.
fn holder_of(subresource: &str, posted: &Kind) -> Kind {
    match (subresource, posted.name()) {
        ("eviction", "Eviction") | ("binding", "Binding") => Kind::new("v1", "Pod"),
        ("token", "TokenRequest") => Kind::new("v1", "ServiceAccount"),
        _ => posted.clone(),
    }
}

fn changes_nothing(current: &Object, how: PatchType, body: &Value) -> bool {
    let Ok(before) = current.parse::<Value>() else { return false };
    let mut after = before.clone();
    match how {
        PatchType::Merge => json_patch::merge(&mut after, body),
        PatchType::Json => {
            let Ok(operations) = serde_json::from_value::<json_patch::Patch>(body.clone()) else { return false };
            // A few copies can double a tree again and again, so those are left to the server.
            let copies = operations.iter().any(|operation| matches!(operation, json_patch::PatchOperation::Copy(_)));
            if copies || operations.len() > 16 || json_patch::patch(&mut after, &operations).is_err() {
                return false;
            }
        }
        PatchType::Strategic | PatchType::Apply => return false,
    }
    after == before
}

fn guard(body: &mut Value, target: &ObjectRef, how: PatchType, uid: Option<&str>, version: Option<&str>) -> Result<()> {
    let preconditions = [("uid", uid), ("resourceVersion", version)];
    let preconditions =
        preconditions.into_iter().filter_map(|(field, value)| Some((field, value.filter(|v| !v.is_empty())?)));
    match (how, body) {
        (PatchType::Json, Value::Array(operations)) => {
            // Unlike `test`, `replace` fails with an error that says the object is another one.
            operations.extend(
                preconditions.map(
                    |(field, value)| json!({"op": "replace", "path": format!("/metadata/{field}"), "value": value}),
                ),
            );
        }
        (PatchType::Json, _) => return Err(HostError::bad_request("a JSON patch must be a list of operations")),
        (_, Value::Object(members)) => {
            if how == PatchType::Apply {
                members.entry("apiVersion").or_insert_with(|| target.kind.api_version().into());
                members.entry("kind").or_insert_with(|| target.kind.name().into());
                object_at(members, "metadata").insert("name".into(), target.name.as_str().into());
            }
            for (field, value) in preconditions {
                object_at(members, "metadata").entry(field).or_insert_with(|| value.into());
            }
        }
        _ => return Err(HostError::bad_request("the patch must be a JSON object")),
    }
    Ok(())
}
