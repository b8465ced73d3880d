//! Runs a module's controllers one run at a time, in place of the engine's queue, so that a check knows
//! when all is still and can crash at a write of its choice.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, bail};
use serde_json::Value;
use trimtab_core::{
    Backend, Memo, Object, ObjectRef, Outcome, Report, Verdict,
    crash::CrashAfter,
    report::{Action, Step},
};

use super::Fault;
use crate::{
    ControllerSpec,
    controller::{Direct, Guarded, new_input},
};

/// Rounds after which a module that still writes counts as never settling.
const MAX_ROUNDS: usize = 12;
/// Each run is this much later than the one before, which shows in a timestamp. No timer falls due.
const TICK: Duration = Duration::from_secs(61);

pub(super) struct Driver {
    controllers: Vec<ControllerSpec>,
    backend: Arc<Direct>,
    /// By controller and UID.
    objects: HashMap<(usize, String), Memory>,
    /// The UIDs of objects that were there before the samples, such as the Namespace `default`.
    bystanders: BTreeSet<String>,
    /// Everything that was written to.
    pub touched: BTreeSet<ObjectRef>,
    pub created: BTreeSet<ObjectRef>,
    /// The first run that was refused for lack of a right.
    pub denial: Option<String>,
    pub runs: usize,
}

struct Memory {
    now_ms: u64,
    failures: u32,
    memo: Memo,
}

/// One run of each object.
#[derive(Default)]
pub(super) struct Round {
    pub steps: Vec<Step>,
    pub outcomes: Vec<(ObjectRef, Outcome)>,
}

impl Round {
    pub fn writes(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(|step| step.wrote())
    }

    /// Waiting for a kind counts, since no CRD will come.
    pub fn failure(&self) -> Option<String> {
        let (target, outcome) = self.outcomes.iter().find(|(_, it)| {
            matches!(it.verdict, Verdict::Failed | Verdict::Stalled) || it.reason == trimtab_core::reason::UNKNOWN_KIND
        })?;
        Some(format!("{target} ends as {}", crate::controller::Ending::from(outcome)))
    }

    /// What is wrong with a round that should have written nothing.
    pub fn restlessness(&self) -> Option<Fault> {
        let step = self.writes().find(|step| step.action != Action::Status).or(self.writes().next())?;
        let (what, advice) = match step.action {
            Action::Created => (
                format!("each run creates another {}, lately {}", step.target.kind.name(), step.target.key()),
                "a child has a generated or random name; derive it from the parent's, and use apply",
            ),
            Action::Deleted => {
                (format!("each run deletes {}", step.target), "a child is deleted or pruned, and then made again")
            }
            action => (
                format!(
                    "each run changes {}{}",
                    if action == Action::Status { "the status of " } else { "" },
                    step.target
                ),
                "a timestamp, a counter or a random value is written on every run; write one only when something has changed",
            ),
        };
        Some(Fault::new(what, advice))
    }
}

impl Driver {
    pub async fn new(controllers: Vec<ControllerSpec>, backend: Direct) -> Result<Self> {
        let (objects, touched, created, mut bystanders): (_, _, _, BTreeSet<_>) = Default::default();
        for controller in &controllers {
            bystanders.extend(
                backend.subjects(&controller.setup.manifest.subject.kind()).await?.iter().map(|it| it.uid().into()),
            );
        }
        Ok(Self {
            controllers,
            backend: Arc::new(backend),
            objects,
            bystanders,
            touched,
            created,
            denial: None,
            runs: 0,
        })
    }

    /// As after a restart.
    pub fn forget(&mut self) {
        self.objects.values_mut().for_each(|memory| (memory.memo, memory.failures) = Default::default());
    }

    pub async fn round(&mut self) -> Result<Round> {
        self.round_over(self.backend.clone()).await
    }

