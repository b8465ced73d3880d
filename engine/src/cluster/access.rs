//! What an identity may do, by its own access review.

use std::time::Instant;

use http::Method;
use lru::LruCache;
use parking_lot::Mutex;
use serde_json::{Value, json};
use trimtab_core::Result;

use super::{Identity, Request, Resource};

const MAX_REMEMBERED: usize = 4096;

/// One verb on one resource.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Right {
    /// None is every namespace, or a cluster-scoped resource.
    pub namespace: Option<String>,
    pub group: String,
    /// With `/subresource`, if there is one.
    pub resource: String,
    pub name: Option<String>,
    pub verb: String,
}

impl Right {
    fn attributes(&self) -> Value {
        let (resource, subresource) = self.resource.split_once('/').unwrap_or((&self.resource, ""));
        json!({
            "namespace": self.namespace, "group": self.group, "resource": resource,
            "subresource": subresource, "name": self.name, "verb": self.verb,
        })
    }
}

/// Reviews of list and watch, each with the time at which it was asked.
pub(super) struct Grants(Mutex<LruCache<Right, (bool, Instant)>>);

impl Default for Grants {
    fn default() -> Self {
        // A bounded one would take all its memory at once.
        Self(Mutex::new(LruCache::unbounded()))
    }
}

impl Identity {
    pub async fn may(&self, right: &Right) -> Result<bool> {
        let review = json!({"spec": {"resourceAttributes": right.attributes()}});
        let request =
            Request::new(Method::POST, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews").body(&review);
        match self.json(request).await {
            Ok(reply) => Ok(reply["status"]["allowed"] == true),
            // The engine may no longer impersonate this identity, so it can do nothing.
            Err(error) if error.code == 403 => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Asks about a ServiceAccount, without acting as it.
    pub async fn account_may(&self, namespace: &str, name: &str, right: &Right) -> Result<bool> {
        let groups = ["system:authenticated", "system:serviceaccounts", &format!("system:serviceaccounts:{namespace}")];
        let user = format!("system:serviceaccount:{namespace}:{name}");
        let review = json!({"spec": {"user": user, "groups": groups, "resourceAttributes": right.attributes()}});
        let request = Request::new(Method::POST, "/apis/authorization.k8s.io/v1/subjectaccessreviews").body(&review);
        Ok(self.json(request).await?["status"]["allowed"] == true)
    }

    /// Whether this identity may be served from a cache of the resource, and be woken by it. If the
    /// server cannot be asked, the last answer stands for one more period.
    pub async fn may_watch(&self, resource: &Resource, namespace: Option<&str>) -> Result<bool> {
        let list = Right {
            namespace: namespace.map(Into::into),
            group: resource.kind.group().into(),
            resource: resource.plural.clone(),
            name: None,
            verb: "list".into(),
        };
        let period = self.api.settings.review_period;
        let known = self.grants.0.lock().get(&list).copied();
        let younger_than = |age| known.filter(|(_, asked)| asked.elapsed() < age).map(|(allowed, _)| allowed);
        if let Some(allowed) = younger_than(period) {
            return Ok(allowed);
        }
        let (asked, watch) = (Instant::now(), Right { verb: "watch".into(), ..list.clone() });
        let allowed = match tokio::try_join!(self.may(&list), self.may(&watch)) {
            Ok((list, watch)) => list && watch,
            Err(error) => return younger_than(2 * period).ok_or(error),
        };
        let mut grants = self.grants.0.lock();
        grants.put(list, (allowed, asked));
        if grants.len() > MAX_REMEMBERED {
            grants.pop_lru();
        }
        Ok(allowed)
    }

    /// Makes the next questions go to the server, because its rules are known to have changed.
    pub fn forget_denials(&self) {
        let mut grants = self.grants.0.lock();
        let denied: Vec<Right> =
            grants.iter().filter(|(_, (allowed, _))| !allowed).map(|(right, _)| right.clone()).collect();
        for right in &denied {
            grants.pop(right);
        }
    }
}
