//! Works out the objects that run a module, from what the user asked for and what is there.

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Map, Value};
use trimtab_core::{Key, Kind};

use super::{Bundle, LocalModule, Session, bundle::mark};
use crate::{
    cluster::Resource,
    sandbox::check_config,
    supervisor::api::{EgressOrigin, ModuleSource, OciSource, Spec, Verify, WasmController},
};

/// What the user asked for. Whatever is unset keeps its value in an upgrade.
#[derive(Clone, Default)]
pub(crate) struct Installation {
    pub namespace: String,
    pub name: Option<String>,
    pub config: Option<Map<String, Value>>,
    pub scope: Vec<String>,
    pub egress: Vec<String>,
    pub pull_secret: Option<String>,
    pub public_key_secret: Option<String>,
    /// Replaces the stored spec as what the rest is laid over. A source in it is used as it is.
    pub spec: Option<Spec>,
}

impl Installation {
    pub async fn owner(&self, module: &LocalModule) -> Result<Key> {
        trimtab_core::check_namespace(&self.namespace)?;
        let name = match &self.name {
            Some(name) => name.clone(),
            None => {
                let config = self.config.clone().or(self.spec.as_ref().map(Spec::config)).unwrap_or_default();
                module.describe(&Key::new(Some(&self.namespace), ""), &config).await?.name
            }
        };
        trimtab_core::check_namespace(&name)
            .ok()
            .with_context(|| format!("the name {name:?} must be up to 63 lower-case letters, digits and dashes"))?;
        Ok(Key::new(Some(&self.namespace), &name))
    }

    /// The objects to apply, and the WasmController as it is now.
    pub async fn plan(
        &self,
        module: &LocalModule,
        session: Option<&Session>,
    ) -> Result<(Bundle, Option<WasmController>)> {
        let (owner, mut existing) = (self.owner(module).await?, None);
        if let Some(session) = session
            && let Some(stored) = session.controller(&owner).await?
        {
            let name = owner.name();
            ensure!(
                !stored.is_deleting(),
                "the WasmController {owner} is being deleted; wait, or run `trimtab uninstall {name} --orphan`"
            );
            existing = Some(stored.parse::<WasmController>()?);
        }
        if let (Some(session), None, None) = (session, &existing, &self.name) {
            check_account_is_free(session, &owner).await?;
        }
        let mut spec = self.options(&owner, existing.as_ref());
        if self.spec.is_none() {
            spec.module = self.source(module, spec.module)?;
        }
        let manifest = module.describe(&owner, &spec.config()).await?;
        let place = if self.spec.is_some() { "in a WasmController's spec.config" } else { "with --config FILE" };
        check_config(&manifest, &spec.config()).map_err(|cause| anyhow!("{cause}; give the configuration {place}"))?;
        Ok((Bundle::new(&owner, spec, &module.wasm, &manifest, session).await?, existing))
    }

    /// The spec, with the source that it has now.
    pub fn options(&self, owner: &Key, existing: Option<&WasmController>) -> Spec {
        let mut spec = self.spec.clone().or(existing.map(|stored| stored.spec.clone())).unwrap_or_default();
        let options = &mut spec.options;
        options.service_account_name.get_or_insert_with(|| owner.name().into());
        options.config = self.config.clone().or(options.config.take());
        if !self.scope.is_empty() {
            options.scope.get_or_insert_default().namespaces = Some(self.scope.clone());
        }
        if !self.egress.is_empty() {
            let before = options.egress.take().unwrap_or_default();
            let entry = |origin: &String| {
                let kept = before.iter().find(|entry| entry.origin == *origin).cloned();
                kept.unwrap_or_else(|| EgressOrigin { origin: origin.clone(), ..EgressOrigin::default() })
            };
            options.egress = Some(self.egress.iter().map(entry).collect());
        }
        spec
    }

    fn source(&self, module: &LocalModule, before: ModuleSource) -> Result<ModuleSource> {
        let verify =
            self.public_key_secret.clone().map(|public_key_secret| Verify { public_key_secret }).or(before.verify);
        let Some(pulled) = module.oci.clone() else {
            ensure!(self.pull_secret.is_none(), "--pull-secret goes only with an oci:// module");
            ensure!(
                verify.is_none(),
                "only an oci:// module can be verified; push and sign this one, or remove spec.module.verify"
            );
            return Ok(ModuleSource::default());
        };
        let kept = before.oci.unwrap_or_default();
        let oci =
            OciSource { pull_secret: self.pull_secret.clone().or(kept.pull_secret), interval: kept.interval, ..pulled };
        Ok(ModuleSource { oci: Some(oci), verify, ..ModuleSource::default() })
    }
}

/// A module must not come by an account, such as the engine's own, just by taking its name.
async fn check_account_is_free(session: &Session, owner: &Key) -> Result<()> {
    let accounts = Resource::new(Kind::new("v1", "ServiceAccount"), "serviceaccounts", true);
    let (label, value) = mark(owner);
    match session.user.get(&accounts, owner, None).await? {
        Some(account) if account.label(label) != Some(value) => {
            bail!(
                "the module's name is that of the ServiceAccount {owner}, which is someone else's; choose another with --name or in a WasmController among the samples, or repeat it there to run with that account's rights"
            )
        }
        _ => Ok(()),
    }
}
