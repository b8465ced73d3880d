//! Installs or upgrades a module.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde_json::{Map, Value, json};
use trimtab_core::{
    Key, Kind, Object,
    conditions::{self, STALLED, State},
    options::PatchType,
};

use super::{Bundle, LocalModule, Progress, Session, bundle::mark, session::current_readiness};
use crate::{
    cluster::Resource,
    sandbox::check_config,
    supervisor::api::{self, Spec, WasmController},
    units::show_duration,
};

const POLL: Duration = Duration::from_millis(100);

/// What the user asked for. Whatever is unset keeps its value in an upgrade.
pub(crate) struct Installation {
    pub namespace: String,
    pub name: Option<String>,
    pub config: Option<Map<String, Value>>,
    pub scope: Vec<String>,
}

impl Installation {
    /// The objects to apply, and the WasmController as it is now.
    pub async fn plan(
        &self,
        module: &LocalModule,
        session: Option<&Session>,
    ) -> Result<(Bundle, Option<WasmController>)> {
        trimtab_core::check_namespace(&self.namespace)?;
        let name = match &self.name {
            Some(name) => name.clone(),
            None => {
                module
                    .describe(&Key::new(Some(&self.namespace), ""), &self.config.clone().unwrap_or_default())
                    .await?
                    .name
            }
        };
        trimtab_core::check_namespace(&name)
            .ok()
            .with_context(|| format!("the name {name:?} must be up to 63 lower-case letters, digits and dashes"))?;
        let owner = Key::new(Some(&self.namespace), &name);
        let mut existing = None;
        if let Some(session) = session
            && let Some(stored) = session.controller(&owner).await?
        {
            anyhow::ensure!(
                !stored.is_deleting(),
                "the WasmController {owner} is being deleted; wait, or run `trimtab uninstall {name} --orphan`"
            );
            existing = Some(stored.parse::<WasmController>()?);
        }
        if let (Some(session), None, None) = (session, &existing, &self.name) {
            check_account_is_free(session, &owner).await?;
        }
        let mut spec = existing.as_ref().map(|stored| stored.spec.clone()).unwrap_or_else(|| {
            let mut fresh = Spec::default();
            fresh.options.service_account_name = Some(name.clone());
            fresh
        });
        spec.options.config = self.config.clone().or(spec.options.config);
        if !self.scope.is_empty() {
            spec.options.scope.get_or_insert_default().namespaces = Some(self.scope.clone());
        }
        let manifest = module.describe(&owner, &spec.config()).await?;
        check_config(&manifest, &spec.config())
            .map_err(|cause| anyhow::anyhow!("{cause}; give the configuration with --config FILE"))?;
        Ok((Bundle::new(&owner, spec, &module.wasm, &manifest, session).await?, existing))
    }
}

/// A module must not come by an account, such as the engine's own, just by taking its name.
async fn check_account_is_free(session: &Session, owner: &Key) -> Result<()> {
    let accounts = Resource::new(Kind::new("v1", "ServiceAccount"), "serviceaccounts", true);
    let (label, value) = mark(owner);
    match session.user.get(&accounts, owner, None).await? {
        Some(account) if account.label(label) != Some(value) => {
            bail!(
                "the module's name is that of the ServiceAccount {owner}, which is someone else's; choose another with --name, or repeat it there to run with that account's rights"
            )
        }
        _ => Ok(()),
    }
}

