//! What a release must pass before it replaces the one that runs.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
    time::{Duration, Instant},
};

use trimtab_core::{
    Key, Object, Outcome, Run,
    conditions::{State, current_readiness},
    dependency::sort_by_dependencies,
    options::{GetOptions, ListOptions},
};

use super::{
    Rights, Supervisor,
    api::{self, Active, ActiveController, Spec},
    hosting::{Release, Review, Slot, Step, Subject},
    reconciler::PATIENCE,
};
use crate::cluster::Identity;

/// A module that is forbidden something on every run must not cause a review on every run.
const REVIEW_PAUSE: Duration = Duration::from_secs(2);
const MAX_MISSING_RULES: usize = 200;

impl Supervisor {
    /// Requires the watched kinds that the module's own CRDs supply, or the others.
    pub(super) async fn check_kinds(&self, run: &Run, release: &Release, own: bool) -> Step<()> {
        let manifest = &release.manifest;
        let deadline = tokio::time::Instant::now() + if own { PATIENCE } else { Duration::ZERO };
        for controller in &manifest.controllers {
            let watched = controller.watches.iter().map(|watch| watch.kind());
            let kinds: Vec<_> =
                [controller.subject.kind()].into_iter().chain(controller.owns.iter().cloned()).chain(watched).collect();
            for kind in kinds
                .iter()
                .filter(|kind| own == (release.record.spec.applies_crds() && manifest.crd_of(kind).is_some()))
            {
                while let Err(error) = run.require_kind(kind).await {
                    if tokio::time::Instant::now() >= deadline {
                        return Err(error.into());
                    }
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    self.engine.hub().cache.discovery.invalidate(kind.group());
                }
            }
        }
        Ok(())
    }

    pub(super) fn identity(&self, subject: &Subject, spec: &Spec) -> Step<Arc<Identity>> {
        Ok(self.engine.hub().identity.api.identity(Some(&spec.user(subject.namespace())))?)
    }

    /// Fills in `status.missingRules`.
    pub(super) async fn check_rights(&self, subject: &mut Subject, release: &Release, slot: &mut Slot) -> Step<()> {
        let controllers = slot.controllers(&subject.key);
        slot.doubted |= controllers.iter().filter(|name| self.engine.take_denial(name)).count() > 0;
        let last = slot.review.as_ref().filter(|review| review.of == release.record);
        if last.is_some_and(|review| review.missing.is_empty() && (!slot.doubted || review.at.elapsed() < REVIEW_PAUSE))
        {
            return Ok(());
        }
        let (hub, spec) = (self.engine.hub(), &release.record.spec);
        let rights = Rights::of(
            &subject.key,
            &release.manifest,
            spec,
            &release.settings.scope,
            Some((&hub.cache.discovery, &hub.identity)),
        )
        .await?;
        let mut missing = rights.missing(&*self.identity(subject, spec)?).await?;
        missing.truncate(MAX_MISSING_RULES);
        let lacking_since = last.filter(|review| !review.missing.is_empty()).map(|review| review.at);
        if missing.is_empty() && lacking_since.is_some() {
            controllers.iter().for_each(|name| self.engine.rights_restored(name));
        }
        let at = lacking_since.filter(|_| !missing.is_empty()).unwrap_or_else(Instant::now);
        (slot.doubted, slot.review) =
            (false, Some(Review { of: release.record.clone(), at, missing: missing.clone() }));
        let Some(first) = missing.first() else { return Ok(()) };

        let message =
            format!("the ServiceAccount {} may not {first}; grant it status.missingRules", spec.service_account());
        subject.status.missing_rules = Some(missing);
        // Roles cannot be watched, and they often arrive just after the WasmController.
        Err(Outcome::waiting(message)
            .reason("MissingRules")
            .after((at.elapsed() / 4).min(hub.options.access_review_period)))
    }

    /// Whether a review was put off, and so has to be come back to.
    pub(super) fn postponed_review(slot: &Slot) -> Option<Duration> {
        slot.doubted.then_some(REVIEW_PAUSE)
    }

    pub(super) async fn check_dependencies(&self, run: &Run, subject: &Subject) -> Step<()> {
        let needs = |spec: &Spec| {
            spec.options
                .depends_on
                .iter()
                .flatten()
                .map(|other| Key::new(subject.key.namespace(), &other.name))
                .collect::<Vec<_>>()
        };
        let mut graph = vec![(subject.key.clone(), needs(&subject.spec))];
        let mut found: HashMap<Key, Option<Object>> = HashMap::from([(subject.key.clone(), None)]);
        let mut pending = needs(&subject.spec);
        while let Some(key) = pending.pop() {
            if let Entry::Vacant(unread) = found.entry(key.clone()) {
                let other = run.get(api::resource().kind.at(&key), GetOptions::new()).await?;
                let further = other
                    .as_ref()
                    .and_then(|other| Subject::read(other).ok())
                    .map(|other| needs(&other.spec))
                    .unwrap_or_default();
                pending.extend(further.iter().cloned());
                graph.push((key, further));
                unread.insert(other);
            }
        }
        let order = sort_by_dependencies(&graph)
            .map_err(|cycle| Outcome::stalled(format!("spec.dependsOn has a {cycle}")).reason("DependencyCycle"))?;
        for key in order.iter().filter(|key| **key != subject.key) {
            let state = match found.get(key).and_then(Option::as_ref) {
                Some(other) if is_ready(other) => continue,
                Some(_) => "is not Ready",
                None => "does not exist",
            };
            return Err(Outcome::waiting(format!("it depends on the WasmController {}, which {state}", key.name()))
                .reason("DependencyNotReady"));
        }
        Ok(())
    }

    /// Two owners of one status would overwrite each other's `Ready` without end.
    pub(super) async fn check_status_owners(&self, run: &Run, subject: &Subject, record: &Active) -> Step<()> {
        if !record.controllers.iter().any(|controller| controller.status) {
            return Ok(());
        }
        let stored = run.list(&api::resource().kind, ListOptions::new().all_namespaces()).await?;
        let others =
            stored.iter().filter(|other| *other.key() != subject.key).filter_map(|other| Subject::read(other).ok());
        let mut rivals: Vec<(Key, Active)> =
            others.filter_map(|other| Some((other.key, other.status.active?))).collect();
        rivals.push((subject.key.clone(), record.clone()));
        for (key, rival) in rivals.iter().filter(|(_, rival)| scopes_clash(&record.spec, &rival.spec)) {
            let clashes = |ours: &&ActiveController| {
                let mut theirs =
                    rival.controllers.iter().filter(|theirs| *key != subject.key || theirs.name != ours.name);
                theirs.any(|theirs| {
                    ours.status
                        && theirs.status
                        && ours.kind().same_objects(&theirs.kind())
                        && ours.selectors == theirs.selectors
                })
            };
            if let Some(ours) = record.controllers.iter().find(clashes) {
                let message = format!(
                    "the WasmController {key} keeps the status of the same {} objects; give one of them another scope or selector",
                    ours.kind
                );
                return Err(Outcome::stalled(message).reason("StatusOwnerConflict"));
            }
        }
        Ok(())
    }
}

fn scopes_clash(a: &Spec, b: &Spec) -> bool {
    let (Ok(a), Ok(b)) = (a.scope(), b.scope()) else { return false };
    a.labels == b.labels && (a.namespaces.is_empty() || a.namespaces.iter().any(|name| b.includes(Some(name))))
}

fn is_ready(object: &Object) -> bool {
    current_readiness(object).is_some_and(|ready| ready.status == State::True)
}
