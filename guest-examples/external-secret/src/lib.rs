//! Keeps a Secret filled from a vault outside the cluster, under a lease that ends with the object.

use std::time::Duration;

use k8s_openapi::{ByteString, api::core::v1::Secret};
use trimtab_sdk::prelude::*;

#[derive(Deserialize, JsonSchema)]
struct Config {
    /// The vault's URL. Its origin must be in `spec.egress`.
    vault: String,
}

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "ExternalSecret", namespaced, status = "StandardStatus")]
#[serde(rename_all = "camelCase")]
struct ExternalSecretSpec {
    /// The value's name in the vault, within this namespace's folder.
    #[schemars(regex(pattern = "^[a-z0-9][a-z0-9._-]*$"), length(max = 200))]
    key: String,
    #[serde(default = "an_hour")]
    #[schemars(range(min = 1))]
    refresh_seconds: u32,
}

fn an_hour() -> u32 {
    3600
}

fn vault(ctx: &Context, path: &str) -> Result<String> {
    Ok(format!("{}/{path}", ctx.config::<Config>()?.vault.trim_end_matches('/')))
}

fn reconcile(external: &ExternalSecret, ctx: &Context) -> Result<Action> {
    let ExternalSecretSpec { key, refresh_seconds } = &external.spec;
    let refresh = Duration::from_secs((*refresh_seconds).into());
    let url = vault(ctx, &format!("secrets/{}/{key}", external.namespace().unwrap_or_default()))?;
    // The UID names the lease, so that a run which is repeated takes no second one.
    let reply = ctx.send(Request::get(url).header("x-lease", external.uid().unwrap_or_default()))?;
    if reply.status == 404 {
        return Ok(Action::waiting(format!("the vault has no {key}")).reason("KeyNotFound").after(refresh));
    }
    let data = [("value".into(), ByteString(reply.success()?.body))];
    ctx.apply(&Secret { metadata: named(external.name_any()), data: Some(data.into()), ..Default::default() })?;
    Ok(Action::done().after(refresh))
}

fn finalize(external: &ExternalSecret, ctx: &Context) -> Result<Action> {
    let lease = vault(ctx, &format!("leases/{}", external.uid().unwrap_or_default()))?;
    let reply = ctx.send(Request::new("DELETE", lease))?;
    if reply.status != 404 {
        reply.success()?;
    }
    Ok(Action::done())
}

export_controllers!(Controller::new(reconcile).with_crd().owns::<Secret>().finalizer(finalize).config::<Config>());

#[cfg(test)]
mod tests;
