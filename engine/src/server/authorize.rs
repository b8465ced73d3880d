//! Asks the API server who a caller is, and whether they may get a path.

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

const REMEMBERED: NonZeroUsize = NonZeroUsize::MIN.saturating_add(1023);
const ALLOWED_FOR: Duration = Duration::from_secs(60);
const REFUSED_FOR: Duration = Duration::from_secs(30);
/// Strangers must not be able to flood the API server through us.
const REVIEWS_PER_SECOND: f64 = 20.0;

type Verdict = Result<(), StatusCode>;

pub(super) struct Authorizer {
    identity: Arc<Identity>,
    /// By a hash of the token and the path.
    verdicts: Mutex<LruCache<[u8; 32], (Verdict, Instant)>>,
    budget: Mutex<Bucket>,
}

impl Authorizer {
    pub fn new(identity: Arc<Identity>) -> Self {
        Self {
            identity,
            verdicts: Mutex::new(LruCache::new(REMEMBERED)),
            budget: Mutex::new(Bucket::new(REVIEWS_PER_SECOND, 100)),
        }
    }

    pub async fn admit(&self, credentials: Option<&str>, path: &str) -> Verdict {
        let bearer = credentials
            .and_then(|header| header.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let token =
            bearer.map(|(_, token)| token.trim()).filter(|token| !token.is_empty()).ok_or(StatusCode::UNAUTHORIZED)?;
        let key = Sha256::digest(format!("{token}\0{path}")).into();
        if let Some((verdict, _)) = self.verdicts.lock().get(&key).filter(|(_, expires)| Instant::now() < *expires) {
            return *verdict;
        }
        if !self.budget.lock().take() {
            return Err(StatusCode::TOO_MANY_REQUESTS);
        }
        let verdict = self.review(token, path).await.map_err(|error| {
            tracing::warn!(%error, "cannot review a caller of the metrics port");
            StatusCode::INTERNAL_SERVER_ERROR
        })?;
        self.verdicts
            .lock()
            .put(key, (verdict, Instant::now() + if verdict.is_ok() { ALLOWED_FOR } else { REFUSED_FOR }));
        verdict
    }

    async fn review(&self, token: &str, path: &str) -> trimtab_core::Result<Verdict> {
        let who = self.ask("authentication.k8s.io/v1", "TokenReview", json!({"token": token})).await?;
        if who["authenticated"] != true {
            return Ok(Err(StatusCode::UNAUTHORIZED));
        }
        let user = &who["user"];
        let question = json!({
            "user": user["username"], "uid": user["uid"], "groups": user["groups"], "extra": user["extra"],
            "nonResourceAttributes": {"path": path, "verb": "get"},
        });
        let access = self.ask("authorization.k8s.io/v1", "SubjectAccessReview", question).await?;
        Ok(if access["allowed"] == true { Ok(()) } else { Err(StatusCode::FORBIDDEN) })
    }

    async fn ask(&self, version: &str, kind: &str, spec: Value) -> trimtab_core::Result<Value> {
        let request = Request::new(Method::POST, format!("/apis/{version}/{}s", kind.to_lowercase()));
        Ok(self.identity.json(request.body(&json!({"apiVersion": version, "kind": kind, "spec": spec}))).await?["status"].clone())
    }
}
