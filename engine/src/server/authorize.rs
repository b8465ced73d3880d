//! Asks the API server who a caller is, and what they may do.

use std::{
    num::NonZeroUsize,
    sync::Arc,
    time::{Duration, Instant},
};

use http::{Method, StatusCode};
use lru::LruCache;
use parking_lot::Mutex;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    bucket::Bucket,
    cluster::{Identity, Request},
};

/// A token for this audience opens the engine's ports, and is worth nothing to the API server.
pub(crate) const AUDIENCE: &str = "trimtab.dev/engine";
const REMEMBERED: NonZeroUsize = NonZeroUsize::MIN.saturating_add(4095);
const REMEMBERED_FOR: Duration = Duration::from_secs(30);
/// Strangers must not be able to flood the API server through us.
const TOKEN_REVIEWS_PER_SECOND: f64 = 20.0;

/// A TokenReview's `status.user`.
pub(super) struct Caller(Value);

impl Caller {
    pub fn name(&self) -> &str {
        self.0["username"].as_str().unwrap_or_default()
    }
}

pub(super) struct Authorizer {
    identity: Arc<Identity>,
    /// The status of each review, by a hash of its spec.
    answers: Mutex<LruCache<[u8; 32], (Value, Instant)>>,
    budget: Mutex<Bucket>,
}

impl Authorizer {
    pub fn new(identity: Arc<Identity>) -> Self {
        let budget = Mutex::new(Bucket::new(TOKEN_REVIEWS_PER_SECOND, 500));
        Self { identity, answers: Mutex::new(LruCache::new(REMEMBERED)), budget }
    }

    pub async fn identify(&self, credentials: Option<&str>) -> Result<Caller, StatusCode> {
        let bearer = credentials
            .and_then(|header| header.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let token =
            bearer.map(|(_, token)| token.trim()).filter(|token| !token.is_empty()).ok_or(StatusCode::UNAUTHORIZED)?;
        for spec in [json!({"token": token}), json!({"token": token, "audiences": [AUDIENCE]})] {
            let who = self.review("authentication.k8s.io/v1", "TokenReview", spec).await?;
            if who["authenticated"] == true {
                return Ok(Caller(who["user"].clone()));
            }
        }
        Err(StatusCode::UNAUTHORIZED)
    }

    /// `question` holds `resourceAttributes` or `nonResourceAttributes`.
    pub async fn allows(&self, Caller(user): &Caller, mut question: Value) -> Result<bool, StatusCode> {
        json_patch::merge(
            &mut question,
            &json!({"user": user["username"], "uid": user["uid"], "groups": user["groups"], "extra": user["extra"]}),
        );
        Ok(self.review("authorization.k8s.io/v1", "SubjectAccessReview", question).await?["allowed"] == true)
    }

    pub async fn admit_to_path(&self, credentials: Option<&str>, path: &str) -> Result<(), StatusCode> {
        let question = json!({"nonResourceAttributes": {"path": path, "verb": "get"}});
        self.allows(&self.identify(credentials).await?, question).await?.then_some(()).ok_or(StatusCode::FORBIDDEN)
    }

    async fn review(&self, version: &str, kind: &str, spec: Value) -> Result<Value, StatusCode> {
        let key = Sha256::digest(spec.to_string()).into();
        if let Some((status, _)) = self.answers.lock().get(&key).filter(|(_, at)| at.elapsed() < REMEMBERED_FOR) {
            return Ok(status.clone());
        }
        if kind == "TokenReview" && !self.budget.lock().take() {
            return Err(StatusCode::TOO_MANY_REQUESTS);
        }
        let request = Request::new(Method::POST, format!("/apis/{version}/{}s", kind.to_lowercase()));
        let reply = self.identity.json(request.body(&json!({"apiVersion": version, "kind": kind, "spec": spec}))).await;
        let reply = reply.map_err(|error| {
            tracing::warn!(%error, "cannot review a caller");
            StatusCode::INTERNAL_SERVER_ERROR
        })?;
        self.answers.lock().put(key, (reply["status"].clone(), Instant::now()));
        Ok(reply["status"].clone())
    }
}
