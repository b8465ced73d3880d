//! On a standby: keeps what the leader accepted compiled and its caches warm. It writes nothing.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use trimtab_core::{Outcome, Reconciler, Result, Run, report::Level};

use super::{Supervisor, hosting::Subject};

const RETRY: Duration = Duration::from_secs(15);

pub(super) struct Following(pub Arc<Supervisor>);

#[async_trait]
impl Reconciler for Following {
    async fn reconcile(&self, run: &Run) -> Result<Outcome> {
        let supervisor = &self.0;
        let leading = || *supervisor.engine.hub().leadership.elected.borrow();
        if leading() {
            return Ok(Outcome::done());
        }
        let mut slot = supervisor.slot(run.subject()).await;
        let Some(subject) = Subject::read(run.subject()).ok().filter(|_| !leading()) else {
            return Ok(Outcome::done());
        };
        let Some(active) = &subject.status.active else { return Ok(Outcome::done()) };
        // Any outcome but `done` would become an event.
        let resumed = Box::pin(supervisor.resume(run, &subject, active, &mut slot)).await;
        supervisor.note_tried(&subject.key);
        Ok(resumed.map_or_else(
            |refusal| {
                run.log(
                    Level::Warn,
                    &format!("this standby cannot load the active module: {}", refusal.message),
                    Default::default(),
                );
                Outcome::done().after(RETRY)
            },
            |()| Outcome::done(),
        ))
    }

    /// It was deleted, or it left this shard.
    async fn gone(&self, run: &Run) -> Result<Outcome> {
        // The placeholder has no UID, so taking the slot stops what ran in it.
        let _slot = self.0.slot(run.subject()).await;
        self.0.slots.lock().remove(run.subject().key());
        self.0.note_tried(run.subject().key());
        Ok(Outcome::done())
    }
}
