//! Notices an object whose runs keep writing the same thing again, which means that someone else
//! keeps undoing it. Such runs are slowed, and never dropped.

use std::time::Duration;

use tokio::time::Instant;
use trimtab_core::{Kind, ObjectRef, Report, report::Action};

use super::wake::hash;
use crate::bucket::Bucket;

/// The feature gate that turns this off.
pub(crate) const GATE: &str = "FightThrottling";
/// Repairs in quick succession that count as a fight.
const BURST: u32 = 20;
/// The least time between a fighting object's runs.
pub(super) const PAUSE: Duration = Duration::from_secs(2);
/// A fight is over after this long without a repair.
pub(super) const TRUCE: Duration = Duration::from_secs(6);

#[derive(Default)]
pub(super) struct Repairs {
    /// What the last run that wrote anything wrote.
    last_targets: Box<[u32]>,
    /// Only an object that has repaired something pays for the rest.
    streak: Option<Box<Streak>>,
}

struct Streak {
    allowance: Bucket,
    last_at: Instant,
    fighting_over: Option<ObjectRef>,
}

impl Repairs {
    /// What the object's `Throttled` condition should say, if anything.
    pub fn complaint(&self) -> Option<String> {
        let target = self.streak.as_ref().filter(|streak| streak.last_at.elapsed() < TRUCE)?.fighting_over.as_ref()?;
        Some(format!(
            "something keeps undoing this controller's changes to {target}, so its runs are slowed; its managedFields show who"
        ))
    }

    /// True if this run was a round in a fight. Status counts only where a change to it wakes the object.
    pub fn note(&mut self, report: &Report, kind: &Kind, woken_by_timer: bool, status_wakes: bool) -> bool {
        let subject = &report.subject;
        let written =
            report.steps.iter().filter(|step| step.wrote() && (status_wakes || step.action != Action::Status));
        // A new spec is a good reason to write a child again. It is none for writing that spec.
        let marked: Vec<(u32, &ObjectRef)> = written
            .map(|step| {
                let is_subject = step.target.kind == *kind && step.target.key() == *subject.key();
                (hash((&step.target, subject.generation().filter(|_| !is_subject))) as u32, &step.target)
            })
            .collect();
        if marked.is_empty() {
            return false;
        }
        let repeated =
            marked.iter().find(|(mark, _)| self.last_targets.binary_search(mark).is_ok()).map(|(_, target)| *target);
        self.last_targets = marked.iter().map(|(mark, _)| *mark).collect();
        self.last_targets.sort_unstable();
        let Some(target) = repeated.filter(|_| !woken_by_timer) else { return false };

        let was_fighting = self.complaint().is_some();
        let fresh = || {
            Box::new(Streak {
                allowance: Bucket::new(1.0 / PAUSE.as_secs_f64(), BURST),
                last_at: Instant::now(),
                fighting_over: None,
            })
        };
        let streak = self.streak.get_or_insert_with(fresh);
        streak.last_at = Instant::now();
        streak.fighting_over = (!streak.allowance.take() || was_fighting).then(|| target.clone());
        streak.fighting_over.is_some()
    }
}
