//! Which watches a controller wants, declared and started, and attaching them to informers.

use std::collections::HashSet;

use trimtab_core::{HostError, Key, Kind, Result, manifest::Watch};

use super::{
    plan::Plan,
    running::Controller,
    tap::{Role, Shape},
};

/// Watches that one controller may start at run time.
const MAX_STARTED: usize = 128;

/// A watch that was started at run time.
pub(super) struct Started {
    watch: Watch,
    /// The objects whose last run asked for it.
    askers: HashSet<Key>,
    /// The program asked for it, so it is never collected.
    pinned: bool,
}

fn shape_of(watch: &Watch) -> Shape {
    // The selector was checked when the watch was declared or started.
    Shape::Whole(watch.label_selector.parse().unwrap_or_default())
}

impl Controller {
    /// Without an `asker` the watch stays until it is stopped. One that is there already is left as it is.
    pub async fn start_watch(&self, watch: &Watch, asker: Option<&Key>) -> Result<()> {
        let plan = self.plan();
        let note = |started: &mut Started| {
            started.askers.extend(asker.cloned());
            started.pinned |= asker.is_none();
        };
        if plan.setup.manifest.watches.iter().any(|declared| declared.is(watch)) {
            return Ok(());
        }
        if self.started.lock().iter_mut().find(|started| started.watch.is(watch)).map(note).is_some() {
            return Ok(());
        }
        let full = || HostError::limit(format!("a controller may start {MAX_STARTED} watches"));
        if self.started.lock().len() >= MAX_STARTED {
            return Err(full());
        }
        let resource = self.taps.resolve(&watch.kind()).await?;
        let taps = self.taps.across(&plan.spec.scope, &resource, &shape_of(watch)).await?;
        {
            let mut all = self.started.lock();
            if !all.iter().any(|started| started.watch.is(watch)) {
                all.push(Started { watch: watch.clone(), askers: HashSet::new(), pinned: false });
            }
            all.iter_mut().filter(|started| started.watch.is(watch)).for_each(note);
        }
        self.attach().await;
        self.upkeep_due.notify_one();
        for tap in taps.iter().filter(|_| asker.is_none()) {
            tap.wait_ready().await?;
        }
        Ok(())
    }

    /// Returns how many there were.
    pub async fn stop_watches(&self, doomed: impl Fn(&Watch) -> bool) -> usize {
        let stopped = self.started.lock().extract_if(.., |started| doomed(&started.watch)).count();
        if stopped > 0 {
            self.attach().await;
            self.upkeep_due.notify_one();
        }
        stopped
    }

    pub fn release_watch(&self, watch: &Watch, asker: &Key) {
        for started in self.started.lock().iter_mut().filter(|started| started.watch.is(watch)) {
            started.askers.remove(asker);
        }
    }

    pub fn collect_watches(&self) {
        self.started.lock().retain(|started| started.pinned || !started.askers.is_empty());
    }

    /// Ends the started watches of a kind whose informer is gone. Their askers start them anew.
    pub fn end_watches_of(&self, kind: &Kind) {
        let ended: Vec<Started> = self.started.lock().extract_if(.., |started| started.watch.kind() == *kind).collect();
        ended
            .iter()
            .flat_map(|started| &started.askers)
            .for_each(|asker| self.queue.add(asker, crate::queue::Priority::Change));
    }

    pub fn watches(&self) -> Vec<Watch> {
        let started = self.started.lock();
        self.plan().setup.manifest.watches.iter().chain(started.iter().map(|started| &started.watch)).cloned().collect()
    }

    /// Makes the taps' roles match what is wanted. Returns why a declared one is not running.
    pub async fn attach(&self) -> Option<HostError> {
        let _one_at_a_time = self.attaching.lock().await;
        let plan = self.plan();
        let (mut wanted, mut unsure, mut problem) = (Vec::new(), Vec::new(), None);
        for (kind, shape, role) in self.roles(&plan) {
            let declared = !matches!(&role, Role::Watch(watch) if !plan.setup.manifest.watches.contains(watch));
            let taps =
                async { self.taps.across(&plan.spec.scope, &self.taps.resolve(&kind).await?, &shape).await }.await;
            let error = match taps {
                Ok(taps) => {
                    wanted.extend(taps.iter().map(|tap| (tap.clone(), role.clone())));
                    taps.iter().find(|tap| tap.ready().is_none()).map(|tap| tap.obstacle())
                }
                Err(error) if error.code >= 500 => {
                    unsure.push(kind);
                    Some(error)
                }
                Err(error) => {
                    self.end_watches_of(&kind);
                    Some(error)
                }
            };
            problem = problem.or(error.filter(|_| declared));
        }
        if !self.stop.is_cancelled() {
            self.taps.assign(&wanted, &unsure);
        }
        problem
    }

    pub fn roles(&self, plan: &Plan) -> Vec<(Kind, Shape, Role)> {
        let subject = (plan.kind.clone(), Shape::Whole(plan.spec.scope.labels.clone()), Role::Subject);
        let children = plan.setup.manifest.owns.iter().map(|kind| (kind.clone(), Shape::Children, Role::Children));
        let watches = self.watches().into_iter().map(|watch| (watch.kind(), shape_of(&watch), Role::Watch(watch)));
        [subject].into_iter().chain(children).chain(watches).collect()
    }
}
