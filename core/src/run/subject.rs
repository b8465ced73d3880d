//! Guarded edits to the reconciled object itself.

use std::time::Duration;

use serde_json::{Value, json};

use super::Run;
use crate::{
    HostError, Object, Result,
    backend::{Call, Query, Verb, Write},
    limits,
    options::PatchType,
    reason,
    report::Action,
};

impl Run {
    /// Sends the merge patch that `edit` makes for the latest version, guarded by that version, and
    /// starts again from the server's copy on a conflict. Returns whether anything was sent.
    pub(super) async fn edit_subject(
        &self,
        subresource: Option<&str>,
        edit: impl Fn(&Object) -> Result<Option<Value>>,
    ) -> Result<bool> {
        let target = self.subject_ref();
        let gone = || HostError::new(410, reason::GONE, format!("{target} was deleted during the run"));
        for attempt in 1..=limits::WRITE_ATTEMPTS {
            let latest = self.state().latest.clone();
            let Some(mut body) = edit(&latest)? else { return Ok(false) };
            body["metadata"]["resourceVersion"] = latest.resource_version().into();
            let write = Write {
                target: target.clone(),
                subresource: subresource.map(Into::into),
                manager: self.setup().names.manager.clone(),
                verb: Verb::Patch { how: PatchType::Merge, body, force: false },
            };
            let action = if subresource.is_some() { Action::Status } else { Action::Changed };
            let refusal = match self.send(action, write).await {
                Err(error) if error.is_stale() || error.is(reason::NOT_FOUND) => error,
                sent => return sent.map(|_| true),
            };
            self.pause_before(attempt).await?;
            let live = self.0.backend.read(Query::Refresh(target.clone())).await?.objects().pop();
            self.state().latest = live.filter(|live| live.uid() == latest.uid()).ok_or_else(gone)?;
            if refusal.is(reason::NOT_FOUND) {
                return Err(HostError::bad_request(format!(
                    "{} has no status subresource; add one to its CRD",
                    target.kind
                )));
            }
        }
        Err(HostError::new(409, reason::CONFLICT, format!("{target} kept changing while it was written")))
    }

    /// The first conflict is usually a stale cache and needs no wait. Later ones are a competitor.
    pub(super) async fn pause_before(&self, attempt: u32) -> Result<()> {
        if (2..limits::WRITE_ATTEMPTS).contains(&attempt) {
            let spread = self.input().seed.get(attempt as usize).map_or(0, |byte| u64::from(*byte) * 100 / 255);
            self.0.backend.call(Call::Pause(Duration::from_millis(100 + spread))).await?;
        }
        Ok(())
    }

    /// Adds or removes this controller's finalizer, leaving everyone else's.
    pub(crate) async fn hold_finalizer(&self, hold: bool) -> Result<()> {
        let own = &self.setup().names.finalizer;
        let edited = self.edit_subject(None, |latest| {
            let mut finalizers = latest.finalizers();
            if finalizers.contains(own) == hold {
                return Ok(None);
            }
            if hold && (latest.is_deleting() || self.setup().retiring) {
                let message = "the object or its controller is being deleted, so nothing new is begun";
                return Err(HostError::new(409, reason::TERMINATING, message));
            }
            finalizers.retain(|name| name != own);
            finalizers.extend(hold.then(|| own.clone()));
            Ok(Some(json!({"metadata": {"finalizers": finalizers}})))
        });
        match edited.await {
            Err(error) if !hold && error.is(reason::GONE) => Ok(()),
            edited => edited.map(drop),
        }
    }
}
