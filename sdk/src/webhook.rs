//! Declaring an admission webhook.

use std::{cell::RefCell, marker::PhantomData};

use kube::Resource;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    Context, FailurePolicy, Operation, Result,
    declared::{Declared, Part, push},
    host::{decode, hooks::Admitted},
    kind_of,
};

/// What is being asked of the API server.
#[derive(Debug)]
#[non_exhaustive]
pub struct Admission<K> {
    /// What the request does.
    pub operation: Operation,
    /// The stored object, unless it is being created.
    pub old: Option<K>,
    /// Who asks.
    pub user: String,
    /// That user's groups.
    pub groups: Vec<String>,
    /// Nothing will be stored.
    pub dry_run: bool,
    warnings: RefCell<Vec<String>>,
}

impl<K> Admission<K> {
    /// Shows the user a warning, if the request is admitted.
    pub fn warn(&self, message: impl Into<String>) {
        self.warnings.borrow_mut().push(message.into());
    }
}

/// An admission webhook for objects of type `K`. Pass it to [`export_controllers!`](crate::export_controllers).
/// An error denies the request with its message. It may read objects, and not write.
///
/// ```
/// use k8s_openapi::api::apps::v1::Deployment;
/// use trimtab_sdk::prelude::*;
///
/// fn default_team(deployment: &mut Deployment, _: &Admission<Deployment>, _: &Context) -> Result<()> {
///     deployment.labels_mut().entry("team".into()).or_insert("platform".into());
///     Ok(())
/// }
///
/// fn keep_team(deployment: &Deployment, admission: &Admission<Deployment>, _: &Context) -> Result<()> {
///     match &admission.old {
///         Some(old) if old.labels().get("team") != deployment.labels().get("team") => Err("the team is fixed".into()),
///         _ => Ok(()),
///     }
/// }
///
/// export_controllers!(Webhook::mutating("default-team", default_team), Webhook::validating("keep-team", keep_team));
/// ```
#[must_use]
pub struct Webhook<K> {
    declared: Declared,
    entry: Value,
    subject: PhantomData<K>,
}

impl<K> From<Webhook<K>> for Declared {
    fn from(Webhook { mut declared, entry, .. }: Webhook<K>) -> Self {
        declared.describers.push(Box::new(move |module, _| push(&mut module["webhooks"], entry)));
        declared
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AdmissionRequest {
    operation: Operation,
    namespace: Option<String>,
    #[serde(default)]
    object: Value,
    #[serde(default)]
    old_object: Value,
    #[serde(default)]
    user_info: UserInfo,
    #[serde(default)]
    dry_run: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct UserInfo {
    username: String,
    groups: Vec<String>,
}

impl<K: Resource<DynamicType = ()> + DeserializeOwned> Webhook<K> {
    /// Calls `validate` with the object to be stored or, for a deletion, the one to be deleted.
    pub fn validating(name: &str, validate: impl Fn(&K, &Admission<K>, &Context) -> Result<()> + 'static) -> Self {
        Self::of(name, "Validating", move |object, _, admission, context| {
            validate(&object, admission, context).map(|()| None)
        })
    }

    /// Stores the object as `mutate` leaves it. Fields that `K` does not know are kept.
    pub fn mutating(name: &str, mutate: impl Fn(&mut K, &Admission<K>, &Context) -> Result<()> + 'static) -> Self
    where
        K: Serialize,
    {
        Self::of(name, "Mutating", move |mut object, sent, admission, context| {
            let before = serde_json::to_value(&object)?;
            mutate(&mut object, admission, context)?;
            Ok(sent.is_object().then_some(carry_over(sent, &before, serde_json::to_value(&object)?)))
        })
    }

    /// The default is `Create` and `Update`.
    pub fn operations(mut self, operations: &[Operation]) -> Self {
        self.entry["operations"] = json!(operations);
        self
    }

    /// What the API server does when the engine does not answer. The default is `Fail`.
    pub fn failure_policy(mut self, policy: FailurePolicy) -> Self {
        self.entry["failurePolicy"] = json!(policy);
        self
    }

    fn of(
        name: &str,
        form: &str,
        handle: impl Fn(K, &Value, &Admission<K>, &Context) -> Result<Option<Value>> + 'static,
    ) -> Self {
        let admit = move |request: &str, context: &mut Context| {
            let AdmissionRequest { operation, namespace, object, old_object, user_info, dry_run } = decode(request)?;
            context.namespace = namespace.filter(|namespace| !namespace.is_empty());
            let (old, UserInfo { username: user, groups }) = (decode(old_object.to_string())?, user_info);
            let admission = Admission { operation, old, user, groups, dry_run, warnings: RefCell::default() };
            let typed = decode(if object.is_null() { &old_object } else { &object }.to_string())?;
            let replacement = handle(typed, &object, &admission, context)?.map(|tree| tree.to_string());
            Ok(Admitted { replacement, warnings: admission.warnings.into_inner() })
        };
        let kind = kind_of::<K>();
        Self {
            declared: Declared::new(name, Part::Webhook(Box::new(admit))),
            entry: json!({"name": name, "type": form, "apiVersion": kind.api_version(), "kind": kind.name()}),
            subject: PhantomData,
        }
    }
}

/// Makes the change from `before` to `after` in `sent`, which also holds what the type dropped.
fn carry_over(sent: &Value, before: &Value, after: Value) -> Value {
    match (sent, before, after) {
        (_, _, after) if after == *before => sent.clone(),
        (Value::Object(sent), Value::Object(before), Value::Object(after)) => {
            let mut result = sent.clone();
            result.retain(|key, _| after.contains_key(key) || !before.contains_key(key));
            for (key, new) in after.into_iter().filter(|(key, new)| before.get(key) != Some(new)) {
                let [sent, old] = [sent, before].map(|side| side.get(&key).unwrap_or(&Value::Null));
                result.insert(key, carry_over(sent, old, new));
            }
            result.into()
        }
        (Value::Array(sent), Value::Array(before), Value::Array(after)) if sent.len() == before.len() => {
            let in_place = after.len() == before.len();
            let item = |(position, new): (usize, Value)| {
                let namesake = before
                    .iter()
                    .position(|old| *old == new || (old["name"].is_string() && old["name"] == new["name"]));
                match namesake.or((in_place && new["name"].is_null()).then_some(position)) {
                    Some(origin) => carry_over(&sent[origin], &before[origin], new),
                    None => new,
                }
            };
            after.into_iter().enumerate().map(item).collect()
        }
        (_, _, after) => after,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mutation_keeps_the_fields_that_the_type_does_not_know() {
        let sent = json!({"new": 1, "gone": 2, "containers": [{"name": "app", "image": "a", "new": 3}]});
        let before = json!({"gone": 2, "default": 0, "containers": [{"name": "app", "image": "a"}]});
        let after = json!({"default": 0, "containers": [{"name": "proxy"}, {"name": "app", "image": "b"}]});
        let stored = json!({"new": 1, "containers": [{"name": "proxy"}, {"name": "app", "image": "b", "new": 3}]});
        assert_eq!(carry_over(&sent, &before, after), stored);
        assert_eq!(carry_over(&sent, &before, before.clone()), sent);
    }
}
