//! On the leader: takes what the spec asks for if it passes every check, and otherwise keeps what
//! was accepted before.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use trimtab_core::{Outcome, Reconciler, Result, Run, Verdict, options::EventOptions, report::Severity};

use super::{
    Supervisor,
    api::{Active, Earlier, WatchStatus},
    crds,
    hosting::{Mode, Release, Slot, Step, Subject},
    secrets,
};

/// How long a run waits for first lists or a new CRD before it reports that it is waiting. Within
/// this, a restart changes no status.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
/// Webhook configurations cannot be watched by name alone, so they are checked this often.
const REGISTRATION_CHECK: Duration = Duration::from_secs(300);
const HISTORY: usize = 5;
const MAX_WATCHES_SHOWN: usize = 500;

pub(super) struct Leading(pub Arc<Supervisor>);

#[async_trait]
impl Reconciler for Leading {
    async fn reconcile(&self, run: &Run) -> Result<Outcome> {
        let supervisor = &self.0;
        let mut slot = supervisor.slot(run.subject()).await;
        let mut subject = match Subject::read(run.subject()) {
            Ok(subject) => subject,
            Err(refusal) => return Ok(refusal),
        };
        (subject.status.missing_rules, subject.status.held) = (None, None);
        if let Some(active) =
            subject.status.active.as_ref().filter(|_| slot.running.is_none() && subject.spec.module.is_remote())
        {
            // A source that is slow must not hold up what was running.
            Box::pin(supervisor.resume(run, &subject, active, &mut slot)).await.ok();
            supervisor.note_tried(&subject.key);
        }
        let advanced = Box::pin(supervisor.advance(run, &mut subject, &mut slot)).await;
        let next_look = subject.spec.module.poll_period(advanced.is_err());
        let mut outcome = match advanced {
            Ok(outcome) => outcome,
            Err(refusal) => Box::pin(supervisor.fall_back(run, &subject, &mut slot, refusal)).await,
        };
        supervisor.note_tried(&subject.key);
        let registers = slot.running.as_ref().is_some_and(|(release, _)| release.record.webhooks.is_some());
        // A failure's delay is the least time before its retry.
        if outcome.verdict != Verdict::Failed {
            outcome.after =
                [outcome.after, next_look, registers.then_some(REGISTRATION_CHECK)].into_iter().flatten().min();
        }
        subject.status.watches = supervisor.watches(&subject, &slot);
        run.set_status(&subject.status)?;
        Ok(outcome)
    }

    async fn finalize(&self, run: &Run) -> Result<Outcome> {
        let mut slot = self.0.slot(run.subject()).await;
        let removed = async { self.0.remove(run, &Subject::read(run.subject())?, &mut slot).await };
        Ok(Box::pin(removed).await.err().unwrap_or_else(Outcome::done))
    }
}

/// Puts the module that is replaced first. One that comes back leaves the list.
fn extend_history(history: Option<Vec<Earlier>>, before: &Active, next: &Active, now_ms: u64) -> Vec<Earlier> {
    let replaced_at = format!("{:.0}", jiff::Timestamp::from_millisecond(now_ms as i64).unwrap_or_default());
    let Active { digest, name, version, spec, .. } = before.clone();
    let older = history.into_iter().flatten().filter(|earlier| earlier.digest != next.digest);
    [Earlier { digest, name, version, module: spec.module, replaced_at }]
        .into_iter()
        .chain(older)
        .take(HISTORY)
        .collect()
}

impl Supervisor {
    async fn advance(&self, run: &Run, subject: &mut Subject, slot: &mut Slot) -> Step<Outcome> {
        self.check_account(run, &subject.spec).await?;
        let routes = secrets::read_routes(run, &subject.spec, &self.hosts).await?;
        let fetched = self.fetch(run, &subject.spec.module, slot).await?;
        let release = self.prepare(&subject.key, &subject.spec, fetched, slot).await?;
        release.egress.set(routes);
        let is_new = subject.status.active.as_ref() != Some(&release.record);
        if is_new {
            self.check_dependencies(run, subject).await?;
        }
        if slot.established.as_ref() != Some(&release.record) {
            self.check_kinds(run, &release, false).await?;
        }
        self.check_rights(subject, &release, slot).await?;
        Box::pin(self.check_gate(subject, &release, slot)).await?;
        let mode = Mode { suspended: subject.spec.options.suspend == Some(true), retiring: false };
        if is_new || slot.established.as_ref() != Some(&release.record) {
            self.establish(run, subject, &release, mode, slot).await?;
        }
        self.activate(&subject.key, &release, mode, slot)?;
        self.register(subject, &release).await?;
        let mut outcome = self.readiness(subject, &release, mode, slot).await;
        outcome.after = outcome.after.or(Self::postponed_review(slot));
        Ok(outcome)
    }

