//! A command's connection to a cluster, with the user's own rights.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use http::Method;
use serde_json::{Value, json};
use trimtab_core::{Key, Kind, Object, options::PatchType, reason, selector::Selector};

use super::samples::kind_of;
use crate::{
    EngineOptions, MetricsOptions,
    cluster::{Api, ApiSettings, Discovery, Identity, Request, Resource},
    supervisor::api,
    telemetry::Metrics,
};

/// `diff` and `verify` read from the server what an engine has in its caches.
const QPS: f64 = 500.0;
const CRD_PATIENCE: Duration = Duration::from_secs(2);
const MANAGER: &str = "trimtab-install";

pub(crate) struct Session {
    pub(super) user: Arc<Identity>,
    pub(super) discovery: Arc<Discovery>,
    /// The context's own.
    pub namespace: String,
    pub(super) config: kube::Config,
}

impl Session {
    /// Fails unless the cluster answers and serves WasmControllers.
    pub async fn open(config: kube::Config) -> Result<Self> {
        let session = Self::new(config)?;
        session.wait_for_crd().await.map(|()| session)
    }

    pub(super) fn new(config: kube::Config) -> Result<Self> {
        let usual = EngineOptions::default();
        let settings = ApiSettings {
            timeout: usual.request_timeout,
            qps: QPS,
            burst: usual.burst,
            review_period: usual.access_review_period,
        };
        let user =
            Api::new(config.clone(), settings, Arc::new(Metrics::new(&MetricsOptions::default())?))?.identity(None)?;
        Ok(Self { user, discovery: Arc::default(), namespace: config.default_namespace.clone(), config })
    }

    pub(super) async fn wait_for_crd(&self) -> Result<()> {
        match self.resolve_within(&api::resource().kind, CRD_PATIENCE).await {
            Err(error) if error.is(reason::UNKNOWN_KIND) => {
                bail!("the cluster has no WasmController CRD; install it with `trimtab crd | kubectl apply -f -`")
            }
            resolved => Ok(resolved.map(drop)?),
        }
    }

    /// A CRD that was applied a moment ago may not be served yet.
    pub(super) async fn resolve_within(&self, kind: &Kind, patience: Duration) -> trimtab_core::Result<Arc<Resource>> {
        let deadline = Instant::now() + patience;
        loop {
            match self.discovery.resolve(&self.user, kind).await {
                Err(error) if error.is(reason::UNKNOWN_KIND) && Instant::now() < deadline => {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    self.discovery.invalidate(kind.group());
                }
                resolved => return resolved,
            }
        }
    }

    pub(super) async fn controller(&self, key: &Key) -> Result<Option<Object>> {
        Ok(self.user.get(&api::resource(), key, None).await?)
    }

    pub(super) async fn resource_of(&self, object: &Value) -> Result<(Arc<Resource>, Key)> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let key = Key::new(object["metadata"]["namespace"].as_str(), &text(&object["metadata"]["name"]));
        Ok((self.discovery.resolve(&self.user, &kind_of(object)).await?, key))
    }

    pub(super) async fn patch(&self, resource: &Resource, key: &Key, how: PatchType, body: &Value) -> Result<Value> {
        let request = Request::to(Method::PATCH, resource, key.namespace(), key.name())
            .query("fieldManager", MANAGER)
            .query("fieldValidation", "Strict");
        Ok(self
            .user
            .json(request.query("force", if how == PatchType::Apply { "true" } else { "" }).patch(how, body))
            .await?)
    }

    /// Creates the object if it is absent. One that is there is someone else's, and stays as it is.
    pub(super) async fn ensure(&self, object: &Value) -> Result<()> {
        let (resource, key) = self.resource_of(object).await?;
        match self.user.get(&resource, &key, None).await {
            Ok(None) => self.patch(&resource, &key, PatchType::Apply, object).await.map(drop),
            Err(error) if error.code != 403 => Err(error.into()),
            _ => Ok(()),
        }
    }

    pub(super) async fn delete(&self, resource: &Resource, object: &Object) -> Result<()> {
        let request = Request::to(Method::DELETE, resource, object.key().namespace(), object.key().name());
        match self.user.send(request.body(&json!({"preconditions": {"uid": object.uid()}}))).await {
            Err(error) if !error.is(reason::NOT_FOUND) => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// What `install` made for a WasmController, each grant after what it grants to. A kind that the
    /// user may not list across the cluster is looked for in `namespaces`.
    pub(super) async fn installed(&self, owner: &Key, namespaces: &[String]) -> Result<Vec<(Arc<Resource>, Object)>> {
        let (label, value) = super::bundle::mark(owner);
        let selector: Selector = format!("{label}={value}").parse().map_err(anyhow::Error::msg)?;
        let rbac = "rbac.authorization.k8s.io/v1";
        let kinds = [
            ("v1", "ConfigMap"),
            ("v1", "ServiceAccount"),
            (rbac, "RoleBinding"),
            (rbac, "Role"),
            (rbac, "ClusterRoleBinding"),
            (rbac, "ClusterRole"),
        ];
        let mut found = Vec::new();
        for (version, kind) in kinds {
            let resource = self.discovery.resolve(&self.user, &Kind::new(version, kind)).await?;
            let mut places = vec![owner.namespace().filter(|_| version == "v1")];
            while let Some(place) = places.pop() {
                let mut take = |object| {
                    found.push((resource.clone(), object));
                    Ok(())
                };
                match self
                    .user
                    .list(&resource, Request::list(&resource, place, &selector).metadata_list(), &mut take)
                    .await
                {
                    Err(error) if error.code == 403 && place.is_none() => {
                        places
                            .extend(namespaces.iter().filter(|_| resource.namespaced).map(|name| Some(name.as_str())));
                    }
                    listed => drop(listed?),
                }
            }
        }
        Ok(found)
    }
}

pub(super) fn no_controller(owner: &Key) -> anyhow::Error {
    anyhow::anyhow!(
        "there is no WasmController {owner}; `kubectl get wasmcontrollers -A` lists them, and -n chooses the namespace"
    )
}
