//! The order of one run: finalizer, reconciler, prune, status.

use std::sync::Arc;

use async_trait::async_trait;

use crate::{
    Backend, Input, Object, ObjectRef, Outcome, Parting, Report, Result, Run, Setup, Verdict, conditions::is_reason,
    limits, names, reason, text::cut,
};

/// What is particular to one controller. An error becomes an outcome as
/// `impl From<HostError> for Outcome` says.
#[async_trait]
pub trait Reconciler: Send + Sync {
    /// Brings the world in line with [`Run::subject`].
    async fn reconcile(&self, run: &Run) -> Result<Outcome>;

    /// For a controller with a finalizer: cleans up after an object that is being deleted or no
    /// longer matches the selectors. Called until it returns `done`.
    async fn finalize(&self, _run: &Run) -> Result<Outcome> {
        Ok(Outcome::done())
    }

    /// For a controller that asked to hear of them: an object is gone, and [`Run::subject`] holds
    /// only its name. The run may read and not write. Deletions while the engine is down are missed.
    async fn gone(&self, _run: &Run) -> Result<Outcome> {
        Ok(Outcome::done())
    }

    /// For a watch that enqueues by map: which objects this change wakes. The run may read and not write.
    async fn map_event(
        &self,
        _run: &Run,
        watch: &str,
        _before: Option<&Object>,
        _after: Option<&Object>,
    ) -> Result<Vec<ObjectRef>> {
        Err(crate::HostError::bad_request(format!("the watch {watch:?} enqueues by map, but there is no map function")))
    }
}

/// Runs `reconciler` once over `input.subject`.
pub async fn execute(
    reconciler: &dyn Reconciler,
    backend: Arc<dyn Backend>,
    setup: Arc<Setup>,
    input: Input,
) -> Report {
    let run = Run::new(backend, setup, input, true);
    let (subject, setup) = (run.subject(), run.setup());
    let leaving = subject.is_deleting() || !setup.manifest.subject.selects(subject);
    let outcome = if run.input().parting == Some(Parting::HandedOn) {
        run.hold_finalizer(false).await.map_or_else(Outcome::from, |()| Outcome::done())
    } else if run.input().parting == Some(Parting::Vanished) {
        run.delete_unreferenced_children().await.map_or_else(Outcome::from, |_| Outcome::done())
    } else if subject.annotation(names::PAUSED_ANNOTATION).as_deref() == Some("true") {
        Outcome::done().reason("Paused")
    } else if !leaving {
        let outcome = converge(reconciler, &run).await.unwrap_or_else(Outcome::from);
        conclude(&run, outcome).await
    } else if subject.has_finalizer(&setup.names.finalizer) {
        match release(reconciler, &run).await.unwrap_or_else(Outcome::from) {
            outcome if outcome.verdict == Verdict::Done => Outcome::done().reason("Finalized"),
            outcome => conclude(&run, outcome).await,
        }
    } else {
        Outcome::done().reason("Released")
    };
    run.into_report(outcome)
}

async fn converge(reconciler: &dyn Reconciler, run: &Run) -> Result<Outcome> {
    if run.setup().manifest.finalizer {
        run.hold_finalizer(true).await?;
    }
    let outcome = reconciler.reconcile(run).await?;
    run.finish_prune(outcome.verdict).await?;
    Ok(outcome)
}

async fn release(reconciler: &dyn Reconciler, run: &Run) -> Result<Outcome> {
    // After an upgrade that drops `finalizer`, objects still hold it and are simply let go.
    if run.setup().manifest.finalizer {
        let outcome = reconciler.finalize(run).await?;
        run.finish_prune(outcome.verdict).await?;
        if outcome.verdict != Verdict::Done {
            return Ok(outcome);
        }
    }
    if let Some(child) = run.delete_unreferenced_children().await? {
        return Ok(Outcome::waiting(format!("{child} is being deleted")).reason(reason::TERMINATING));
    }
    if !run.subject().is_deleting() {
        run.write_status().await?;
    }
    run.hold_finalizer(false).await?;
    Ok(Outcome::done())
}

/// Writes the outcome to the object.
async fn conclude(run: &Run, outcome: Outcome) -> Outcome {
    let mut outcome = run.settle_status(sanitise(run, outcome));
    match run.write_status().await {
        Ok(()) => {}
        // The object is gone, and a successor gets a run of its own.
        Err(error) if error.is(reason::GONE) => return Outcome::done().reason("Released"),
        Err(error) => {
            let unusable = matches!(error.code, 400 | 413 | 422) || error.is(reason::CONDITION_CONFLICT);
            let failure = Outcome::failed(format!("cannot write the status: {error}")).reason(error.reason);
            outcome = sanitise(run, failure);
            if unusable {
                // Without the reconciler's part the write can succeed, and then the object says why.
                run.discard_status();
                outcome = run.settle_status(outcome);
                run.write_status().await.ok();
            }
        }
    }
    run.emit_outcome(&outcome);
    outcome
}

/// Makes whatever a reconciler returned fit to store and to schedule.
fn sanitise(run: &Run, mut outcome: Outcome) -> Outcome {
    outcome.reason = run.mask(outcome.reason);
    if !outcome.reason.is_empty() && !is_reason(&outcome.reason) {
        outcome.message = format!("{}: {}", std::mem::take(&mut outcome.reason), outcome.message);
    }
    outcome.message = cut(&run.mask(outcome.message), limits::MESSAGE_BYTES).into();
    outcome.after = outcome.after.map(|delay| delay.clamp(limits::MIN_REQUEUE, limits::MAX_REQUEUE));
    if outcome.verdict == Verdict::Failed && run.met_immutable() {
        outcome.verdict = Verdict::Stalled;
    }
    outcome
}