    /// Everything that changes the cluster or what runs. After a crash it is simply done again.
    async fn establish(
        &self,
        run: &Run,
        subject: &mut Subject,
        release: &Release,
        mode: Mode,
        slot: &mut Slot,
    ) -> Step<()> {
        let (record, before) = (&release.record, subject.status.active.clone());
        let is_new = before.as_ref() != Some(record);
        if is_new {
            self.check_dropped_controllers(subject, record).await?;
            self.check_status_owners(run, subject, record).await?;
        }
        let conversion = self.conversion(&subject.key, record).await?;
        // If this fails half way, a return to the spec before must apply that one's CRDs again.
        slot.established = None;
        if let Some(before) = &before {
            self.unregister(subject, before, Some(record)).await?;
        }
        if record.spec.applies_crds() {
            let identity = self.identity(subject, &record.spec)?;
            let applied =
                crds::apply(&release.manifest, conversion, &subject.key, &identity, &self.engine.hub().leadership)
                    .await;
            // What lifts a refusal, such as a finished migration, is nothing that can be subscribed to.
            applied.map_err(|error| Outcome::from(error).reason("CRDRefused").after(Duration::from_secs(60)))?;
            self.check_kinds(run, release, true).await?;
        }
        // A rival may have been accepted meanwhile. Only a claim that is new needs others to wait.
        let claims = |active: &Active| (active.controllers.clone(), active.spec.options.scope.clone());
        let mut _claiming = None;
        if before.as_ref().map(claims) != Some(claims(record)) {
            _claiming = Some(self.claiming.lock().await);
            self.check_status_owners(run, subject, record).await?;
        }
        self.activate(&subject.key, release, mode, slot)?;
        self.hand_over(run, subject, before.as_ref().unwrap_or(record), release).await?;
        if is_new {
            if let Some(before) = before.as_ref().filter(|before| before.digest != record.digest) {
                subject.status.history =
                    Some(extend_history(subject.status.history.take(), before, record, run.now_ms()));
            }
            subject.status.active = Some(record.clone());
            run.set_status(&subject.status)?;
            run.flush_status().await?;
            let (reason, message) = match before {
                None => ("Loaded", format!("Loaded {}", record.title())),
                Some(before) if before.digest != record.digest => {
                    ("Reloaded", format!("Reloaded from {} to {}", before.title(), record.title()))
                }
                Some(_) => ("Reconfigured", format!("Applied a new spec to {}", record.title())),
            };
            run.emit(Severity::Normal, reason, &message, EventOptions::new()).await?;
        }
        slot.established = Some(record.clone());
        Ok(())
    }

    async fn readiness(&self, subject: &Subject, release: &Release, mode: Mode, slot: &Slot) -> Outcome {
        let deadline = tokio::time::Instant::now() + PATIENCE;
        for mut health in
            slot.controllers(&subject.key).iter().filter_map(|name| self.engine.health(name)).collect::<Vec<_>>()
        {
            let settled =
                |health: &crate::controller::Health| health.overdue || (health.synced && health.problem.is_none());
            tokio::time::timeout_at(deadline, health.wait_for(settled)).await.ok();
            let health = health.borrow().clone();
            match (health.overdue, health.problem.map(|problem| problem.message)) {
                (true, problem) => {
                    let message = format!(
                        "the caches did not sync within spec.cacheSyncTimeout: {}",
                        problem.unwrap_or_default()
                    );
                    return Outcome::failed(message).reason("CacheSyncTimeout");
                }
                (_, Some(problem)) => return Outcome::waiting(problem).reason("NotSynced"),
                _ if !health.synced => return Outcome::waiting("the caches are being filled").reason("NotSynced"),
                _ => {}
            }
        }
        match mode.suspended {
            true => Outcome::done()
                .reason("Suspended")
                .message(format!("{} is loaded and suspended", release.record.title())),
            false => Outcome::done().message(format!("Running {}", release.record.title())),
        }
    }

    /// The spec cannot run, so what ran before goes on, or starts again.
    async fn fall_back(&self, run: &Run, subject: &Subject, slot: &mut Slot, mut refusal: Outcome) -> Outcome {
        // What is not recorded must not run, since its finalizers could not be found again.
        let Some(active) = &subject.status.active else {
            self.stop(&subject.key, slot);
            return refusal;
        };
        match self.resume_as_leader(run, subject, active, slot).await {
            Ok(()) => refusal.message = format!("{}; {} keeps running", refusal.message, active.title()),
            Err(also) if also.message == refusal.message => {}
            Err(also) => {
                refusal.message = format!("{}; nor can {} run: {}", refusal.message, active.title(), also.message);
                refusal.after = refusal.after.or(Some(Duration::from_secs(15)));
            }
        }
        refusal
    }

    pub(super) async fn resume_as_leader(
        &self,
        run: &Run,
        subject: &Subject,
        active: &Active,
        slot: &mut Slot,
    ) -> Step<()> {
        self.resume(run, subject, active, slot).await?;
        match &slot.running {
            Some((release, _)) => self.register(subject, release).await,
            None => Ok(()),
        }
    }

    fn watches(&self, subject: &Subject, slot: &Slot) -> Option<Vec<WatchStatus>> {
        let (release, _) = slot.running.as_ref()?;
        let mut all = Vec::new();
        for (name, controller) in slot.controllers(&subject.key).iter().zip(&release.record.controllers) {
            let health = self.engine.health(name)?.borrow().clone();
            all.extend(health.watches.iter().map(|(role, watch)| WatchStatus {
                controller: controller.name.clone(),
                r#type: (*role).into(),
                name: Some(watch.name().to_owned()).filter(|name| !name.is_empty()),
                api_version: watch.kind().api_version().into(),
                kind: watch.kind().name().into(),
            }));
        }
        all.truncate(MAX_WATCHES_SHOWN);
        // A controller that has only just started has not said yet.
        if all.is_empty() { subject.status.watches.clone() } else { Some(all) }
    }
}
