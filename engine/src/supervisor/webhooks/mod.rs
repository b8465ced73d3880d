//! Modules' webhooks: which are hosted on this replica, and how the API server reaches them.

mod hosted;
mod registration;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
pub(crate) use hosted::Hosted;
pub(crate) use registration::{configuration_name, configurations, unregister_admission, unregister_conversion};
use reqwest::Url;
use ring::hmac;
use serde_json::{Value, json};
use tokio::sync::watch;
use trimtab_core::{Key, text::hex};

/// A replica may be asked for a hook that it is still compiling. The API server waits 10 s.
const LOADING_GRACE: Duration = Duration::from_secs(8);
/// The last part but one of a path; an admission webhook's is `admit.` and its name.
pub(crate) const CONVERT: &str = "convert";

/// Where the API server finds this engine.
pub(crate) enum Address {
    Url(Url),
    Service { namespace: String, name: String },
}

impl Address {
    /// The name that the certificate must have.
    pub fn host(&self) -> String {
        match self {
            Self::Url(url) => url.host_str().unwrap_or_default().trim_matches(['[', ']']).into(),
            Self::Service { namespace, name } => format!("{name}.{namespace}.svc"),
        }
    }
}

/// What all replicas share.
#[derive(Clone, PartialEq)]
pub(crate) struct Trust {
    /// The certificates, in PEM, that the API server is to accept.
    pub bundle: String,
    pub token_key: Vec<u8>,
}

impl Trust {
    /// Each hook has its own, so reading one registration gives away no other.
    fn token(&self, owner: &Key, hook: &str) -> String {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &self.token_key);
        hex(&hmac::sign(&key, format!("{owner}/{hook}").as_bytes()).as_ref()[..20])
    }
}

pub(crate) struct Webhooks {
    pub address: Address,
    /// The engine's own namespace.
    pub home: String,
    /// None until the certificate is there.
    pub trust: watch::Sender<Option<Trust>>,
    /// The WasmControllers that this replica has tried to load; none once it is ready.
    pub tried: watch::Sender<Option<HashSet<Key>>>,
    /// What runs, then what ran before if the API server may still ask for a hook that only it has.
    hosted: watch::Sender<HashMap<Key, Vec<Arc<Hosted>>>>,
}

impl Webhooks {
    pub fn new(address: Address, home: &str) -> Arc<Self> {
        let ((trust, hosted), tried) = (Default::default(), watch::Sender::new(Some(HashSet::new())));
        Arc::new(Self { address, home: home.into(), trust, tried, hosted })
    }

    /// The WasmController and the hook that a path names, if its token is right.
    pub fn admit_path<'a>(&self, path: &'a str) -> Option<(Key, &'a str)> {
        let mut parts = path.rsplit('/');
        let (token, hook, name, namespace) = (parts.next()?, parts.next()?, parts.next()?, parts.next()?);
        let owner = Key::new(Some(namespace), name);
        let expected = self.trust.borrow().as_ref()?.token(&owner, hook);
        // Comparing hashes takes the same time however much of the token is right.
        let digest = |text: &str| crate::module::digest_of(text.as_bytes());
        (digest(token) == digest(&expected)).then_some((owner, hook))
    }

    pub async fn find(&self, owner: &Key, hook: &str) -> Option<Arc<Hosted>> {
        let serving =
            |all: &HashMap<Key, Vec<Arc<Hosted>>>| all.get(owner)?.iter().find(|hosted| hosted.serves(hook)).cloned();
        let mut hosted = self.hosted.subscribe();
        let all =
            tokio::time::timeout(LOADING_GRACE, hosted.wait_for(|all| serving(all).is_some())).await.ok()?.ok()?;
        serving(&all)
    }

    pub(super) fn host(&self, owner: &Key, next: Option<Hosted>) {
        self.hosted.send_modify(|all| {
            let before = all.remove(owner).unwrap_or_default().into_iter().take(1);
            let kept: Vec<_> = before
                .filter(|before| before.paths().any(|hook| !next.iter().any(|next| next.serves(&hook))))
                .collect();
            let both: Vec<_> = next.map(Arc::new).into_iter().chain(kept).collect();
            all.extend((!both.is_empty()).then(|| (owner.clone(), both)));
        });
    }

    pub(super) fn note_tried(&self, owner: &Key) {
        self.tried.send_if_modified(|tried| tried.as_mut().is_some_and(|tried| tried.insert(owner.clone())));
    }

    pub(super) fn unhost(&self, owner: &Key) {
        self.hosted.send_if_modified(|all| all.remove(owner).is_some());
    }

    fn client_config(&self, trust: &Trust, owner: &Key, hook: &str) -> Value {
        let (path, bundle) =
            (format!("/{owner}/{hook}/{}", trust.token(owner, hook)), BASE64_STANDARD.encode(&trust.bundle));
        match &self.address {
            Address::Url(url) => {
                json!({"caBundle": bundle, "url": format!("{}{path}", url.as_str().trim_end_matches('/'))})
            }
            Address::Service { namespace, name } => {
                json!({"caBundle": bundle, "service": {"namespace": namespace, "name": name, "path": path, "port": 443}})
            }
        }
    }
}
