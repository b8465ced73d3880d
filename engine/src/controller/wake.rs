//! From a change in the cache to keys on the queue. This runs inside the informer's fan-out, so it
//! does no more than that.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::atomic::Ordering,
};

use trimtab_core::{
    HostError, Key, Kind, Object,
    manifest::{Enqueue, Predicate, Watch},
    names,
};

use super::{
    Notification, ObjectEvent,
    journal::{self, Cause},
    plan::Plan,
    running::Controller,
    tap::{Listener, Role},
};
use crate::{cache::Change, queue::Priority};

const DEFAULT_PREDICATES: [Predicate; 3] = [Predicate::Generation, Predicate::Labels, Predicate::Annotations];

pub(super) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Identifies one version of an object, so that a run can tell the echoes of its own writes.
pub(super) fn version_mark(object: &Object) -> u64 {
    hash((object.uid(), object.resource_version()))
}

pub(super) fn deletion_mark(uid: &str) -> u64 {
    hash(uid)
}

fn mark(change: &Change) -> Option<u64> {
    change.after.as_ref().map(version_mark).or_else(|| change.before.as_ref().map(|gone| deletion_mark(gone.uid())))
}

impl Controller {
    /// A wake for a running key waits for the run's end, when it is known whether the run caused it.
    pub fn wake(&self, key: &Key, priority: Priority, mark: Option<u64>, cause: Cause) {
        if let Some(mark) = mark
            && let Some(marks) = self.in_flight.lock().get_mut(key).filter(|marks| marks.len() < 100_000)
        {
            return marks.push((mark, cause));
        }
        if priority == Priority::Change {
            self.journal.lock().causes.entry(key.clone()).or_insert(cause);
        }
        self.queue.add(key, priority);
    }

    pub fn wake_all_soon(&self) {
        self.wake_all_wanted.store(true, Ordering::Release);
        self.upkeep_due.notify_one();
    }

    /// Every selected object, and every one that has state, since that may need clearing.
    pub fn wake_all(&self) {
        let plan = self.plan();
        let mut objects = Vec::new();
        for tap in self.taps.all().iter().filter(|tap| tap.roles.read_recursive().contains(&Role::Subject)) {
            tap.ready().iter().for_each(|informer| objects.extend(informer.store().within(None).cloned()));
        }
        let mut keys: Vec<Key> = self.states.lock().keys().cloned().collect();
        let wanted = |object: &&Object| concerns(&plan, object) && passes_filter(&plan, None, None, Some(object));
        keys.extend(objects.iter().filter(wanted).map(|object| object.key().clone()));
        keys.sort();
        keys.dedup();
        keys.iter().for_each(|key| self.queue.add(key, Priority::Background));
    }

    fn subject_changed(&self, plan: &Plan, change: &Change, priority: Priority) {
        let unconfirmed = change.versions().any(|object| self.unconfirmed.lock().remove(object.key()));
        let Some(object) = change.versions().find(|object| concerns(plan, object)) else { return };
        let left = change
            .before
            .as_ref()
            .filter(|last| change.update().is_none() && last.has_finalizer(&plan.setup.names.finalizer));
        // One that was being deleted has been finalized, or let go by hand, unless it left the scope.
        if let Some(last) = left.filter(|last| !last.is_deleting() || !plan.spec.scope.labels.is_empty()) {
            self.departed.lock().entry(last.key().clone()).or_default().push(last.clone());
        }
        let matters = change.update().is_none_or(|(before, after)| subject_update_matters(plan, before, after));
        // A deletion always reaches a worker, which clears the object's state.
        if change.after.is_none()
            || unconfirmed
            || (matters && passes_filter(plan, None, change.before.as_ref(), change.after.as_ref()))
        {
            self.wake(
                object.key(),
                priority,
                change.after.as_ref().map(version_mark),
                Cause::of(journal::Role::Object, &plan.kind, change),
            );
        }
    }

    fn child_changed(&self, plan: &Plan, kind: &Kind, change: &Change) {
        let parent = |child: &Object| {
            let ours = child.label(names::CONTROLLER_LABEL).as_ref() == Some(&plan.setup.names.label);
            ours.then(|| child.annotation(names::PARENT_ANNOTATION)).flatten()
        };
        let mut parents: Vec<String> = change.versions().filter_map(parent).collect();
        parents.dedup();
        let cause = Cause::of(journal::Role::Child, kind, change);
        parents
            .iter()
            .for_each(|parent| self.wake_existing(plan, &Key::parse(parent), Priority::Change, mark(change), &cause));
    }

