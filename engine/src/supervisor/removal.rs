//! The way out for every finalizer: when a WasmController is deleted, loses a controller or narrows its scope.

use std::time::Duration;

use trimtab_core::{Outcome, Result, Run, options::EventOptions, report::Severity};

use super::{
    Holders, Supervisor,
    api::{Active, ActiveController},
    hosting::{Release, Slot, Step, Subject},
};

const POLL: Duration = Duration::from_secs(2);
const SLOWEST_POLL: Duration = Duration::from_secs(60);

impl Active {
    fn continues(&self, controller: &ActiveController) -> bool {
        self.controllers.iter().any(|own| own.name == controller.name && own.kind().same_objects(&controller.kind()))
    }
}

impl Supervisor {
    async fn holders(&self, subject: &Subject, active: &Active, controller: &ActiveController) -> Result<Holders> {
        let hub = self.engine.hub();
        let identity = hub.identity.api.identity(Some(&active.spec.user(subject.namespace())))?;
        let scope = active.spec.scope().unwrap_or_default();
        match Holders::find(&hub.cache.discovery, &identity, &subject.key, controller, &scope).await {
            // A controller without `finalizer` rarely has holders, so lost rights must not trap it.
            Err(error) if error.code == 403 && !controller.finalizer => Ok(Holders::none(&subject.key, controller)),
            found => found,
        }
    }

    async fn release(&self, subject: &Subject, active: &Active, holders: &Holders) -> Result<()> {
        let hub = self.engine.hub();
        holders
            .release(&*hub.identity.api.identity(Some(&active.spec.user(subject.namespace())))?, Some(&hub.leadership))
            .await
    }

    /// An upgrade strips nothing, and leaves no finalizer that nobody serves.
    pub(super) async fn check_dropped_controllers(&self, subject: &Subject, next: &Active) -> Step<()> {
        let Some(before) = subject.status.active.as_ref().filter(|_| !subject.spec.orphans()) else { return Ok(()) };
        for controller in before.controllers.iter().filter(|controller| !next.continues(controller)).collect::<Vec<_>>()
        {
            let holders = self.holders(subject, before, controller).await?;
            if !holders.objects.is_empty() {
                let message = format!(
                    "the new module lacks the controller {}, whose finalizer is on {}; delete them, or set spec.deletionPolicy to Orphan",
                    controller.name,
                    holders.summary()
                );
                return Err(Outcome::waiting(message).reason("FinalizersHeld").after(5 * POLL));
            }
        }
        Ok(())
    }

    /// Lets go of the objects that `before` held and `next` will never see, including those that
    /// left the scope while no engine was watching.
    pub(super) async fn hand_over(&self, run: &Run, subject: &Subject, before: &Active, next: &Release) -> Step<()> {
        let (scope, old_scope) = (&next.settings.scope, before.spec.scope().unwrap_or_default());
        let narrowed =
            !scope.labels.is_empty() || (!scope.namespaces.is_empty() && scope.namespaces != old_scope.namespaces);
        for controller in before
            .controllers
            .iter()
            .filter(|controller| narrowed || !next.record.continues(controller))
            .collect::<Vec<_>>()
        {
            let released = async {
                let mut holders = self.holders(subject, before, controller).await?;
                let stays = |object: &trimtab_core::Object| {
                    scope.includes(object.key().namespace()) && scope.labels.matches_labels(object)
                };
                holders.objects.retain(|object| !(next.record.continues(controller) && stays(object)));
                self.release(subject, before, &holders).await
            };
            match released.await {
                Err(error) if error.code == 403 => {
                    let message = format!(
                        "objects outside the new scope may still hold the finalizer of {}: {error}",
                        controller.name
                    );
                    run.emit(Severity::Warning, "FinalizersLeft", &message, EventOptions::new()).await?;
                }
                released => released?,
            }
        }
        Ok(())
    }

    /// Succeeds when the WasmController may go.
    pub(super) async fn remove(&self, run: &Run, subject: &Subject, slot: &mut Slot) -> Step<()> {
        let running = slot.running.as_ref().map(|(release, _)| release.record.clone());
        let Some(active) = running.or_else(|| subject.status.active.clone()) else { return Ok(()) };
        let way_out = format!(
            "run `trimtab uninstall {} -n {} --orphan` to let them go",
            subject.key.name(),
            subject.namespace()
        );
        let pause = (deleting_for(run) / 10).clamp(POLL, SLOWEST_POLL);
        let stuck = |cause: &str| {
            Outcome::waiting(format!("objects may hold its finalizer, and {cause}; {way_out}"))
                .reason("FinalizersStuck")
                .after(pause)
        };
        if active.webhooks.is_some() {
            // Finding and releasing objects may need its conversion and its admission.
            self.resume(run, subject, &active, slot).await.ok();
            self.note_tried(&subject.key);
        }
        if subject.spec.orphans() {
            self.stop_controllers(&subject.key, slot);
        }
        // The second look finds a finalizer that a last run added as it was stopped.
        for _ in 0..2 {
            for controller in &active.controllers {
                let holders =
                    self.holders(subject, &active, controller).await.map_err(|error| stuck(&error.message))?;
                if subject.spec.orphans() {
                    self.release(subject, &active, &holders).await.map_err(|error| stuck(&error.message))?;
                } else if !holders.objects.is_empty() {
                    self.resume_as_leader(run, subject, &active, slot)
                        .await
                        .map_err(|refusal| stuck(&refusal.message))?;
                    let message = format!("its finalizer is on {}; delete them, or {way_out}", holders.summary());
                    return Err(Outcome::waiting(message).reason("FinalizersHeld").after(pause));
                }
            }
            self.stop_controllers(&subject.key, slot);
        }
        let unregistered = self.unregister(subject, &active, None).await;
        unregistered.map_err(|refusal| stuck(&format!("its webhooks cannot be removed: {}", refusal.message)))?;
        self.stop(&subject.key, slot);
        Ok(())
    }
}

fn deleting_for(run: &Run) -> Duration {
    let tree: serde_json::Value = run.subject().parse().unwrap_or_default();
    let since = tree["metadata"]["deletionTimestamp"].as_str().and_then(|text| text.parse::<jiff::Timestamp>().ok());
    Duration::from_millis(since.map_or(0, |since| run.now_ms().saturating_sub(since.as_millisecond().unsigned_abs())))
}
