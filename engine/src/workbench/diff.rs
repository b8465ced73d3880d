//! What installing a module would change. Every write is a dry run, made with the user's own rights.

use anyhow::{Context, Result, anyhow};
use http::Method;
use serde::Serialize;
use serde_json::{Value, json};
use trimtab_core::{Key, manifest::Manifest, options::PatchType};

use super::{Installation, LocalModule, Progress, Session};
use crate::{
    cluster::{Request, Resource},
    controller::{Change, Consequence, Direct, Forecast, Tally, preview},
    outside::{AllowedHosts, Egress},
    sandbox::check_config,
    supervisor::{
        Rights,
        api::{self, Rule, Spec, WasmController},
    },
};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Difference {
    /// The module that was tried, and the one that runs.
    pub candidate: String,
    pub running: Option<String>,
    /// Only the objects that would change or fail, or whose run could not be finished.
    pub objects: Vec<Forecast>,
    pub crds: Vec<Change>,
    /// None if the user may not ask what the ServiceAccount can do.
    pub new_permissions: Option<Vec<Rule>>,
    pub summary: Tally,
}

impl Difference {
    pub fn is_empty(&self) -> bool {
        self.objects.is_empty() && self.crds.is_empty() && self.new_permissions.as_ref().is_none_or(Vec::is_empty)
    }
}

impl Session {
    /// The routes in `spec.egress`, with the Secrets that it names.
    pub(super) async fn egress(&self, owner: &Key, spec: &Spec, hosts: &AllowedHosts) -> Result<Egress> {
        let (resource, mut secrets) =
            (Resource::new(trimtab_core::Kind::new("v1", "Secret"), "secrets", true), Vec::new());
        for name in spec.egress_secrets() {
            secrets.extend(self.user.get(&resource, &Key::new(owner.namespace(), &name), None).await?);
        }
        let egress = Egress::default();
        egress.set(spec.routes(&secrets, hosts).map_err(|refusal| anyhow!(refusal.message))?);
        Ok(egress)
    }
}

pub(crate) async fn diff(
    session: &Session,
    wanted: &Installation,
    module: &LocalModule,
    hosts: &AllowedHosts,
    progress: Progress<'_>,
) -> Result<Difference> {
    let owner = wanted.owner(module).await?;
    let existing: Option<WasmController> =
        session.controller(&owner).await?.map(|stored| stored.parse()).transpose()?;
    let spec = wanted.options(&owner, existing.as_ref());
    let (manifest, scope) = (module.describe(&owner, &spec.config()).await?, spec.scope().map_err(anyhow::Error::msg)?);
    check_config(&manifest, &spec.config())
        .map_err(|cause| anyhow!("{cause}; give the configuration with --config FILE"))?;

    let rights = Rights::of(&owner, &manifest, &spec, &scope, Some((&session.discovery, &session.user))).await?;
    let mut found = Difference {
        candidate: api::title(&manifest.name, &manifest.version, &module.wasm.digest),
        running: existing.and_then(|stored| Some(stored.status?.active?.title())),
        new_permissions: match rights.lacked_by(owner.namespace().unwrap_or_default(), &spec, &session.user).await {
            Err(error) if error.code == 403 => None,
            lacked => Some(lacked?),
        },
        crds: if spec.applies_crds() { crd_changes(session, &manifest).await? } else { Vec::new() },
        ..Difference::default()
    };
    let egress =
        session.egress(&owner, &spec, hosts).await.context("cannot let the module call out from this machine")?;
    let backend = Direct::new(session.user.clone(), session.discovery.clone(), scope, egress, &manifest.controllers);
    for controller in module.controllers(&owner, &manifest, &spec)? {
        let mut denied = None;
        let mut note = |mut forecast: Forecast| {
            denied = denied.take().or(forecast.denied.take());
            found.summary.count(&forecast);
            if found.summary.objects.is_multiple_of(100) {
                progress(&format!("Tried it on {} objects", found.summary.objects));
            }
            let matters = forecast.breaks || forecast.undecided || !forecast.changes.is_empty();
            found.objects.extend(matters.then_some(forecast));
        };
        preview(&controller, &backend, &mut note).await?;
        denied.map_or(Ok(()), |cause| Err(anyhow!("a dry run needs the rights of the real one: {cause}")))?;
    }
    Ok(found)
}

async fn crd_changes(session: &Session, manifest: &Manifest) -> Result<Vec<Change>> {
    let (resource, mut changes) = (Resource::crds(), Vec::new());
    for crd in &manifest.crds {
        let name = crd["metadata"]["name"].as_str().unwrap_or_default();
        let stored: Value = session
            .user
            .get(&resource, &Key::new(None, name), None)
            .await?
            .map(|it| it.parse())
            .transpose()?
            .unwrap_or_default();
        let request = Request::to(Method::PATCH, &resource, None, name)
            .query("fieldManager", "trimtab-diff")
            .query("force", "true");
        let rehearsed = session.user.json(request.query("dryRun", "All").patch(PatchType::Apply, crd)).await;
        let rehearsed = rehearsed.with_context(|| format!("the server would refuse the CRD {name}"))?;
        let [before, after] =
            [stored, rehearsed].map(|whole| whole.get("spec").map(|spec| json!({"spec": spec})).unwrap_or_default());
        let consequence = if before.is_null() { Consequence::Create } else { Consequence::Change };
        if before != after {
            changes.push(Change { consequence, target: resource.kind.named(name), subresource: None, before, after });
        }
    }
    Ok(changes)
}
