//! Returns a WasmController to a module in its history.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use trimtab_core::{Key, Kind, Object};

use super::{Installation, LocalModule, Progress, Session, bundle::mark, install, install::offer, registry};
use crate::{
    Sandbox,
    cluster::Resource,
    module::{Wasm, download},
    outside::AllowedHosts,
    supervisor::api::{ModuleSource, Status, WasmController},
};

/// With these, a tag or a ConfigMap holds another module than the one that runs.
const MODULE_REFUSALS: [&str; 8] = [
    "UpgradeHeld",
    "DryRunFailed",
    "InvalidModule",
    "InvalidConfig",
    "DigestMismatch",
    "SignatureRefused",
    "MissingRules",
    "CRDRefused",
];

/// Whether `pinned` is what the engine made of `asked`.
fn is_pinning(pinned: &ModuleSource, asked: &ModuleSource) -> bool {
    let same_artifact = match (&pinned.oci, &asked.oci) {
        (Some(pinned), Some(asked)) => {
            pinned.r#ref == asked.r#ref || pinned.r#ref.starts_with(&format!("{}@", asked.r#ref))
        }
        (pinned, asked) => pinned == asked,
    };
    same_artifact && (&pinned.config_map, &pinned.file, &pinned.http) == (&asked.config_map, &asked.file, &asked.http)
}

/// While the spec asks for a module that was refused or is held, the one before is the one that runs.
fn choose(stored: &WasmController, status: &Status, to: Option<&str>) -> Result<(String, ModuleSource)> {
    let active = status.active.as_ref().context("it has never run a module")?;
    let mut known: Vec<_> = status.history.iter().flatten().map(|it| (&it.digest, &it.version, &it.module)).collect();
    let refusal = status.conditions.iter().flatten().find(|it| it.type_ == "Ready" && it.status != "True");
    if refusal.is_some_and(|it| {
        MODULE_REFUSALS.contains(&&*it.reason) || !is_pinning(&active.spec.module, &stored.spec.module)
    }) {
        known.insert(0, (&active.digest, &active.version, &active.spec.module));
    }
    let fits = |digest: &str, version: &str| {
        to.is_none_or(|to| {
            version == to
                || (to.len() >= 6 && digest.trim_start_matches("sha256:").starts_with(to.trim_start_matches("sha256:")))
        })
    };
    match known.iter().find(|(digest, version, _)| fits(digest, version)) {
        Some((digest, _, source)) => Ok(((*digest).clone(), (*source).clone())),
        None if known.is_empty() => bail!("it has run no other module than {}", active.title()),
        None => {
            let titles: Vec<String> =
                known.iter().map(|(digest, version, _)| crate::supervisor::api::title("", version, digest)).collect();
            bail!("its history has no such version or digest, but {}", titles.join(", "))
        }
    }
}

async fn fetch(session: &Session, owner: &Key, source: &ModuleSource) -> Result<Wasm> {
    match source {
        ModuleSource { config_map: Some(wanted), .. } => {
            let resource = Resource::new(Kind::new("v1", "ConfigMap"), "configmaps", true);
            let stored = session.user.get(&resource, &Key::new(owner.namespace(), &wanted.name), None).await?;
            let stored = stored.with_context(|| format!("the ConfigMap {} is gone", wanted.name))?;
            Wasm::from_config_map(&stored, wanted.key.as_deref()).map_err(anyhow::Error::msg)
        }
        ModuleSource { oci: Some(oci), .. } => {
            let registry = registry(&oci.r#ref, oci.insecure == Some(true))?;
            Ok(registry.pull(&registry.resolve().await?).await?)
        }
        ModuleSource { http: Some(http), .. } => Ok(download(&http.url, &AllowedHosts::any()).await?),
        _ => bail!("it was a file in the engine's --module-dir, which only you can put back"),
    }
}

/// Returns the WasmController when it is Ready. The rights follow the module if `install` made them.
pub(crate) async fn rollback(
    session: &Session,
    owner: &Key,
    to: Option<&str>,
    sandbox: &Sandbox,
    timeout: Duration,
    progress: Progress<'_>,
) -> Result<Object> {
    let object = session.controller(owner).await?.ok_or_else(|| super::session::no_controller(owner))?;
    let stored: WasmController = object.parse()?;
    let (digest, source) = choose(&stored, &stored.status.clone().unwrap_or_default(), to)
        .with_context(|| format!("cannot roll {owner} back"))?;
    progress(&format!("Fetching {digest}"));
    let wasm = fetch(session, owner, &source).await.map_err(|cause| anyhow!("cannot get {digest} again: {cause:#}"))?;
    ensure!(wasm.digest == digest, "the source of {digest} now holds another module; install the earlier file");
    let module = LocalModule::compile(wasm, &digest, sandbox, progress).await?;

    let mut spec = stored.spec.clone();
    spec.module = source;
    // Undoing an upgrade changes as much as it did, and asking for it is the approval.
    spec.options.upgrade_gate.iter_mut().for_each(|gate| gate.approve = Some(digest.clone()));
    let wanted = Installation {
        namespace: owner.namespace().unwrap_or_default().into(),
        name: Some(owner.name().into()),
        spec: Some(spec),
        ..Installation::default()
    };
    let ((bundle, existing), (label, value)) = (wanted.plan(&module, Some(session)).await?, mark(owner));
    match object.label(label) == Some(value) {
        true => install(session, &bundle, existing.as_ref(), timeout, progress).await,
        false => offer(session, &bundle, existing.as_ref(), timeout, progress).await,
    }
}
