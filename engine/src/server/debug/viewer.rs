//! What one caller of the debug port may see.

use http::StatusCode;
use serde_json::json;
use trimtab_core::{HostError, ObjectRef, Result, reason};

use crate::{
    Engine,
    controller::Insight,
    server::authorize::{Authorizer, Caller},
    supervisor::api,
};

pub(super) struct Viewer<'a> {
    engine: &'a Engine,
    authorizer: &'a Authorizer,
    caller: Caller,
}

fn refusal(status: StatusCode) -> HostError {
    let cause = match status {
        StatusCode::UNAUTHORIZED => "the engine needs a token that the API server accepts",
        StatusCode::TOO_MANY_REQUESTS => "the engine is reviewing too many tokens; try again",
        _ => "the engine cannot review callers; its log says why",
    };
    HostError::new(status.as_u16(), status.canonical_reason().unwrap_or_default().replace(' ', ""), cause)
}

impl<'a> Viewer<'a> {
    pub async fn identify(engine: &'a Engine, authorizer: &'a Authorizer, credentials: Option<&str>) -> Result<Self> {
        Ok(Self { engine, authorizer, caller: authorizer.identify(credentials).await.map_err(refusal)? })
    }

    /// A target without a name stands for a list.
    pub async fn may_read(&self, target: &ObjectRef) -> Result<bool> {
        self.may(if target.name.is_empty() { "list" } else { "get" }, target).await
    }

    pub async fn require(&self, target: &ObjectRef) -> Result<()> {
        let denial = || HostError::new(403, reason::FORBIDDEN, format!("{} may not get {target}", self.caller.name()));
        self.may_read(target).await?.then_some(()).ok_or_else(denial)
    }

    /// A controller's own ServiceAccount counts as its owner.
    pub async fn may_on_owner(&self, verb: &str, controller: &Insight) -> Result<bool> {
        Ok(controller.user().as_deref() == Some(self.caller.name())
            || self.may(verb, &api::resource().kind.at(&controller.owner())).await?)
    }

    async fn may(&self, verb: &str, target: &ObjectRef) -> Result<bool> {
        let hub = self.engine.hub();
        let resource = match hub.cache.discovery.resolve(&hub.identity, &target.kind).await {
            // It has no objects to give away.
            Err(error) if error.is(reason::UNKNOWN_KIND) => return Ok(true),
            resolved => resolved?,
        };
        // The wider questions come first, since their answers serve for many objects.
        let namespace = target.namespace.as_deref();
        for (namespace, name) in [(None, ""), (namespace, ""), (namespace, &target.name)] {
            let about = json!({"verb": verb, "group": target.kind.group(), "resource": resource.plural, "namespace": namespace, "name": name});
            if self.authorizer.allows(&self.caller, json!({"resourceAttributes": about})).await.map_err(refusal)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
