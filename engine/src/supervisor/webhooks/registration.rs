//! Tells the API server about a module's webhooks, as the module's own identity.

use std::{sync::Arc, time::Duration};

use http::Method;
use serde_json::{Value, json};
use trimtab_core::{
    Key, Kind, Outcome, Result, drift,
    manifest::{Manifest, Webhook, WebhookType},
    names,
    options::PatchType,
    reason,
};

use super::{CONVERT, Trust, Webhooks, hosted::path_of};
use crate::{
    cluster::{Identity, Leadership, Request, Resource},
    supervisor::{
        Supervisor,
        api::{Active, ActiveWebhooks},
        hosting::{Release, Step, Subject},
    },
};

const GROUP_VERSION: &str = "admissionregistration.k8s.io/v1";
const MANAGER: &str = "trimtab/webhooks";
/// The certificate's Secret is read or made as the engine starts.
const CERTIFICATE_WAIT: Duration = Duration::from_secs(5);

pub(crate) fn configuration_name(owner: &Key) -> String {
    format!("trimtab-{}", names::fit(&owner.to_string().replace(['/', '.'], "-"), &owner.to_string(), 120))
}

fn resource_of(form: WebhookType) -> Arc<Resource> {
    let kind = format!("{form:?}WebhookConfiguration");
    Resource::new(Kind::new(GROUP_VERSION, &kind), &format!("{}s", kind.to_lowercase()), false)
}

/// The kinds of configuration that a module has one of.
pub(crate) fn configurations(webhooks: &ActiveWebhooks) -> Vec<Arc<Resource>> {
    let forms = [(webhooks.mutating, WebhookType::Mutating), (webhooks.validating, WebhookType::Validating)];
    forms.into_iter().filter(|(used, _)| *used).map(|(_, form)| resource_of(form)).collect()
}

impl ActiveWebhooks {
    pub fn of(manifest: &Manifest) -> Option<Self> {
        let has = |form| manifest.webhooks.iter().any(|webhook| webhook.form == form);
        let name = |crd: &Value| crd["metadata"]["name"].as_str().map(String::from);
        let conversion = manifest.converted_crds().filter_map(name).collect();
        Some(Self { mutating: has(WebhookType::Mutating), validating: has(WebhookType::Validating), conversion })
            .filter(|all| *all != Self::default())
    }

    fn without(&self, other: &Self) -> Self {
        Self {
            mutating: self.mutating && !other.mutating,
            validating: self.validating && !other.validating,
            conversion: self.conversion.iter().filter(|crd| !other.conversion.contains(crd)).cloned().collect(),
        }
    }
}

impl Supervisor {
    async fn trust(&self) -> Step<(&Webhooks, Trust)> {
        let off = "the module has webhooks, and this engine serves none; start it with --webhook-addr";
        let webhooks = self.webhooks.as_deref().ok_or_else(|| Outcome::stalled(off).reason("WebhooksOff"))?;
        tokio::time::timeout(CERTIFICATE_WAIT, webhooks.trust.subscribe().wait_for(Option::is_some)).await.ok();
        let absent =
            || Outcome::waiting("the engine has no webhook certificate yet; its log says why").reason("NoCertificate");
        let trust = webhooks.trust.borrow().clone().ok_or_else(absent)?;
        Ok((webhooks, trust))
    }

    /// The `spec.conversion` for the module's CRDs. It fails if the module's webhooks cannot be served.
    pub(in crate::supervisor) async fn conversion(&self, owner: &Key, record: &Active) -> Step<Option<Value>> {
        if record.webhooks.is_none() {
            return Ok(None);
        }
        let (webhooks, trust) = self.trust().await?;
        let webhook =
            json!({"conversionReviewVersions": ["v1"], "clientConfig": webhooks.client_config(&trust, owner, CONVERT)});
        Ok(Some(json!({"strategy": "Webhook", "webhook": webhook})))
    }

    /// Sends only what differs from what is stored.
    pub(in crate::supervisor) async fn register(&self, subject: &Subject, release: &Release) -> Step<()> {
        let (Some(active), Some(conversion)) =
            (&release.record.webhooks, self.conversion(&subject.key, &release.record).await?)
        else {
            return Ok(());
        };
        let (identity, leadership) = (self.identity(subject, &release.record.spec)?, &self.engine.hub().leadership);
        let send = async |request: Request| {
            let sent =
                identity.send(request.query("fieldManager", MANAGER).while_leading(Some(leadership.clone()))).await;
            sent.map_err(|error| {
                Outcome::failed(format!("cannot register the webhooks: {error}")).reason("WebhooksRefused")
            })
        };
        let name = configuration_name(&subject.key);
        for resource in configurations(active) {
            let mut entries = Vec::new();
            for webhook in release
                .manifest
                .webhooks
                .iter()
                .filter(|webhook| resource_of(webhook.form) == resource)
                .collect::<Vec<_>>()
            {
                entries.push(self.entry(&subject.key, release, webhook).await?);
            }
            let body = json!({"apiVersion": GROUP_VERSION, "kind": resource.kind.name(), "metadata": {"name": name}, "webhooks": entries});
            let mut body = body.as_object().cloned().unwrap_or_default();
            drift::normalise(&mut body, &resource.kind);
            drift::seal(&mut body, &resource.kind);
            let stored = identity.get(&resource, &Key::new(None, &name), None).await?;
            if !stored.is_some_and(|stored| drift::is_settled(&body, &stored, MANAGER)) {
                send(
                    Request::to(Method::PATCH, &resource, None, &name)
                        .query("force", "true")
                        .patch(PatchType::Apply, &body.into()),
                )
                .await?;
            }
        }
        for crd in &active.conversion {
            if stored_conversion(&identity, crd).await? != conversion {
                send(set_conversion(crd, &conversion)).await?;
            }
        }
        Ok(())
    }

