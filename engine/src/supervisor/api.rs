//! The WasmController kind. The comments here become the CRD's descriptions.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use trimtab_core::Kind;

use crate::cluster::Resource;

pub(crate) fn resource() -> Arc<Resource> {
    Resource::new(Kind::new("trimtab.dev/v1alpha1", "WasmController"), "wasmcontrollers", true)
}

// A map's own schema has `additionalProperties`, under which the server prunes everything nested.
#[derive(JsonSchema)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
struct AnyObject {}

/// Declares structs whose fields are all optional, and left out when unset.
macro_rules! optional_fields {
    ($($(#[$attribute:meta])* struct $name:ident { $($(#[$field_attribute:meta])* $field:ident: $type:ty,)* })*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "camelCase")]
        $(#[$attribute])*
        pub(crate) struct $name {
            $($(#[$field_attribute])* #[serde(skip_serializing_if = "Option::is_none")] pub $field: Option<$type>,)*
        }
    )*};
}

/// Runs the controllers in one WebAssembly module.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "trimtab.dev",
    version = "v1alpha1",
    kind = "WasmController",
    namespaced,
    shortname = "wc",
    status = "Status",
    doc = "Runs the controllers in one WebAssembly module.",
    printcolumn = r#"{"name":"Module","type":"string","jsonPath":".status.active.name"}"#,
    printcolumn = r#"{"name":"Version","type":"string","jsonPath":".status.active.version"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub(crate) struct Spec {
    /// Where the module comes from. Give exactly one source.
    pub module: ModuleSource,
    #[serde(flatten)]
    pub options: SpecOptions,
}

optional_fields! {
    struct SpecOptions {
        /// The ServiceAccount in this namespace as which every request is made. The default is `default`.
        #[schemars(extend("default" = "default"))]
        service_account_name: String,
        /// Given to every run. A change wakes every object.
        #[schemars(with = "Option<AnyObject>")]
        config: Map<String, Value>,
        /// The part of the cluster to work in. The default is all of it.
        scope: ScopeSpec,
        /// Starts no runs, and keeps the caches and the queue.
        suspend: bool,
        /// WasmControllers in this namespace that must be Ready before a new module or spec is taken.
        #[schemars(length(max = 64))]
        depends_on: Vec<Dependency>,
        /// Whether to apply the module's CRDs. The default is `Apply`. They are never deleted.
        #[schemars(extend("default" = "Apply"))]
        crds: CrdPolicy,
        /// Runs at once, for each controller in the module. The default is 8.
        #[schemars(range(min = 1))]
        workers: i32,
        /// How often every object runs although nothing changed. The default is `10h`; `0` is never.
        #[schemars(extend("default" = "10h"))]
        resync: String,
        /// How long the first lists may take before that is reported as a failure. The default is `2m`.
        #[schemars(extend("default" = "2m"))]
        cache_sync_timeout: String,
        /// False runs the module on every replica. The default is true.
        #[schemars(extend("default" = true))]
        leader_election: bool,
        /// Keeps the gotk_* series for each reconciled object.
        object_metrics: bool,
        /// How failed runs are retried.
        retry: RetrySpec,
        /// What each run may take.
        limits: LimitsSpec,
        /// The origins outside the cluster that the module may call. Their hosts must be in the engine's --allowed-hosts.
        #[schemars(length(max = 32))]
        egress: Vec<EgressOrigin>,
        /// Tries a new module out in a dry run, and holds it if it would do too much. Unset, there is no dry run.
        upgrade_gate: UpgradeGate,
        /// What deleting this does to objects that hold its finalizer. The default is `Wait`.
        #[schemars(extend("default" = "Wait"))]
        deletion_policy: DeletionPolicy,
    }

    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "[has(self.configMap), has(self.file), has(self.http), has(self.oci)].exists_one(given, given)", "message": "give exactly one of configMap, file, http and oci"},
        {"rule": "!has(self.http) || has(self.sha256)", "message": "an http source needs sha256"},
        {"rule": "!has(self.verify) || has(self.oci)", "message": "verify needs an oci source"},
    ]))]
    struct ModuleSource {
        /// A ConfigMap in this namespace.
        config_map: ConfigMapSource,
        /// A file in the engine's --module-dir, which is reloaded when it changes.
        file: FileSource,
        /// A URL whose host is in the engine's --allowed-hosts.
        http: HttpSource,
        /// An artifact in a registry whose host is in the engine's --allowed-hosts.
        oci: OciSource,
        /// The digest that the uncompressed module must have.
        #[schemars(regex(pattern = "^(sha256:)?[0-9a-fA-F]{64}$"))]
        sha256: String,
        /// The artifact must have a cosign signature.
        verify: Verify,
    }

    struct UpgradeGate {
        /// How many objects a new module may create or change. Its own objects' status does not count. Unset is any number.
        #[schemars(range(min = 0))]
        max_changed: i32,
        /// How many objects it may delete. Unset is any number.
        #[schemars(range(min = 0))]
        max_deleted: i32,
        /// The digest of a module that is taken with no dry run.
        approve: String,
    }

    struct ScopeSpec {
        /// Only these namespaces.
        #[schemars(length(max = 100))]
        namespaces: Vec<String>,
        /// Only the reconciled objects that match. One that leaves is handed on, not finalized.
        label_selector: String,
    }

    struct RetrySpec {
        /// The pause after a first failure, which then doubles. The default is the engine's --min-retry-delay.
        base_delay: String,
        /// The longest pause. The default is the engine's --max-retry-delay.
        max_delay: String,
        /// Retries a second, over all objects. The default is 10.
        qps: f64,
        /// Retries before `qps` applies. The default is 100.
        burst: i32,
        /// After this many retries an object is left until it next changes. The default is no end.
        max_retries: i32,
    }

    struct LimitsSpec {
        /// The default is `128Mi`.
        memory: String,
        /// The default is `5s`.
        cpu_time: String,
        /// Wall-clock time. The default is `1m`.
        timeout: String,
        /// The default is 10000.
        host_calls: i32,
    }

    #[schemars(extend("default" = {"observedGeneration": -1}))]
    struct Status {
        /// The last generation that was accepted or refused.
        observed_generation: i64,
        /// Ready is true only when what the spec asks for is what runs.
        #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
        conditions: Vec<Condition>,
        /// The last value of the annotation reconcile.fluxcd.io/requestedAt that was acted on.
        last_handled_reconcile_at: String,
        /// The last value of the annotation reconcile.fluxcd.io/forceAt that was acted on.
        last_handled_force_at: String,
        /// What was last accepted. It runs, also after a restart, while the spec cannot.
        active: Active,
        /// The modules that ran before, the latest first.
        history: Vec<Earlier>,
        /// What a module that spec.upgradeGate holds would do.
        held: Held,
        /// What the ServiceAccount must be granted.
        missing_rules: Vec<Rule>,
        /// What the controllers watch, declared and started.
        watches: Vec<WatchStatus>,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ConfigMapSource {
    /// The ConfigMap's name.
    pub name: String,
    /// The default is its only key. The module may be gzipped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct FileSource {
    /// Relative to --module-dir.
    pub path: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct HttpSource {
    /// Where to get the module, plain or gzipped.
    #[schemars(length(max = 4096), regex(pattern = "^https?://"))]
    pub url: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct OciSource {
    /// Such as registry.example.com/note:1.2. A tag is followed, and a digest is pinned.
    #[schemars(length(max = 512))]
    pub r#ref: String,
    /// A kubernetes.io/dockerconfigjson Secret in this namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_secret: Option<String>,
    /// How often a tag is looked up.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("default" = "5m"))]
    pub interval: Option<String>,
    /// Speaks plain HTTP to the registry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub insecure: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Verify {
    /// A Secret in this namespace with one or more public keys in PEM, under any keys.
    pub public_key_secret: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct EgressOrigin {
    /// Such as https://api.example.com, with no path.
    #[schemars(length(max = 512), regex(pattern = "^https?://"))]
    pub origin: String,
    /// A Secret in this namespace whose ca.crt replaces the system's authorities.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_secret: Option<String>,
    /// A Secret in this namespace whose keys and values are sent as headers. The module never sees them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headers_secret: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Dependency {
    /// The other WasmController's name.
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum CrdPolicy {
    Apply,
    Skip,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum DeletionPolicy {
    Wait,
    Orphan,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Active {
    /// The module's digest.
    pub digest: String,
    /// The name in its manifest.
    pub name: String,
    /// The version in its manifest.
    pub version: String,
    /// The spec that it was accepted with, pinned to the digest.
    #[schemars(with = "AnyObject")]
    pub spec: Spec,
    /// The module's controllers.
    pub controllers: Vec<ActiveController>,
    /// What is registered with the API server for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhooks: Option<ActiveWebhooks>,
}

impl Active {
    pub fn title(&self) -> String {
        title(&self.name, &self.version, &self.digest)
    }
}

/// `note 0.1.0 (sha256:1a2b3c4d5e6f)`.
pub(crate) fn title(name: &str, version: &str, digest: &str) -> String {
    let short_digest: String = digest.chars().take("sha256:".len() + 12).collect();
    [name, version, &format!("({short_digest})")]
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join(" ")
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ActiveWebhooks {
    /// Whether it has a MutatingWebhookConfiguration.
    pub mutating: bool,
    /// Whether it has a ValidatingWebhookConfiguration.
    pub validating: bool,
    /// The CRDs that it converts.
    pub conversion: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Earlier {
    /// The module's digest.
    pub digest: String,
    /// The name in its manifest.
    pub name: String,
    /// The version in its manifest.
    pub version: String,
    /// Its source, pinned to the digest.
    #[schemars(with = "AnyObject")]
    pub module: ModuleSource,
    /// When another module took its place.
    pub replaced_at: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Held {
    /// The digest to approve.
    pub digest: String,
    /// Objects that it would create or change.
    pub changed: i32,
    /// Objects that it would delete.
    pub deleted: i32,
    /// Objects that are Ready and would fail.
    pub failing: i32,
    /// Up to ten of those, the gravest first.
    pub examples: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ActiveController {
    /// The controller's name.
    pub name: String,
    /// The version of the kind that it is for.
    pub api_version: String,
    /// The kind that it is for.
    pub kind: String,
    /// Its label, annotation and field selectors, with semicolons between them.
    pub selectors: String,
    /// Whether the engine keeps its objects' status.
    pub status: bool,
    /// Whether it puts a finalizer on every object.
    pub finalizer: bool,
}

impl ActiveController {
    pub fn kind(&self) -> Kind {
        Kind::new(&self.api_version, &self.kind)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Rule {
    /// Where a Role must grant it. Without one it needs a ClusterRole.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// As in a PolicyRule.
    pub api_groups: Vec<String>,
    /// As in a PolicyRule.
    pub resources: Vec<String>,
    /// As in a PolicyRule.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource_names: Option<Vec<String>>,
    /// As in a PolicyRule.
    pub verbs: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct WatchStatus {
    /// The controller that has it.
    pub controller: String,
    /// `for`, `owns` or `watch`.
    pub r#type: String,
    /// The name of a `watch`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The version of the watched kind.
    pub api_version: String,
    /// The watched kind.
    pub kind: String,
}