/// Returns the WasmController when it is Ready.
pub(crate) async fn install(
    session: &Session,
    bundle: &Bundle,
    existing: Option<&WasmController>,
    timeout: Duration,
    progress: Progress<'_>,
) -> Result<Object> {
    progress("Applying the account, the rights and the module");
    for shared in [&bundle.namespace, &bundle.account] {
        // One that is there already is someone else's, and stays as it is.
        let (resource, key) = session.resource_of(shared).await?;
        match session.user.get(&resource, &key, None).await {
            Ok(None) => drop(session.patch(&resource, &key, PatchType::Apply, shared).await?),
            Err(error) if error.code != 403 => return Err(error.into()),
            _ => {}
        }
    }
    for grant in &bundle.grants {
        apply(session, &widened(session, grant).await?).await?;
    }
    apply(session, &bundle.config_map).await?;
    let (resource, owner) = session.resource_of(&bundle.controller).await?;
    match existing {
        None => apply(session, &bundle.controller).await?,
        Some(existing) => {
            let members = |spec: Value| spec.as_object().cloned().unwrap_or_default();
            let changes = trimtab_core::json::merge_diff(
                &members(json!(existing.spec)),
                &members(bundle.controller["spec"].clone()),
            );
            session.patch(&resource, &owner, PatchType::Merge, &json!({"spec": changes})).await?;
        }
    }
    let ready = wait_until_ready(session, &owner, timeout, progress).await?;
    narrow(session, bundle, &owner, existing).await?;
    Ok(ready)
}

async fn apply(session: &Session, object: &Value) -> Result<()> {
    let (resource, key) = session.resource_of(object).await?;
    let applied = session.patch(&resource, &key, PatchType::Apply, object).await;
    applied.map(drop).with_context(|| format!("cannot apply {}", resource.kind.at(&key)))
}

/// The module before keeps running if the new one is refused, so it keeps its rights until then.
async fn widened(session: &Session, grant: &Value) -> Result<Value> {
    let (resource, key) = session.resource_of(grant).await?;
    let stored: Value =
        session.user.get(&resource, &key, None).await?.map(|stored| stored.parse()).transpose()?.unwrap_or_default();
    let mut widened = grant.clone();
    if let (Some(rules), Some(earlier)) =
        (widened.get_mut("rules").and_then(Value::as_array_mut), stored["rules"].as_array())
    {
        let more: Vec<Value> = earlier.iter().filter(|rule| !rules.contains(rule)).cloned().collect();
        rules.extend(more);
    }
    Ok(widened)
}

/// Takes back the rights that only earlier modules needed, and removes all their ConfigMaps but the last.
async fn narrow(session: &Session, bundle: &Bundle, owner: &Key, existing: Option<&WasmController>) -> Result<()> {
    let Some(existing) = existing else { return Ok(()) };
    let before = existing
        .status
        .as_ref()
        .and_then(|status| status.active.as_ref())
        .map_or(&existing.spec, |active| &active.spec);
    for grant in &bundle.grants {
        apply(session, grant).await?;
    }
    for (resource, object) in session.installed(owner, &before.scope().unwrap_or_default().namespaces).await? {
        let (kind, key) = (resource.kind.name(), object.key());
        let is_it = |wanted: &Value| {
            wanted["kind"] == kind
                && wanted["metadata"]["name"] == key.name()
                && wanted["metadata"]["namespace"].as_str() == key.namespace()
        };
        let is_last_module =
            kind == "ConfigMap" && before.module.config_map.as_ref().is_some_and(|source| source.name == key.name());
        if !bundle.objects().any(is_it) && !is_last_module {
            session.delete(&resource, &object).await?;
        }
    }
    Ok(())
}

async fn wait_until_ready(session: &Session, owner: &Key, timeout: Duration, progress: Progress<'_>) -> Result<Object> {
    let began = Instant::now();
    loop {
        let stored = session
            .controller(owner)
            .await?
            .with_context(|| format!("the {} {owner} was deleted", api::resource().kind.name()))?;
        let stalled = conditions::read(&stored.status())
            .iter()
            .any(|condition| condition.name == STALLED && condition.status == State::True);
        let state = match current_readiness(&stored) {
            Some(ready) if ready.status == State::True => return Ok(stored),
            Some(ready) if stalled => bail!("the engine refused {owner}: {}", ready.message),
            Some(ready) => ready.message,
            None => "no engine has answered; is `trimtab run` running against this cluster?".into(),
        };
        if began.elapsed() >= timeout {
            bail!("{owner} is applied, but not Ready after {}: {state}", show_duration(timeout));
        }
        progress(&if began.elapsed() < Duration::from_secs(10) {
            "Waiting for the engine".into()
        } else {
            format!("Waiting: {state}")
        });
        tokio::time::sleep(POLL).await;
    }
}
