//! An administrator's client that speaks plain JSON, and panics on what it does not expect.

use futures::{StreamExt, stream::BoxStream};
use http::Method;
use http_body_util::BodyExt;
use kube::{
    client::Body,
    core::{ApiResource, GroupVersionKind, WatchEvent},
};
use serde_json::{Value, json};

const CLUSTER_SCOPED: [&str; 8] = [
    "MutatingWebhookConfiguration",
    "ValidatingWebhookConfiguration",
    "Namespace",
    "ClusterRole",
    "ClusterRoleBinding",
    "CustomResourceDefinition",
    "APIService",
    "Node",
];

pub fn api_version(kind: &str) -> &'static str {
    match kind {
        "WasmController" => "trimtab.dev/v1alpha1",
        "Note" | "Composition" | "WebApp" | "ExternalSecret" => "example.com/v1",
        "Schedule" => "example.com/v2",
        "Job" => "batch/v1",
        "Ingress" => "networking.k8s.io/v1",
        _ if kind.contains("Webhook") => "admissionregistration.k8s.io/v1",
        "Probe" | "Sample" => "test.trimtab.dev/v1",
        "Deployment" => "apps/v1",
        "Lease" => "coordination.k8s.io/v1",
        "CustomResourceDefinition" => "apiextensions.k8s.io/v1",
        "APIService" => "apiregistration.k8s.io/v1",
        _ if kind.contains("Role") => "rbac.authorization.k8s.io/v1",
        _ => "v1",
    }
}

/// An object of a known kind, with more merged in.
pub fn object(kind: &str, name: &str, more: Value) -> Value {
    merged(json!({"apiVersion": api_version(kind), "kind": kind, "metadata": {"name": name}}), more)
}

pub fn merged(mut base: Value, more: Value) -> Value {
    match (&mut base, more) {
        (Value::Object(members), Value::Object(more)) => {
            for (key, value) in more {
                let before = members.remove(&key).unwrap_or_default();
                members.insert(key, merged(before, value));
            }
            base
        }
        (_, more) => more,
    }
}

/// A namespaced CRD with a status subresource, whose objects may hold anything.
pub fn open_crd(group: &str, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let version = json!({
        "name": "v1", "served": true, "storage": true, "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
    });
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]});
    object("CustomResourceDefinition", &format!("{plural}.{group}"), json!({"spec": spec}))
}

pub fn condition<'a>(object: &'a Value, name: &str) -> &'a Value {
    object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|condition| condition["type"] == name)
        .unwrap_or(&Value::Null)
}

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    /// Empty for cluster-scoped custom resources.
    pub namespace: String,
}

impl Api {
    pub fn new(mut config: kube::Config, namespace: &str) -> Self {
        config.default_retry = false;
        Self { client: config.try_into().unwrap(), namespace: namespace.into() }
    }

