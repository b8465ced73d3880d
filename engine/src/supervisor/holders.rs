//! Finds the objects that hold a controller's finalizer, and lets them go.

use std::sync::Arc;

use serde_json::json;
use trimtab_core::{
    HostError, Key, Object, Result,
    backend::{Verb, Write},
    limits,
    names::Names,
    options::PatchType,
    reason,
    selector::Selector,
};

use super::api::ActiveController;
use crate::{
    cluster::{Discovery, Identity, Leadership, Request, Resource},
    controller::Scope,
};

pub(crate) struct Holders {
    pub objects: Vec<Object>,
    resource: Option<Arc<Resource>>,
    names: Names,
}

impl Holders {
    pub fn none(owner: &Key, controller: &ActiveController) -> Self {
        Self { objects: Vec::new(), resource: None, names: Names::new(owner, &controller.name) }
    }

    /// Asks the server, since the controller may not be running. The scope's selector is ignored.
    pub async fn find(
        discovery: &Discovery,
        identity: &Identity,
        owner: &Key,
        controller: &ActiveController,
        scope: &Scope,
    ) -> Result<Self> {
        let mut holders = Self::none(owner, controller);
        let resource = match discovery.resolve(identity, &controller.kind()).await {
            Err(error) if error.is(reason::UNKNOWN_KIND) => return Ok(holders),
            resolved => resolved?,
        };
        for namespace in scope.spans(resource.namespaced) {
            let mut take = |object: Object| {
                holders.objects.extend(object.has_finalizer(&holders.names.finalizer).then_some(object));
                Ok(())
            };
            match identity
                .list(&resource, Request::list(&resource, namespace, &Selector::default()).metadata_list(), &mut take)
                .await
            {
                Err(error) if error.code != 404 => return Err(error),
                _ => {}
            }
        }
        Ok(Self { resource: Some(resource), ..holders })
    }

    /// `Note a/b, Note a/c and 7 more`.
    pub fn summary(&self) -> String {
        let kind = self.resource.as_ref().map_or("", |resource| resource.kind.name());
        let shown: Vec<String> = self.objects.iter().take(5).map(|object| format!("{kind} {}", object.key())).collect();
        match self.objects.len() - shown.len() {
            0 => shown.join(", "),
            more => format!("{} and {more} more", shown.join(", ")),
        }
    }

    /// Removes the finalizer without finalizing.
    pub async fn release(&self, identity: &Identity, leadership: Option<&Arc<Leadership>>) -> Result<()> {
        for (resource, object) in self
            .resource
            .iter()
            .flat_map(|resource| self.objects.iter().map(move |object| (resource, object)))
            .collect::<Vec<_>>()
        {
            remove_finalizer(identity, resource, object.clone(), &self.names, leadership).await?;
        }
        Ok(())
    }
}

/// Guarded by the version, so that other finalizers stay.
pub(crate) async fn remove_finalizer(
    identity: &Identity,
    resource: &Resource,
    mut object: Object,
    names: &Names,
    leadership: Option<&Arc<Leadership>>,
) -> Result<()> {
    for _ in 0..limits::WRITE_ATTEMPTS {
        let others: Vec<String> = object.finalizers().into_iter().filter(|name| *name != names.finalizer).collect();
        let body = json!({"metadata": {"finalizers": others, "resourceVersion": object.resource_version()}});
        let verb = Verb::Patch { how: PatchType::Merge, body, force: false };
        let write =
            Write { target: resource.kind.at(object.key()), subresource: None, manager: names.manager.clone(), verb };
        match identity.send(Request::write(resource, &write).while_leading(leadership.cloned())).await {
            Err(error) if error.is(reason::CONFLICT) => {}
            Err(error) if !error.is(reason::NOT_FOUND) => return Err(error),
            _ => return Ok(()),
        }
        match identity.get(resource, object.key(), None).await? {
            Some(latest) if latest.uid() == object.uid() => object = latest,
            _ => return Ok(()),
        }
    }
    Err(HostError::new(
        409,
        reason::CONFLICT,
        format!("{} kept changing while its finalizer was removed", object.key()),
    ))
}
