//! The one place where an outcome becomes `Ready`, `Reconciling` and `Stalled`.

use super::{Conditions, READY, RECONCILING, STALLED, State};
use crate::{Outcome, Verdict};

#[derive(Debug)]
pub struct Settled {
    pub outcome: Outcome,
    /// Whether `status.observedGeneration` advances.
    pub observed: bool,
}

impl Conditions {
    /// The outcome replaces what earlier runs left in the three conditions. What this run put in
    /// `Ready` stands where it agrees with the outcome and the outcome gives no reason of its own.
    pub fn settle(&mut self, mut outcome: Outcome) -> Settled {
        let own_ready = self.get(READY).filter(|ready| self.is_fresh(READY) && ready.status != State::Unknown).cloned();
        let own_state = own_ready.as_ref().map(|ready| ready.status);
        let (reason, message) = (outcome.shown_reason(), outcome.shown_message());
        match outcome.verdict {
            Verdict::Done => {
                self.remove(STALLED);
                self.remove(RECONCILING);
            }
            Verdict::Waiting => self.mark_reconciling(reason, message),
            Verdict::Stalled => self.mark_stalled(reason, message),
            Verdict::Failed => {
                self.remove(STALLED);
                if !self.is_fresh(RECONCILING) {
                    self.remove(RECONCILING);
                }
            }
        }
        let state = State::from(outcome.verdict == Verdict::Done);
        match own_ready {
            // A run that found the object unhealthy is not made healthy by returning. If it polls,
            // it retries with back-off instead of waiting out its interval.
            Some(ready) if state == State::True && ready.status == State::False => {
                if outcome.after.is_some() {
                    outcome = Outcome::failed(ready.message).reason(ready.reason);
                }
            }
            _ if own_state == Some(state) && outcome.reason.is_empty() => {}
            _ => self.set(READY, state, reason, message),
        }
        Settled { outcome, observed: self.is_ready() || self.is_stalled() }
    }

    /// For a status that is written before the run ends: `Ready` must not vouch for a generation
    /// that it has not seen.
    pub fn mark_unfinished(&mut self) {
        let drift = self.get(READY).is_none_or(|ready| ready.observed_generation != self.generation);
        let fresh = self.fresh.clone();
        self.progress(drift, "Progressing", "Reconciliation is in progress");
        self.fresh = fresh;
    }
}