    /// Returns the first round that wrote nothing. A module that has none is at fault.
    pub async fn settle(&mut self) -> Result<Round> {
        let mut round = self.round().await?;
        for _ in 0..MAX_ROUNDS {
            if round.writes().next().is_none() {
                break;
            }
            round = self.round().await?;
        }
        round.restlessness().map_or(Ok(round), |fault| bail!(fault))
    }

    /// Runs until the reply to the write with this number is lost. None if it settles with fewer writes.
    pub async fn crash_after(&mut self, writes: usize) -> Result<Option<Step>> {
        let backend = Arc::new(CrashAfter::new(self.backend.clone(), writes));
        for _ in 0..MAX_ROUNDS {
            let round = self.round_over(backend.clone()).await?;
            if backend.has_crashed() {
                self.forget();
                let lost = round
                    .steps
                    .into_iter()
                    .find(|step| step.error.as_deref() == Some(trimtab_core::reason::UNAVAILABLE));
                return Ok(lost.map(|step| Step { error: None, ..step }));
            }
            if round.writes().next().is_none() {
                break;
            }
        }
        Ok(None)
    }

    async fn round_over(&mut self, backend: Arc<dyn Backend>) -> Result<Round> {
        let mut round = Round::default();
        for position in 0..self.controllers.len() {
            let setup = self.controllers[position].setup.clone();
            let (subject, kind) = (&setup.manifest.subject, setup.manifest.subject.kind());
            for object in self.backend.subjects(&kind).await? {
                let is_its = subject.selects(&object) || object.has_finalizer(&setup.names.finalizer);
                if is_its && !self.bystanders.contains(object.uid()) {
                    let target = kind.at(object.key());
                    let report = self.run(position, backend.clone(), object).await?;
                    self.note(&target, &report);
                    round.steps.extend(report.steps);
                    round.outcomes.push((target, report.outcome));
                }
            }
        }
        Ok(round)
    }

    async fn run(&mut self, position: usize, backend: Arc<dyn Backend>, object: Object) -> Result<Report> {
        let born = object.parse::<Value>()?["metadata"]["creationTimestamp"]
            .as_str()
            .unwrap_or_default()
            .parse::<jiff::Timestamp>()?;
        let fresh = Memory { now_ms: born.as_millisecond().unsigned_abs(), failures: 0, memo: Memo::default() };
        let (memory, controller) =
            (self.objects.entry((position, object.uid().into())).or_insert(fresh), &self.controllers[position]);
        let mut input = new_input(object);
        (input.now_ms, input.attempt, input.memo) = (memory.now_ms, memory.failures + 1, memory.memo.clone());
        let report =
            trimtab_core::execute(&Guarded(controller), backend, Arc::new(controller.setup.clone()), input).await;
        let failed = report.outcome.verdict == Verdict::Failed;
        memory.now_ms += report
            .outcome
            .after
            .map_or(if failed { Duration::ZERO } else { TICK }, |after| TICK.min(after / 8))
            .as_millis() as u64;
        (memory.failures, memory.memo) = (if failed { memory.failures + 1 } else { 0 }, report.memo.clone());
        Ok(report)
    }

    fn note(&mut self, target: &ObjectRef, report: &Report) {
        self.runs += 1;
        for step in report.steps.iter().filter(|step| !step.target.name.is_empty()) {
            // A write whose reply was lost has landed too.
            let landed = step.error.as_deref().is_none_or(|reason| reason == trimtab_core::reason::UNAVAILABLE);
            if landed && matches!(step.action, Action::Created | Action::Changed) {
                self.touched.insert(step.target.clone());
                self.created.extend((step.action == Action::Created).then(|| step.target.clone()));
            }
        }
        let denial =
            match report.steps.iter().find(|step| step.error.as_deref() == Some(trimtab_core::reason::FORBIDDEN)) {
                _ if report.outcome.reason == trimtab_core::reason::FORBIDDEN => Some(report.outcome.message.clone()),
                step => step.map(ToString::to_string),
            };
        self.denial = self.denial.take().or(denial.map(|denial| format!("the run for {target} was refused: {denial}")));
    }
}
