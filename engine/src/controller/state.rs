//! What the engine remembers of each object between its runs.

use std::{sync::atomic::Ordering, time::Duration};

use tokio::time::Instant;
use trimtab_core::{Input, Key, Kind, Memo, Report, Verdict, manifest::Predicate};

use super::{
    fight::{self, Repairs},
    live::{Hold, Trace},
    plan::Plan,
    running::{Controller, DroppedFields},
    wake::hash,
};

/// None of it is essential.
#[derive(Default)]
pub(super) struct ObjectState {
    /// A hash of the UID, so that a namesake inherits nothing.
    incarnation: u64,
    memo: Memo,
    pub holds: Box<[Hold]>,
    verdict: Option<Verdict>,
    repairs: Repairs,
    timing: Option<Box<Timing>>,
    /// The kind under which it has `gotk_*` series.
    series: Option<Box<Kind>>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Timing {
    pub not_before: Option<Instant>,
    pub timer_due: Option<Instant>,
}

impl ObjectState {
    pub fn forget_series(&self, controller: &Controller, key: &Key) {
        self.series.iter().for_each(|kind| controller.hub.metrics.objects.forget(kind.name(), key));
    }
}

impl Controller {
    /// Fills in what earlier runs of this very object left.
    pub fn recall(&self, plan: &Plan, input: &mut Input) -> Timing {
        let key = input.subject.key().clone();
        let crds_changed = self.hub.cache.discovery.last_change(plan.kind.group());
        let mut dropped = self.dropped_fields.lock();
        let schema_changed = dropped.crds_changed != crds_changed;
        if schema_changed {
            *dropped = DroppedFields { crds_changed, ..Default::default() };
        }
        input.dropped_fields = dropped.paths.clone();

        let mut states = self.states.lock();
        if schema_changed {
            states.values_mut().for_each(|state| state.memo = Memo::default());
        }
        let state = states.entry(key.clone()).or_default();
        let incarnation = hash(input.subject.uid());
        if std::mem::replace(&mut state.incarnation, incarnation) != incarnation {
            (state.memo, state.repairs, state.timing) = Default::default();
            self.retries.forget(&key);
        }
        input.memo = state.memo.clone();
        input.throttled = state.repairs.complaint();
        input.attempt = self.retries.count(&key).saturating_add(1);
        let timing = state.timing.as_deref().copied().unwrap_or_default();
        self.metrics.tracked_objects.set(states.len() as i64);
        timing
    }

    /// Stores what the next run needs, and swaps the subscriptions. Returns the complaint, if the
    /// object is in a fight.
    pub fn remember(
        &self,
        plan: &Plan,
        report: &mut Report,
        trace: &mut Trace,
        by_timer: bool,
        next: Option<Duration>,
        took: Duration,
    ) -> Option<String> {
        let (key, now) = (report.subject.key().clone(), Instant::now());
        let mut states = self.states.lock();
        let state = states.get_mut(&key)?;
        let predicates = plan.setup.manifest.subject.predicates.as_deref();
        let status_wakes =
            predicates.map_or(report.subject.generation().is_none(), |all| all.contains(&Predicate::Any));
        let watchful = plan.setup.feature_gates.get(fight::GATE) != Some(&false);
        let fighting = watchful && state.repairs.note(report, &plan.kind, by_timer, status_wakes);
        self.metrics.throttled.inc_by(fighting.into());
        let pause = trace.overloaded.as_ref().map(|(pause, _)| *pause).max(fighting.then_some(fight::PAUSE));
        let timing = Timing {
            not_before: pause.map(|pause| now + pause),
            timer_due: next.map(|delay| now + delay.mul_f64(0.9)),
        };
        state.timing = (pause.is_some() || next.is_some()).then(|| Box::new(timing));
        state.memo = std::mem::take(&mut report.memo);
        self.recount(state.verdict.replace(report.outcome.verdict), state.verdict);

        let finalized = report.subject.is_deleting() && !report.subject.has_finalizer(&plan.setup.names.finalizer);
        if plan.spec.object_metrics && !finalized {
            self.hub.metrics.objects.record(plan.kind.name(), &report.subject, took);
            state.series.get_or_insert_with(|| Box::new(plan.kind.clone()));
        } else {
            state.forget_series(self, &key);
            state.series = None;
        }

        let before = std::mem::replace(&mut state.holds, trace.holds.iter().cloned().collect());
        let complaint = state.repairs.complaint();
        drop(states);
        self.subscriptions.fetch_add(trace.holds.len(), Ordering::Relaxed);
        self.subscriptions.fetch_sub(before.len(), Ordering::Relaxed);
        before.iter().filter(|hold| !trace.holds.contains(hold)).for_each(|hold| hold.release(self, &key));
        complaint
    }

    pub fn forget(&self, key: &Key) {
        self.retries.forget(key);
        self.queue.cancel_delay(key);
        self.journal.lock().forget(key);
        self.release(key);
    }

    fn release(&self, key: &Key) {
        let mut states = self.states.lock();
        let Some(state) = states.remove(key) else { return };
        if states.len() * 4 < states.capacity() {
            states.shrink_to_fit();
        }
        self.metrics.tracked_objects.set(states.len() as i64);
        drop(states);
        self.recount(state.verdict, None);
        self.subscriptions.fetch_sub(state.holds.len(), Ordering::Relaxed);
        state.holds.iter().for_each(|hold| hold.release(self, key));
        state.forget_series(self, key);
    }
}
