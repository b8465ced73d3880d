//! A controller's background loop: attaching watches, renewing access, collecting and resyncing.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tokio::time::Instant;
use trimtab_core::{HostError, limits::MAX_REQUEUE, manifest::Watch};

use super::{running::Controller, tap::Role};
use crate::units::show_duration;

/// How often a missing kind or right is looked at again. The answers are cached, so this sends little.
const BLOCKED_POLL: Duration = Duration::from_millis(250);
/// Keeps a stream of events that each wake everything from taking a whole core.
const SHORTEST_ROUND: Duration = Duration::from_millis(10);

impl Controller {
    pub async fn keep_up(self: Arc<Self>) {
        let options = &self.hub.options;
        let began = Instant::now();
        let (mut collected, mut resynced, mut stretch) = (began, began, resync_stretch());
        let mut kinds_changed = self.hub.cache.discovery.changes();
        loop {
            let round = Instant::now();
            if collected.elapsed() >= options.watch_collection_period {
                self.collect_watches();
                self.taps.collect(options.watch_collection_period);
                collected = round;
            }
            if self.taps.review().await {
                self.note_denial();
            }
            let problem = self.attach().await;
            let blocked = self.taps.retry_blocked().await;

            let plan = self.plan();
            let resync = Some(plan.spec.resync.min(MAX_REQUEUE).mul_f64(stretch)).filter(|period| !period.is_zero());
            let resync_due = resync.is_some_and(|period| resynced.elapsed() >= period);
            if resync_due {
                (resynced, stretch) = (round, resync_stretch());
            }
            if self.wake_all_wanted.swap(false, Ordering::AcqRel) || resync_due {
                self.wake_all();
            }
            self.publish_health(problem.as_ref(), began.elapsed() >= plan.spec.cache_sync_timeout);

            let routine = (options.access_review_period / 4).min(options.watch_collection_period / 2);
            let pause = if problem.is_some() || blocked { BLOCKED_POLL.min(routine) } else { routine };
            tokio::select! {
                () = tokio::time::sleep(resync.map_or(pause, |period| pause.min(period.saturating_sub(resynced.elapsed())))) => {}
                () = self.upkeep_due.notified() => {}
                _ = kinds_changed.changed() => {}
            }
            tokio::time::sleep_until(round + SHORTEST_ROUND).await;
        }
    }

    fn publish_health(&self, problem: Option<&HostError>, late: bool) {
        let plan = self.plan();
        let describe = |(kind, _, role): (_, _, Role)| match &role {
            Role::Watch(watch) => (role.label(), watch.clone()),
            _ => (role.label(), Watch::new("", &kind)),
        };
        let watches = self.roles(&plan).into_iter().map(describe).collect();
        let changed = self.health.send_if_modified(|health| {
            let synced = health.synced || problem.is_none();
            let now = super::Health { synced, overdue: late && !synced, problem: problem.cloned(), watches };
            std::mem::replace(health, now) != *health
        });
        if changed {
            self.tell_observer();
        }
        let overdue = self.health.borrow().overdue;
        if let (true, None, Some(problem)) = (overdue, &plan.spec.observer, problem) {
            let error =
                format!("its caches did not sync within {}: {problem}", show_duration(plan.spec.cache_sync_timeout));
            tracing::error!(controller = self.name, error, "the controller failed");
            self.halt(Some(error));
        }
    }
}

/// Keeps controllers that started together from resyncing together.
fn resync_stretch() -> f64 {
    0.9 + 0.2 * rand::random::<f64>()
}
