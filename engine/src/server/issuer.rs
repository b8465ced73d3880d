//! The webhook certificate and the key for path tokens, which replicas share through one Secret.
//!
//! Each certificate is self-signed. Its successor is made when two thirds of its life are over, and
//! is served a sixth of a life later, when every registration has long accepted both.

use std::{error::Error, path::PathBuf, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::watch;
use trimtab_core::{Key, Kind, options::PatchType};

use super::tls::Pair;
use crate::{
    cluster::{Identity, Request, Resource},
    supervisor::webhooks::{Trust, Webhooks},
};

const SLOWEST_POLL: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(2);
/// Allows for an API server whose clock is behind.
const BACKDATE: u64 = 3600;

pub(crate) struct Issuer {
    /// In the engine's own namespace.
    pub secret: String,
    pub validity: Duration,
    /// With tls.crt, tls.key and perhaps ca.crt. The engine then issues nothing.
    pub mounted: Option<PathBuf>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Issued {
    host: String,
    certificate: String,
    key: String,
    /// Seconds since the Unix epoch.
    serve_from: u64,
    expires: u64,
}

type Failure = Box<dyn Error + Send + Sync>;

fn issue(host: &str, now: u64, serve_from: u64, life: u64) -> Result<Issued, Failure> {
    let (key, mut about) = (rcgen::KeyPair::generate()?, rcgen::CertificateParams::new([host.to_owned()])?);
    let at = |seconds| rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(seconds);
    (about.not_before, about.not_after) = (at(now.saturating_sub(BACKDATE)), at(now + life));
    about.distinguished_name.push(rcgen::DnType::CommonName, format!("trimtab webhooks {now}"));
    Ok(Issued {
        host: host.into(),
        certificate: about.self_signed(&key)?.pem(),
        key: key.serialize_pem(),
        serve_from,
        expires: now + life,
    })
}

/// Those for other hosts stay until they expire, since other replicas may be serving them.
fn renewed(mut all: Vec<Issued>, host: &str, now: u64, life: u64) -> Result<Vec<Issued>, Failure> {
    all.retain(|issued| issued.expires > now);
    match all.iter().rfind(|issued| issued.host == host).map(|newest| newest.expires - now) {
        None => all.push(issue(host, now, now, life)?),
        Some(left) if left <= life / 3 => all.push(issue(host, now, now + left / 2, life)?),
        Some(_) => {}
    }
    Ok(all)
}

fn to_serve<'a>(all: &'a [Issued], host: &str, now: u64) -> Option<&'a Issued> {
    let mut own = all.iter().filter(|issued| issued.host == host);
    own.clone().rfind(|issued| issued.serve_from <= now).or_else(|| own.next())
}

impl Issuer {
    /// Never returns.
    pub(super) async fn keep_up(
        self,
        identity: Arc<Identity>,
        webhooks: Arc<Webhooks>,
        served: watch::Sender<Option<Pair>>,
    ) {
        let mut authorities = Vec::new();
        loop {
            let pause = match self.refresh(&identity, &webhooks, &mut authorities).await {
                Ok((trust, pair)) => {
                    served.send_replace(pair);
                    webhooks.trust.send_if_modified(|known| known.replace(trust.clone()) != Some(trust));
                    SLOWEST_POLL.min(self.validity / 30)
                }
                Err(error) => {
                    tracing::warn!(%error, secret = self.secret, "cannot read or renew the webhook certificate");
                    RETRY
                }
            };
            tokio::time::sleep(pause).await;
        }
    }

    async fn refresh(
        &self,
        identity: &Identity,
        webhooks: &Webhooks,
        authorities: &mut Vec<String>,
    ) -> Result<(Trust, Option<Pair>), Failure> {
        let (secrets, host) = (Resource::new(Kind::new("v1", "Secret"), "secrets", true), webhooks.address.host());
        let stored = identity.get(&secrets, &Key::new(Some(&webhooks.home), &self.secret), None).await?;
        let tree: Value = stored.as_ref().map(|stored| stored.parse()).transpose()?.unwrap_or_default();
        let field =
            |name: &str| BASE64_STANDARD.decode(tree["data"][name].as_str().unwrap_or_default()).unwrap_or_default();
        let before: Vec<Issued> = serde_json::from_slice(&field("certificates")).unwrap_or_default();
        let now = jiff::Timestamp::now().as_second().unsigned_abs();
        let all = if self.mounted.is_some() {
            before.clone()
        } else {
            renewed(before.clone(), &host, now, self.validity.as_secs())?
        };
        let token_key =
            Some(field("token")).filter(|key| key.len() == 32).unwrap_or_else(|| rand::random::<[u8; 32]>().into());
        if all != before || token_key != field("token") {
            // No stored object has version 1, so of two replicas only the first succeeds.
            let version = stored.as_ref().map_or("1", |stored| stored.resource_version());
            let data = json!({"token": BASE64_STANDARD.encode(&token_key), "certificates": BASE64_STANDARD.encode(json!(all).to_string())});
            let body = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": self.secret, "resourceVersion": version}, "data": data});
            let request = Request::to(Method::PATCH, &secrets, Some(&webhooks.home), &self.secret)
                .query("fieldManager", "trimtab");
            identity.send(request.query("force", "true").patch(PatchType::Apply, &body)).await?;
        }
        let Some(folder) = &self.mounted else {
            let pair =
                to_serve(&all, &host, now).map(|issued| (issued.certificate.clone().into(), issued.key.clone().into()));
            return Ok((
                Trust { bundle: all.iter().map(|issued| issued.certificate.as_str()).collect(), token_key },
                pair,
            ));
        };
        let authority = std::fs::read_to_string(folder.join("ca.crt"))
            .or_else(|_| std::fs::read_to_string(folder.join("tls.crt")))?;
        // Another replica's mount may lag, so the authority before stays accepted.
        if authorities.first() != Some(&authority) {
            authorities.insert(0, authority);
            authorities.truncate(2);
        }
        Ok((Trust { bundle: authorities.join("\n"), token_key }, None))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_served_is_valid_and_has_been_in_the_bundle_for_a_while() {
        let (mut all, life, mut served) = (Vec::new(), 600, std::collections::BTreeSet::new());
        for now in (10_000..13_000).step_by(20) {
            all = renewed(all, "a.example", now, life).unwrap();
            let current = to_serve(&all, "a.example", now).unwrap();
            let age = now - (current.expires - life);
            assert!(all.len() <= 2 && current.expires >= now + 80 && (now < 10_100 || age >= 100), "at {now}");
            served.insert(current.expires);
        }
        assert_eq!(served.len(), 8);
    }

    #[test]
    fn after_a_long_stop_or_for_a_new_host_one_is_served_at_once() {
        let first = renewed(Vec::new(), "a.example", 10_000, 600).unwrap();
        assert_eq!(
            to_serve(&renewed(first.clone(), "a.example", 20_000, 600).unwrap(), "a.example", 20_000).unwrap().expires,
            20_600
        );
        let both = renewed(first, "b.example", 10_001, 600).unwrap();
        assert!(to_serve(&both, "a.example", 10_001).is_some() && to_serve(&both, "b.example", 10_001).is_some());
    }
}