    fn watched_changed(&self, plan: &Plan, watch: &Watch, change: &Change, priority: Priority) {
        let predicates = watch.predicates.as_deref().unwrap_or(&[Predicate::Any]);
        let matters =
            change.update().is_none_or(|(before, after)| predicates.iter().any(|test| test.passes(before, after)));
        if !matters || !passes_filter(plan, Some(watch.name()), change.before.as_ref(), change.after.as_ref()) {
            return;
        }
        let mut keys: Vec<Key> = match &watch.enqueue {
            Enqueue::All => return self.wake_all_soon(),
            Enqueue::Map => return self.mapper.push(watch, change),
            Enqueue::Index(name) => {
                change.versions().take(1).flat_map(|object| self.referring_to(plan, name, object.key())).collect()
            }
            Enqueue::SameName => change.versions().map(|object| object.key().clone()).collect(),
            _ => change.versions().flat_map(|object| owners_of_kind(object, &plan.kind)).collect(),
        };
        keys.sort();
        keys.dedup();
        let cause = Cause::of(journal::Role::Watched, &watch.kind(), change);
        keys.iter().for_each(|key| self.wake_existing(plan, key, priority, mark(change), &cause));
    }

    /// The namespace is dropped if the controller's kind has none.
    pub fn wake_existing(&self, plan: &Plan, key: &Key, priority: Priority, mark: Option<u64>, cause: &Cause) {
        let found = |key: &Key| self.subject(plan, key).ok().flatten();
        if let Some(object) = found(key).or_else(|| found(&Key::new(None, key.name()))) {
            self.wake(object.key(), priority, mark, cause.clone());
        }
    }

    /// The objects whose index holds the target's name, beside it, or its `namespace/name`.
    fn referring_to(&self, plan: &Plan, index: &str, target: &Key) -> Vec<Key> {
        let Some(index) = plan.indexes.get(&(plan.kind.clone(), index.to_owned())) else { return Vec::new() };
        let beside = |key: &Key| key.namespace().zip(target.namespace()).is_none_or(|(own, other)| own == other);
        let mut keys = Vec::new();
        for tap in self.taps.all().iter().filter(|tap| tap.roles.read_recursive().contains(&Role::Subject)) {
            let Some(informer) = tap.ready() else { continue };
            let mut store = informer.store();
            keys.extend(store.indexed(index, target.name()).iter().map(Object::key).filter(|key| beside(key)).cloned());
            keys.extend(store.indexed(index, &target.to_string()).iter().map(Object::key).cloned());
        }
        keys
    }
}

fn owners_of_kind(object: &Object, kind: &Kind) -> Vec<Key> {
    let owners = object.owners().into_iter().filter(|owner| owner.is_a(kind));
    owners.map(|owner| Key::new(object.key().namespace(), &owner.name)).collect()
}

/// An object that is not selected still has to be released if it holds our finalizer.
pub(super) fn concerns(plan: &Plan, object: &Object) -> bool {
    plan.setup.manifest.subject.selects(object) || object.has_finalizer(&plan.setup.names.finalizer)
}

/// A panic passes the event, and must not end the informer that others share.
fn passes_filter(plan: &Plan, watch: Option<&str>, before: Option<&Object>, after: Option<&Object>) -> bool {
    plan.spec.filter.as_ref().is_none_or(|filter| {
        catch_unwind(AssertUnwindSafe(|| filter(&ObjectEvent { watch, before, after }))).unwrap_or(true)
    })
}

fn subject_update_matters(plan: &Plan, before: &Object, after: &Object) -> bool {
    let (subject, finalizer) = (&plan.setup.manifest.subject, &plan.setup.names.finalizer);
    let default: &[Predicate] = if after.generation().is_some() { &DEFAULT_PREDICATES } else { &[Predicate::Any] };
    let changed = |annotation: &str| before.annotation(annotation) != after.annotation(annotation);
    subject.predicates.as_deref().unwrap_or(default).iter().any(|test| test.passes(before, after))
        || before.is_deleting() != after.is_deleting()
        || (changed(names::REQUESTED_AT_ANNOTATION) && after.annotation(names::REQUESTED_AT_ANNOTATION).is_some())
        || changed(names::PAUSED_ANNOTATION)
        || (before.has_finalizer(finalizer) && !after.has_finalizer(finalizer))
        || subject.selects(before) != subject.selects(after)
}

impl Listener for Controller {
    fn observed(&self, kind: &Kind, role: &Role, change: &Change, priority: Priority) {
        let plan = self.plan();
        match role {
            Role::Subject => self.subject_changed(&plan, change, priority),
            Role::Children => self.child_changed(&plan, kind, change),
            Role::Watch(watch) => self.watched_changed(&plan, watch, change, priority),
        }
    }

    fn wake_reader(&self, reader: &Key, change: Option<(&Kind, &Change)>) {
        let cause = change.map_or(Cause::Unblocked, |(kind, change)| Cause::of(journal::Role::Read, kind, change));
        self.wake(reader, Priority::Change, change.and_then(|(_, change)| mark(change)), cause);
    }

    fn cache_failed(&self, kind: &Kind, error: &HostError) {
        self.hub.notify(Notification::CacheError {
            controller: self.name.clone(),
            kind: kind.clone(),
            error: error.to_string(),
        });
        self.upkeep_due.notify_one();
    }

    fn taps_changed(&self, lost_role: bool) {
        self.wake_all_wanted.fetch_or(lost_role, Ordering::AcqRel);
        self.upkeep_due.notify_one();
    }
}
