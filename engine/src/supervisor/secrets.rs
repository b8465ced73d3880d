//! The Secrets that a WasmController names.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;
use trimtab_core::{Kind, Object, Outcome, Run};

use super::{
    api::Spec,
    hosting::{Step, unbound},
};
use crate::outside::{AllowedHosts, Route};

pub(super) type Data = BTreeMap<String, Vec<u8>>;

fn data(name: &str, secret: Option<&Object>) -> Step<Data> {
    let absent = || Outcome::waiting(format!("the Secret {name} does not exist")).reason("SecretNotFound");
    let tree: Value = secret.ok_or_else(absent)?.parse()?;
    let decoded = |value: &Value| BASE64_STANDARD.decode(value.as_str().unwrap_or_default()).unwrap_or_default();
    Ok(tree["data"].as_object().into_iter().flatten().map(|(key, value)| (key.clone(), decoded(value))).collect())
}

/// The read subscribes, so a change to the Secret comes back here.
async fn stored(run: &Run, name: &str) -> Step<Option<Object>> {
    run.get_unmasked(Kind::new("v1", "Secret").named(name)).await.map_err(unbound)
}

pub(super) async fn read(run: &Run, name: &str) -> Step<Data> {
    data(name, stored(run, name).await?.as_ref())
}

pub(super) async fn read_routes(run: &Run, spec: &Spec, hosts: &AllowedHosts) -> Step<Vec<Route>> {
    let mut secrets = Vec::new();
    for name in spec.egress_secrets() {
        secrets.extend(stored(run, &name).await?);
    }
    spec.routes(&secrets, hosts)
}

impl Spec {
    pub fn egress_secrets(&self) -> Vec<String> {
        let origins = self.options.egress.iter().flatten();
        origins.flat_map(|origin| [&origin.ca_secret, &origin.headers_secret]).flatten().cloned().collect()
    }

    /// `secrets` are those of [`Spec::egress_secrets`] that exist.
    pub fn routes(&self, secrets: &[Object], hosts: &AllowedHosts) -> Result<Vec<Route>, Outcome> {
        let named = |name: &Option<String>| {
            name.as_ref().map(|name| data(name, secrets.iter().find(|secret| secret.key().name() == name))).transpose()
        };
        let mut routes = Vec::new();
        for (position, entry) in self.options.egress.iter().flatten().enumerate() {
            let refusal = |reason: &'static str| {
                move |cause| Outcome::stalled(format!("spec.egress[{position}]: {cause}")).reason(reason)
            };
            let authority = named(&entry.ca_secret)?.map(|mut data| data.remove("ca.crt").unwrap_or_default());
            let route =
                Route::new(&entry.origin, authority.as_deref(), &named(&entry.headers_secret)?.unwrap_or_default());
            let route = route.map_err(refusal("InvalidSpec"))?;
            route.check_host(hosts).map_err(refusal("HostNotAllowed"))?;
            routes.push(route);
        }
        Ok(routes)
    }
}
