//! End-to-end tests: compiled guests, the real engine and a real API server.

mod access;
mod authoring;
mod cache;
mod children;
mod commands;
mod composer;
mod conformance;
mod crashes;
mod examples;
mod finalizers;
mod frozen;
mod kubeconfigs;
mod layers;
mod leadership;
mod library;
mod limits;
mod modules;
mod notes;
mod observability;
mod production;
mod queueing;
mod raw_guest;
mod reference;
mod sdk;
mod skip_rule;
mod status;
mod supervisor;
mod upgrades;
mod watches;
mod writes;

/// What nearly every test uses.
mod prelude {
    pub use serde_json::{Value, json};
    pub use trimtab_tests::{
        api::{condition, merged, object, open_crd},
        engine::Launch,
        guest, guest_bytes,
        proxy::Fault,
        samples, until, variant, wait_for,
        web::{Web, reply},
        world::{World, all_on, kind, new_namespace, prepared_cluster, shared_cluster},
    };

    /// Names an object in a `probe` script.
    pub fn named(kind_name: &str, name: &str) -> Value {
        merged(kind(kind_name), json!({"name": name}))
    }

    pub fn config_map(name: &str, text: &str) -> Value {
        object("ConfigMap", name, json!({"data": {"text": text}}))
    }

    /// A step that applies a ConfigMap, and whose result is its text.
    pub fn apply(name: &str, text: &str) -> Value {
        json!({"apply": config_map(name, text), "pick": "/data/text"})
    }

    /// A step that reads a ConfigMap, and whose result is its text.
    pub fn read(name: &str) -> Value {
        json!({"get": named("ConfigMap", name), "pick": "/data/text"})
    }

    /// The step, with its error's reason as its result.
    pub fn attempt(step: Value) -> Value {
        merged(step, json!({"try": true, "pick": "/error"}))
    }

    /// As it stands in a Secret's `data`.
    pub fn encoded(text: &str) -> Value {
        base64::Engine::encode(&base64::prelude::BASE64_STANDARD, text).into()
    }

    pub fn owning_config_maps() -> Value {
        json!({"owns": [kind("ConfigMap")]})
    }

    pub async fn text_of(world: &World, name: &str) -> Value {
        world.api.get("ConfigMap", name).await["data"]["text"].clone()
    }

    #[track_caller]
    pub fn assert_says(text: &str, wanted: &str) {
        assert!(text.contains(wanted), "{wanted:?} is not in: {text}");
    }
}
