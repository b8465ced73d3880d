//! The objects that run one module: its account, rights, bytes and WasmController.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use trimtab_core::{Key, manifest::Manifest, names};

use super::Session;
use crate::{
    module::Wasm,
    supervisor::{
        Rights,
        api::{self, ConfigMapSource, ModuleSource, Spec},
    },
};

/// What the API server lets one ConfigMap hold.
const CONFIG_MAP_BYTES: usize = 1 << 20;
const MODULE_KEY: &str = "module.wasm.gz";
const RBAC: &str = "rbac.authorization.k8s.io";

/// The label on everything that `install` makes for a WasmController.
pub(super) fn mark(owner: &Key) -> (&'static str, String) {
    ("trimtab.dev/installed-for", names::fit(owner.name(), &owner.to_string(), 63))
}

fn pack(wasm: &Wasm) -> Result<String> {
    let packed = wasm.gzip()?;
    ensure!(
        packed.len() + MODULE_KEY.len() <= CONFIG_MAP_BYTES,
        "the module has {} bytes gzipped, and a ConfigMap holds {CONFIG_MAP_BYTES}; push it to a registry with `trimtab push MODULE REF`, then install oci://REF",
        packed.len()
    );
    Ok(BASE64_STANDARD.encode(packed))
}

pub(crate) struct Bundle {
    pub owner: Key,
    pub digest: String,
    pub namespace: Value,
    pub account: Value,
    /// Each role, then its binding.
    pub grants: Vec<Value>,
    pub config_map: Option<Value>,
    pub controller: Value,
}

impl Bundle {
    /// If `spec` names no source, the module goes into a ConfigMap.
    pub(super) async fn new(
        owner: &Key,
        mut spec: Spec,
        wasm: &Wasm,
        manifest: &Manifest,
        session: Option<&Session>,
    ) -> Result<Self> {
        let mut packed = None;
        if spec.module == ModuleSource::default() {
            let name = format!("{}-{}", owner.name(), &wasm.hex()[..10]);
            spec.module.config_map = Some(ConfigMapSource { name: name.clone(), key: Some(MODULE_KEY.into()) });
            spec.module.sha256 = Some(wasm.hex().into());
            packed = Some((name, pack(wasm)?));
        }
        let (home, (label, value)) = (owner.namespace(), mark(owner));
        let object = |version: &str, kind: &str, namespace: Option<&str>, name: &str, rest: Value| {
            let mut object =
                json!({"apiVersion": version, "kind": kind, "metadata": {"name": name, "labels": {label: value}}});
            json_patch::merge(&mut object, &json!({"metadata": {"namespace": namespace}}));
            json_patch::merge(&mut object, &rest);
            object
        };

        let scope = spec.scope().map_err(anyhow::Error::msg)?;
        let rights =
            Rights::of(owner, manifest, &spec, &scope, session.map(|session| (&*session.discovery, &*session.user)))
                .await?;
        let mut by_place: BTreeMap<Option<String>, Vec<api::Rule>> = BTreeMap::new();
        for mut rule in rights.all() {
            by_place.entry(rule.namespace.take()).or_default().push(rule);
        }
        let role_name = format!("trimtab:{}:{}", home.unwrap_or_default(), owner.name());
        let grants = by_place.iter().flat_map(|(place, rules)| {
            let (role, version) = (if place.is_some() { "Role" } else { "ClusterRole" }, format!("{RBAC}/v1"));
            let binding = json!({
                "roleRef": {"apiGroup": RBAC, "kind": role, "name": role_name},
                "subjects": [{"kind": "ServiceAccount", "namespace": home, "name": spec.service_account()}],
            });
            [
                object(&version, role, place.as_deref(), &role_name, json!({"rules": rules})),
                object(&version, &format!("{role}Binding"), place.as_deref(), &role_name, binding),
            ]
        });
        let config_map = packed.map(|(name, packed)| {
            // A client-side apply keeps a copy in an annotation, where a module may not fit.
            let metadata = json!({"annotations": {"argocd.argoproj.io/sync-options": "ServerSideApply=true"}});
            object(
                "v1",
                "ConfigMap",
                home,
                &name,
                json!({"metadata": metadata, "immutable": true, "binaryData": {MODULE_KEY: packed}}),
            )
        });
        let kind = &api::resource().kind;
        Ok(Self {
            namespace: json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": home}}),
            account: object(
                "v1",
                "ServiceAccount",
                home,
                spec.service_account(),
                json!({"automountServiceAccountToken": false}),
            ),
            grants: grants.collect(),
            config_map,
            owner: owner.clone(),
            digest: wasm.digest.clone(),
            controller: object(kind.api_version(), kind.name(), home, owner.name(), json!({"spec": spec})),
        })
    }

    /// In the order in which they are applied.
    pub fn objects(&self) -> impl Iterator<Item = &Value> {
        [&self.namespace, &self.account]
            .into_iter()
            .chain(&self.grants)
            .chain(&self.config_map)
            .chain([&self.controller])
    }

    /// For a GitOps tool. The engine's own namespace is left out, since pruning a module must not remove it.
    pub fn exported(&self) -> impl Iterator<Item = &Value> {
        self.objects().skip(usize::from(self.owner.namespace() == Some("trimtab-system")))
    }
}
