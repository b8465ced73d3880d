//! Runs a controller's map function from a queue of its own, so that no informer waits for it.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use trimtab_core::{Key, Kind, Object, Outcome, Reconciler, Run, manifest::Watch};

use super::{
    guarded::Guarded,
    journal::{Cause, Role},
    live::Live,
    running::Controller,
    worker::new_input,
};
use crate::{
    cache::Change,
    queue::{Priority, Queue, Retries},
};

/// A watch's name and kind, and the changed object.
type Source = (String, Kind, Key);

pub(super) struct Mapper {
    queue: Arc<Queue<Source>>,
    /// Changes to one object that wait together become one, from the first version to the last.
    pending: Mutex<HashMap<Source, Change>>,
    retries: Retries<Source>,
}

impl Default for Mapper {
    fn default() -> Self {
        Self { queue: Queue::new(None), pending: Mutex::default(), retries: Retries::default() }
    }
}

impl Mapper {
    pub fn push(&self, watch: &Watch, change: &Change) {
        let Some(object) = change.versions().next() else { return };
        let source = (watch.name().to_owned(), watch.kind(), object.key().clone());
        let mut pending = self.pending.lock();
        let earliest = pending.remove(&source).map_or_else(|| change.before.clone(), |waiting| waiting.before);
        // An object that came and went is shown as a deletion.
        let before = earliest.or_else(|| change.before.clone().filter(|_| change.after.is_none()));
        pending.insert(source.clone(), Change { before, after: change.after.clone() });
        self.queue.add(&source, Priority::Change);
    }

    fn put_back(&self, source: &Source, failed: Change) {
        let mut pending = self.pending.lock();
        match pending.get_mut(source) {
            Some(newer) => newer.before = failed.before.or(newer.before.take()),
            None => drop(pending.insert(source.clone(), failed)),
        }
    }
}

impl Controller {
    pub async fn map_events(self: Arc<Self>) {
        loop {
            let taken = self.mapper.queue.take().await;
            self.wait_to_work(|| true).await;
            let change = self.mapper.pending.lock().remove(&taken.key);
            let (name, kind, _) = &taken.key;
            match change.filter(|_| self.watches().iter().any(|watch| watch.is(&Watch::new(name, kind)))) {
                Some(change) => Box::pin(self.map_one(&taken.key, change)).await,
                None => self.mapper.retries.forget(&taken.key),
            }
        }
    }

    async fn map_one(self: &Arc<Self>, source: &Source, change: Change) {
        let (plan, (watch, kind, key)) = (self.plan(), source);
        let input = new_input(Object::placeholder(key));
        let id = input.reconcile_id.clone();
        let run = Run::read_only(Live::new(self, &plan, None), plan.setup.clone(), input);
        let mapped = async {
            change.versions().try_for_each(|object| run.note_seen(kind, object))?;
            Guarded(&plan.spec).map_event(&run, watch, change.before.as_ref(), change.after.as_ref()).await
        };
        let failure = match mapped.await {
            Ok(targets) => {
                self.mapper.retries.forget(source);
                for target in targets.iter().filter(|target| target.kind.same_objects(&plan.kind)) {
                    let namespace = target.namespace.as_deref().or(key.namespace());
                    self.wake_existing(
                        &plan,
                        &Key::new(namespace, &target.name),
                        Priority::Change,
                        None,
                        &Cause::of(Role::Watched, &source.1, &change),
                    );
                }
                None
            }
            Err(error) => {
                self.mapper.put_back(source, change);
                self.mapper.queue.add_after(
                    source,
                    Priority::Change,
                    self.mapper.retries.fail(source, &*plan.spec.limiter),
                );
                Some(
                    Outcome::failed(run.mask(format!("the map function of the watch {watch:?}: {error}")))
                        .reason(error.reason),
                )
            }
        };
        self.publish(&plan, key, &id, failure.as_ref(), run.into_report(Outcome::done()).emitted);
    }
}
