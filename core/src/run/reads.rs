//! Reading objects, and watching kinds.

use super::Run;
use crate::{
    HostError, Kind, Object, ObjectRef, Result,
    backend::{Answer, Call, Filter, Query},
    limits,
    manifest::Watch,
    options::{GetOptions, ListOptions},
    reference::{check_namespace, is_dns_label},
    report::Action,
};

impl Run {
    /// One object, or none if it does not exist. Either way a change to it wakes the reconciled object.
    pub async fn get(&self, target: ObjectRef, options: GetOptions) -> Result<Option<Object>> {
        self.noting_failure(async {
            self.spend()?;
            check_subresource(options.subresource.as_deref())?;
            let target = self.locate(target, false).await?;
            let GetOptions { live, subresource } = options;
            let whole = subresource.is_none();
            let found = self.0.backend.read(Query::Get { target: target.clone(), live, subresource }).await;
            self.record(Action::Read, &target, found.as_ref().err());
            let mut found = found?.objects();
            if whole {
                self.saw(&target.kind, &found)?;
            }
            Ok(found.pop())
        })
        .await
    }

    /// Objects sorted by namespace and name. One that enters, leaves or changes wakes the
    /// reconciled object.
    pub async fn list(&self, kind: &Kind, options: ListOptions) -> Result<Vec<Object>> {
        self.noting_failure(async {
            self.spend()?;
            let live = options.live;
            let filter = self.filter(kind, options).await?;
            let target = ObjectRef { namespace: filter.namespace.clone(), ..kind.named("") };
            let found = self.0.backend.read(Query::List { kind: kind.clone(), filter, live }).await;
            self.record(Action::Listed, &target, found.as_ref().err());
            let found = found?.objects();
            check_reply_size(&found)?;
            self.saw(kind, &found)?;
            Ok(found)
        })
        .await
    }

    /// Starts a watch, which lasts while some object's last run has asked for it.
    pub async fn start_watch(&self, watch: Watch) -> Result<()> {
        self.spend_on_write()?;
        self.setup().manifest.validate_watch(&watch).map_err(HostError::bad_request)?;
        self.0.backend.call(Call::StartWatch(watch)).await.map(drop)
    }

    /// Stops a watch that a run started. False if there was none.
    pub async fn stop_watch(&self, watch: Watch) -> Result<bool> {
        self.spend_on_write()?;
        Ok(self.0.backend.call(Call::StopWatch(watch)).await?.is_true())
    }

    /// The controller's watches, declared and started.
    pub async fn watches(&self) -> Result<Vec<Watch>> {
        self.spend()?;
        match self.0.backend.call(Call::ActiveWatches).await? {
            Answer::Watches(watches) => Ok(watches),
            _ => Ok(Vec::new()),
        }
    }

    /// As [`Run::get`], for the engine's own reconcilers, whose status must not be masked because it
    /// shares a word with a Secret.
    #[doc(hidden)]
    pub async fn get_unmasked(&self, target: ObjectRef) -> Result<Option<Object>> {
        let target = self.locate(target, false).await?;
        Ok(self.0.backend.read(Query::Get { target, live: false, subresource: None }).await?.objects().pop())
    }

    /// Succeeds if the cluster serves the kind. If not, its arrival wakes the reconciled object.
    #[doc(hidden)]
    pub async fn require_kind(&self, kind: &Kind) -> Result<()> {
        self.is_namespaced(kind).await.map(drop)
    }

    pub(super) async fn noting_failure<T>(&self, read: impl Future<Output = Result<T>>) -> Result<T> {
        let result = read.await;
        if result.is_err() {
            self.state().read_failed = true;
        }
        result
    }

    async fn filter(&self, kind: &Kind, options: ListOptions) -> Result<Filter> {
        if options.all_namespaces && options.namespace.is_some() {
            return Err(HostError::bad_request("give `namespace` or `allNamespaces`, not both"));
        }
        options.namespace.as_deref().map(check_namespace).transpose()?;
        let labels = options.label_selector.parse().map_err(HostError::bad_request)?;
        let index = options.index.iter().map(|index| index.name.len() + index.value.len());
        let owner = options.owner.iter().map(|owner| owner.name.len() + owner.uid.len());
        if index.chain(owner).any(|size| size > limits::SELECTOR_BYTES) {
            return Err(HostError::limit(format!("`index` and `owner` may have {} bytes", limits::SELECTOR_BYTES)));
        }
        let mut namespace = None;
        if self.is_namespaced(kind).await? {
            let own = self.subject().key().namespace().filter(|_| !options.all_namespaces);
            namespace = options.namespace.or(own.map(Into::into));
            self.check_confinement(kind, namespace.as_deref())?;
        }
        let filter = Filter { namespace, labels, index: options.index, owner: options.owner };
        let selectors = &mut self.state().selectors;
        if selectors.len() >= limits::SELECTORS && !selectors.contains(&filter) {
            return Err(HostError::limit(format!("a run may list with {} different selectors", limits::SELECTORS)));
        }
        selectors.insert(filter.clone());
        Ok(filter)
    }
}

pub(super) fn check_reply_size(objects: &[Object]) -> Result<()> {
    let size: usize = objects.iter().map(|object| object.json().len()).sum();
    if size > limits::REPLY_BYTES {
        let limit = limits::REPLY_BYTES;
        return Err(HostError::limit(format!(
            "the list has {size} bytes and the limit is {limit}; use a selector or an index"
        )));
    }
    Ok(())
}

/// Subresources that open a stream or lend the API server's network position are not for runs.
pub(super) fn check_subresource(name: Option<&str>) -> Result<()> {
    match name {
        Some(name) if !is_dns_label(name) || ["proxy", "exec", "attach", "portforward", "log"].contains(&name) => Err(
            HostError::bad_request(format!("{:?} is no subresource that holds an object", crate::text::cut(name, 100))),
        ),
        _ => Ok(()),
    }
}
