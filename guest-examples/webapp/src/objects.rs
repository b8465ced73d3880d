//! The WebApp kind, and the children that follow from one.

use std::collections::BTreeMap;

use k8s_openapi::api::{apps::v1::Deployment, core::v1::Service, networking::v1::Ingress};
use trimtab_sdk::prelude::*;

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "WebApp", namespaced, status = "WebAppStatus")]
pub struct WebAppSpec {
    image: String,
    /// The port that the container listens on.
    #[schemars(range(min = 1))]
    port: u16,
    /// Unset, the number is left to an autoscaler.
    #[schemars(range(min = 0))]
    replicas: Option<i32>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    /// Serves it under this name, through an Ingress.
    pub host: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct WebAppStatus {
    pub ready_replicas: i64,
    pub url: Option<String>,
}

fn labels(app: &WebApp) -> Value {
    json!({"app.kubernetes.io/name": app.name_any()})
}

fn child(app: &WebApp, kind: Kind, spec: Value) -> Value {
    json!({
        "apiVersion": kind.api_version(), "kind": kind.name(),
        "metadata": {"name": app.name_any(), "labels": labels(app)}, "spec": spec,
    })
}

pub fn deployment(app: &WebApp) -> Value {
    let WebAppSpec { image, port, replicas, env, .. } = &app.spec;
    let env: Vec<Value> = env.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
    let container =
        json!({"name": "app", "image": image, "env": env, "ports": [{"name": "http", "containerPort": port}]});
    let template = json!({"metadata": {"labels": labels(app)}, "spec": {"containers": [container]}});
    // A null is not applied, so nobody's `replicas` is overruled.
    child(
        app,
        kind_of::<Deployment>(),
        json!({"replicas": replicas, "selector": {"matchLabels": labels(app)}, "template": template}),
    )
}

pub fn service(app: &WebApp) -> Value {
    child(app, kind_of::<Service>(), json!({"selector": labels(app), "ports": [{"port": 80, "targetPort": "http"}]}))
}

pub fn ingress(app: &WebApp, host: &str) -> Value {
    let path = json!({"path": "/", "pathType": "Prefix", "backend": {"service": {"name": app.name_any(), "port": {"number": 80}}}});
    child(app, kind_of::<Ingress>(), json!({"rules": [{"host": host, "http": {"paths": [path]}}]}))
}