    pub fn within(&self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self.clone() }
    }

    /// `kind` is a known kind, or `group/version/Kind`. `name` may end in a subresource or a query.
    pub fn path(&self, kind: &str, name: &str) -> String {
        let (version, kind) = kind.rsplit_once('/').unwrap_or((api_version(kind), kind));
        let plural = ApiResource::from_gvk(&GroupVersionKind::gvk("", "", kind)).plural;
        let scoped = !CLUSTER_SCOPED.contains(&kind) && !self.namespace.is_empty();
        let place = if scoped { format!("/namespaces/{}", self.namespace) } else { String::new() };
        let separator = if name.is_empty() || name.starts_with('?') { "" } else { "/" };
        format!("/{}/{version}{place}/{plural}{separator}{name}", if version == "v1" { "api" } else { "apis" })
    }

    /// The status code, which is 0 if there was no answer, and the body.
    pub async fn raw(&self, method: Method, path: &str, content_type: &str, body: &Value) -> (u16, String) {
        let bytes = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("content-type", content_type)
            .body(Body::from(bytes));
        let Ok(reply) = self.client.send(request.unwrap()).await else { return (0, String::new()) };
        let code = reply.status().as_u16();
        reply
            .into_body()
            .collect()
            .await
            .map_or((0, String::new()), |body| (code, String::from_utf8_lossy(&body.to_bytes()).into()))
    }

    /// Null for a 404.
    async fn call(&self, method: Method, path: &str, content_type: &str, body: &Value) -> Value {
        let absence_is_fine = method == Method::GET || method == Method::DELETE;
        // A new CRD is not served at once, and answers 429 while its storage starts.
        let (code, text) =
            crate::wait_for(path, async || match self.raw(method.clone(), path, content_type, body).await {
                (code, text) if code == 429 || (code == 404 && !absence_is_fine) => Err(text),
                answered => Ok(answered),
            })
            .await;
        assert!((200..300).contains(&code) || code == 404, "{method} {path}: {code} {text}");
        if code == 404 { Value::Null } else { serde_json::from_str(&text).unwrap_or_default() }
    }

    pub async fn get(&self, kind: &str, name: &str) -> Value {
        self.call(Method::GET, &self.path(kind, name), "application/json", &Value::Null).await
    }

    pub async fn exists(&self, kind: &str, name: &str) -> bool {
        !self.get(kind, name).await.is_null()
    }

    pub async fn list(&self, kind: &str) -> Vec<Value> {
        self.get(kind, "").await["items"].as_array().cloned().unwrap_or_default()
    }

    pub async fn names(&self, kind: &str) -> Vec<String> {
        self.list(kind).await.iter().map(|item| item["metadata"]["name"].as_str().unwrap().into()).collect()
    }

    pub fn path_of(&self, object: &Value) -> String {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let place =
            object["metadata"]["namespace"].as_str().map_or_else(|| self.clone(), |namespace| self.within(namespace));
        place.path(
            &format!("{}/{}", text(&object["apiVersion"]), text(&object["kind"])),
            &text(&object["metadata"]["name"]),
        )
    }

    pub async fn apply(&self, object: &Value) -> Value {
        self.call(
            Method::PATCH,
            &format!("{}?fieldManager=test&force=true", self.path_of(object)),
            "application/apply-patch+yaml",
            object,
        )
        .await
    }

    pub async fn put(&self, kind: &str, name: &str, more: Value) -> Value {
        self.apply(&object(kind, name, more)).await
    }

    /// Applies `count` objects, several at once.
    pub async fn put_many(&self, count: usize, make: impl Fn(usize) -> Value) {
        let applied = futures::stream::iter(0..count).map(async |number| drop(self.apply(&make(number)).await));
        applied.buffer_unordered(8).count().await;
    }

    /// Changes an object as `kubectl patch` would.
    pub async fn edit(&self, kind: &str, name: &str, patch: Value) -> Value {
        self.call(
            Method::PATCH,
            &format!("{}?fieldManager=hand", self.path(kind, name)),
            "application/merge-patch+json",
            &patch,
        )
        .await
    }

    pub async fn post(&self, kind: &str, name: &str, body: Value) -> Value {
        self.call(Method::POST, &self.path(kind, name), "application/json", &body).await
    }

    pub async fn delete(&self, kind: &str, name: &str) {
        self.call(Method::DELETE, &self.path(kind, name), "application/json", &Value::Null).await;
    }

    pub async fn token(&self, account: &str) -> String {
        let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {"expirationSeconds": 86400}});
        self.post("ServiceAccount", &format!("{account}/token"), request).await["status"]["token"]
            .as_str()
            .unwrap()
            .into()
    }

    /// Waits until `Ready` is about the current generation and has this reason, and returns the object.
    pub async fn reaches(&self, kind: &str, name: &str, reason: &str) -> Value {
        crate::wait_for(&format!("{kind} {name} to reach {reason}"), async || {
            let object = self.get(kind, name).await;
            let ready = condition(&object, "Ready");
            let reached = ready["reason"] == reason && ready["observedGeneration"] == object["metadata"]["generation"];
            if reached {
                Ok(object)
            } else {
                Err(format!("generation {}: {}", object["metadata"]["generation"], object["status"]))
            }
        })
        .await
    }

    /// Each new version of an object of the kind. Unlike polling, it adds no delay.
    pub async fn watch(&self, kind: &str) -> BoxStream<'static, Value> {
        let now = self.get(kind, "?resourceVersion=0&fieldSelector=metadata.name%3Dnone").await["metadata"]["resourceVersion"].clone();
        let query = format!("?watch=true&resourceVersion={}&timeoutSeconds=3600", now.as_str().unwrap());
        let request = http::Request::get(self.path(kind, &query)).body(Vec::new());
        let events = self.client.request_events::<Value>(request.unwrap()).await.unwrap();
        let changed = async |event| if let Ok(WatchEvent::Modified(object)) = event { Some(object) } else { None };
        events.filter_map(changed).boxed()
    }

    pub async fn ready(&self, kind: &str, name: &str) -> Value {
        self.reaches(kind, name, "Succeeded").await
    }

    /// The message of `Ready`, once it has this reason.
    pub async fn complaint(&self, kind: &str, name: &str, reason: &str) -> String {
        let object = self.reaches(kind, name, reason).await;
        assert_eq!(condition(&object, "Ready")["status"], "False");
        condition(&object, "Ready")["message"].as_str().unwrap().into()
    }

    /// How many objects of the kind are Ready at their current generation.
    pub async fn count_ready(&self, kind: &str) -> usize {
        let current = |item: &&Value| {
            condition(item, "Ready")["status"] == "True"
                && item["status"]["observedGeneration"] == item["metadata"]["generation"]
        };
        let count = self.list(kind).await.iter().filter(current).count();
        // Long lists are dear, and would take the processor from what is being waited for.
        tokio::time::sleep(std::time::Duration::from_millis(count as u64 / 2)).await;
        count
    }

    pub async fn events(&self, reason: &str) -> Vec<Value> {
        self.list("Event").await.into_iter().filter(|event| event["reason"] == reason).collect()
    }

    /// The API server's own metrics page.
    pub async fn server_metrics(&self) -> crate::engine::Metrics {
        crate::engine::Metrics(self.raw(Method::GET, "/metrics", "text/plain", &Value::Null).await.1)
    }
}