    async fn entry(&self, owner: &Key, release: &Release, webhook: &Webhook) -> Step<Value> {
        let ((webhooks, trust), hub, kind) = (self.trust().await?, self.engine.hub(), webhook.kind());
        let resource = hub.cache.discovery.resolve(&hub.identity, &kind).await?;
        let by_name = |operator: &str, names: Value| json!({"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": operator, "values": names}]});
        let namespaces = match &release.settings.scope.namespaces {
            // The server applies no namespace selector to such a kind.
            scope if !scope.is_empty() && !resource.namespaced && kind.name() != "Namespace" => {
                let message = format!(
                    "the webhook {} would see every {}, beyond spec.scope; remove the scope",
                    webhook.name,
                    kind.name()
                );
                return Err(Outcome::stalled(message).reason("WebhooksRefused"));
            }
            scope if !scope.is_empty() => by_name("In", json!(scope)),
            // A webhook that is down must not keep the engine, or the cluster, from starting.
            _ if release.manifest.crd_of(&kind).is_none() => by_name("NotIn", json!(["kube-system", webhooks.home])),
            _ => Value::Null,
        };
        Ok(json!({
            "name": format!("{}.trimtab.dev", webhook.name),
            "clientConfig": webhooks.client_config(&trust, owner, &path_of(webhook)),
            "rules": [{"apiGroups": [kind.group()], "apiVersions": [kind.version()], "resources": [resource.plural], "operations": webhook.operations}],
            "namespaceSelector": namespaces,
            "failurePolicy": webhook.failure_policy,
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }))
    }

    /// Removes the registrations that `before` has and `next` lacks.
    pub(in crate::supervisor) async fn unregister(
        &self,
        subject: &Subject,
        before: &Active,
        next: Option<&Active>,
    ) -> Step<()> {
        let Some(had) = &before.webhooks else { return Ok(()) };
        let dropped = had.without(&next.and_then(|next| next.webhooks.clone()).unwrap_or_default());
        let (identity, leadership) = (self.identity(subject, &before.spec)?, Some(&self.engine.hub().leadership));
        unregister_admission(&identity, &subject.key, &dropped, leadership).await?;
        Ok(unregister_conversion(&identity, &subject.key, &dropped, leadership).await?)
    }
}

async fn stored_conversion(identity: &Identity, crd: &str) -> Result<Value> {
    let stored = identity.get(&Resource::crds(), &Key::new(None, crd), None).await?;
    Ok(stored.map(|crd| crd.parse::<Value>()).transpose()?.unwrap_or_default()["spec"]["conversion"].clone())
}

fn set_conversion(crd: &str, conversion: &Value) -> Request {
    let patch = json!([{"op": "add", "path": "/spec/conversion", "value": conversion}]);
    Request::to(Method::PATCH, &Resource::crds(), None, crd).patch(PatchType::Json, &patch)
}

pub(crate) async fn unregister_admission(
    identity: &Identity,
    owner: &Key,
    webhooks: &ActiveWebhooks,
    leadership: Option<&Arc<Leadership>>,
) -> Result<()> {
    for resource in configurations(webhooks) {
        let request = Request::to(Method::DELETE, &resource, None, &configuration_name(owner));
        match identity.send(request.while_leading(leadership.cloned())).await {
            Err(error) if !error.is(reason::NOT_FOUND) => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

/// A conversion that another WasmController has taken over is left.
pub(crate) async fn unregister_conversion(
    identity: &Identity,
    owner: &Key,
    webhooks: &ActiveWebhooks,
    leadership: Option<&Arc<Leadership>>,
) -> Result<()> {
    for crd in &webhooks.conversion {
        if stored_conversion(identity, crd).await?.to_string().contains(&format!("/{owner}/{CONVERT}/")) {
            let request = set_conversion(crd, &json!({"strategy": "None"})).query("fieldManager", MANAGER);
            identity.send(request.while_leading(leadership.cloned())).await?;
        }
    }
    Ok(())
}
