//! What makes an object a child, and finding and pruning children.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::{Run, reads::check_reply_size};
use crate::{
    HostError, Kind, Object, ObjectRef, Result, Verdict,
    backend::Query,
    json::object_at,
    limits, names,
    options::{ChildrenOptions, DeleteOptions, PruneOptions},
    reason,
    report::{Action, Level},
};

impl Run {
    /// The reconciled object's children.
    pub async fn children(&self, options: ChildrenOptions) -> Result<Vec<Object>> {
        self.noting_failure(async {
            self.spend()?;
            let mut all = Vec::new();
            for kind in self.child_kinds(options.kinds)? {
                let children = self.children_of_kind(&kind, false).await?;
                self.record(Action::Listed, &kind.named(""), None);
                self.saw(&kind, &children)?;
                all.extend(children);
            }
            check_reply_size(&all)?;
            Ok(all)
        })
        .await
    }

    /// If the run ends `done`, deletes the children that it neither applied nor kept. Calls add up.
    pub fn prune(&self, options: PruneOptions) -> Result<()> {
        self.spend_on_write()?;
        self.child_kinds(options.kinds.clone())?;
        let prunes = &mut self.state().prunes;
        if !prunes.contains(&options) {
            check_kind_count(prunes.iter().chain([&options]).map(|prune| prune.kinds.len()).sum())?;
            prunes.push(options);
        }
        Ok(())
    }

    /// Shields a child from this run's [`Run::prune`].
    pub async fn keep(&self, target: ObjectRef) -> Result<()> {
        self.spend_on_write()?;
        let target = self.locate_child(target, false).await?;
        self.state().wanted.insert(target);
        Ok(())
    }

    /// A child that could not be named may still be wanted, unless its kind is gone.
    pub(super) async fn locate_child(&self, target: ObjectRef, writing: bool) -> Result<ObjectRef> {
        self.locate(target, writing)
            .await
            .inspect_err(|error| self.state().read_failed |= !error.is(reason::UNKNOWN_KIND))
    }

    pub(super) fn child_manager(&self) -> String {
        self.setup().names.child_manager(self.subject().key())
    }

    /// Whether Kubernetes allows an owner reference to the reconciled object from that namespace.
    fn can_own(&self, namespace: Option<&str>) -> bool {
        self.subject().key().namespace().is_none_or(|own| namespace == Some(own))
    }

    /// Labels can be copied by anyone; only our own writes leave an entry under our field manager.
    pub(super) fn controls(&self, child: &Object, manager: &str) -> bool {
        child.own_managers().any(|(name, _)| name == manager)
            && child.label(names::CONTROLLER_LABEL).as_ref() == Some(&self.setup().names.label)
            && child.label(names::PARENT_UID_LABEL).as_deref() == Some(self.subject().uid())
            && child.controller().is_none_or(|owner| owner.uid == self.subject().uid())
    }

    /// Marks `body` as a child, and first notes on the parent whatever finding it again will need.
    pub(super) async fn mark_as_child(
        &self,
        body: &mut Map<String, Value>,
        target: &ObjectRef,
        retain: bool,
    ) -> Result<()> {
        let parent = self.subject();
        let can_refer = self.can_own(target.namespace.as_deref());
        let metadata = object_at(body, "metadata");

        let labels = object_at(metadata, "labels");
        labels.retain(|key, _| !key.starts_with(names::DOMAIN));
        labels.insert(names::CONTROLLER_LABEL.into(), self.setup().names.label.as_str().into());
        labels.insert(names::PARENT_UID_LABEL.into(), parent.uid().into());

        let annotations = object_at(metadata, "annotations");
        annotations.retain(|key, _| !key.starts_with(names::DOMAIN));
        annotations.insert(names::PARENT_ANNOTATION.into(), parent.key().to_string().into());
        annotations.extend(retain.then(|| (names::RETAIN_ANNOTATION.into(), "true".into())));

        // Copied references would name owners in another namespace, and get the child collected.
        metadata.remove("ownerReferences");
        if can_refer && !retain {
            let kind = &self.0.kind;
            let owner = json!({
                "apiVersion": kind.api_version(), "kind": kind.name(),
                "name": parent.key().name(), "uid": parent.uid(), "controller": true,
            });
            metadata.insert("ownerReferences".into(), vec![owner].into());
        }
        if let Some(Value::Array(finalizers)) = metadata.get_mut("finalizers") {
            finalizers.retain(|name| !name.as_str().is_some_and(|name| name.starts_with(names::DOMAIN)));
        }

        if !self.setup().manifest.owns.contains(&target.kind) {
            let mut kinds = self.recorded_kinds();
            if kinds.insert(target.kind.clone()) {
                self.record_kinds(&kinds).await?;
            }
        }
        if !can_refer && !retain {
            self.hold_finalizer(true).await?;
        }
        Ok(())
    }

    /// Carries out the prune that the reconciler asked for, if the run has earned it.
    pub(crate) async fn finish_prune(&self, verdict: Verdict) -> Result<()> {
        let mut prunes = std::mem::take(&mut self.state().prunes);
        prunes.retain(|prune| verdict == Verdict::Done || (verdict == Verdict::Waiting && prune.when_waiting));
        if prunes.is_empty() {
            return Ok(());
        }
        if self.state().read_failed {
            self.log(Level::Info, "nothing was pruned, because a read failed in this run", Map::new());
            return Ok(());
        }
        // A child is the same in every version of its kind.
        let identity =
            |target: &ObjectRef| (target.kind.group().to_owned(), target.kind.name().to_owned(), target.key());
        let wanted: BTreeSet<_> = self.state().wanted.iter().map(identity).collect();
        let recorded = self.recorded_kinds();
        let mut still_used = recorded.clone();
        let mut kinds = BTreeSet::new();
        for prune in prunes {
            kinds.extend(self.child_kinds(prune.kinds)?);
        }
        for kind in kinds {
            let remaining =
                self.delete_children(&kind, false, |child| !wanted.contains(&identity(&kind.at(child.key())))).await?;
            let unused = recorded.contains(&kind)
                && remaining.is_empty()
                && !self.state().wanted.iter().any(|target| target.kind == kind);
            // Once the kind is forgotten, a child that the cache has yet to see would never be found.
            if unused
                && self
                    .delete_children(&kind, true, |child| !wanted.contains(&identity(&kind.at(child.key()))))
                    .await?
                    .is_empty()
            {
                still_used.remove(&kind);
            }
        }
        if still_used != recorded {
            self.record_kinds(&still_used).await?;
        }
        Ok(())
    }

    /// Deletes the children that the garbage collector will not. Returns one that is not gone yet.
    /// This asks the server: a create whose reply was lost may not be in the cache, and no later run
    /// would come for it.
    pub(crate) async fn delete_unreferenced_children(&self) -> Result<Option<ObjectRef>> {
        let mut lingering = None;
        for kind in self.child_kinds(Vec::new())? {
            // A child that could have had a reference and has none was orphaned on purpose.
            let doomed = |child: &Object| !self.can_own(child.key().namespace());
            let remaining = self.delete_children(&kind, true, doomed).await?;
            let stays = remaining.iter().find(|child| doomed(child) && !is_retained(child));
            lingering = lingering.or(stays.map(|child| kind.at(child.key())));
        }
        Ok(lingering)
    }

    /// Returns the children that are left.
    async fn delete_children(&self, kind: &Kind, live: bool, doomed: impl Fn(&Object) -> bool) -> Result<Vec<Object>> {
        let children = self.children_of_kind(kind, live).await?;
        let mut deleted_any = false;
        for child in children.iter().filter(|child| doomed(child) && !is_retained(child) && !child.is_deleting()) {
            self.delete_exactly(kind.at(child.key()), Some(child.uid().into()), DeleteOptions::new()).await?;
            deleted_any = true;
        }
        if deleted_any { self.children_of_kind(kind, live).await } else { Ok(children) }
    }

    async fn children_of_kind(&self, kind: &Kind, live: bool) -> Result<Vec<Object>> {
        let query = Query::Children { kind: kind.clone(), parent_uid: self.subject().uid().into(), live };
        let mut children = match self.0.backend.read(query).await {
            // Its objects went with its CRD.
            Err(error) if error.is(reason::UNKNOWN_KIND) => Vec::new(),
            Err(mut error) if error.is(reason::FORBIDDEN) && self.recorded_kinds().contains(kind) => {
                let annotation = &self.setup().names.kinds_annotation;
                error.message += &format!(
                    "; grant that, or give up such children by removing the kind from the annotation {annotation}"
                );
                return Err(error);
            }
            answer => answer?.objects(),
        };
        let manager = self.child_manager();
        children.retain(|child| self.controls(child, &manager));
        Ok(children)
    }

    fn child_kinds(&self, given: Vec<Kind>) -> Result<BTreeSet<Kind>> {
        if given.is_empty() {
            return Ok(self.setup().manifest.owns.iter().cloned().chain(self.recorded_kinds()).collect());
        }
        check_kind_count(given.len())?;
        given.into_iter().map(|kind| kind.validate().map(|()| kind)).collect()
    }

    /// Users can edit this annotation. It only says where to look, never what to delete.
    fn recorded_kinds(&self) -> BTreeSet<Kind> {
        let text = self.state().latest.annotation(&self.setup().names.kinds_annotation).unwrap_or_default();
        let kinds =
            text.split(',').filter_map(|entry| entry.rsplit_once('/')).map(|(version, kind)| Kind::new(version, kind));
        kinds.filter(|kind| kind.validate().is_ok()).take(limits::RECORDED_KINDS).collect()
    }

    async fn record_kinds(&self, kinds: &BTreeSet<Kind>) -> Result<()> {
        check_kind_count(kinds.len())?;
        let entries: Vec<String> = kinds.iter().map(|kind| format!("{}/{}", kind.api_version(), kind.name())).collect();
        let text = (!entries.is_empty()).then(|| entries.join(","));
        let name = &self.setup().names.kinds_annotation;
        self.edit_subject(None, |latest| {
            Ok((latest.annotation(name) != text).then(|| json!({"metadata": {"annotations": {name: text}}})))
        })
        .await
        .map(drop)
    }
}

pub(super) fn is_retained(child: &Object) -> bool {
    child.annotation(names::RETAIN_ANNOTATION).is_some()
}

fn check_kind_count(count: usize) -> Result<()> {
    if count > limits::RECORDED_KINDS {
        return Err(HostError::limit(format!(
            "a parent may have children of {} undeclared kinds",
            limits::RECORDED_KINDS
        )));
    }
    Ok(())
}
