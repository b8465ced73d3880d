//! Keeps a module's code in memory only while that pays, so that many quiet modules cost little.

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;

use super::{code::Code, linked::Linked, runtime::Runtime};
use crate::Error;

/// Modules that stay mapped however long they rest.
pub(super) const LASTING_MODULES: u32 = 16;
/// How long any other stays after its last call. So none is mapped again more often than this.
const LINGER: Duration = Duration::from_secs(1);

pub(super) struct Resident {
    runtime: Arc<Runtime>,
    code: Code,
    mapped: Mutex<Option<Mapped>>,
}

struct Mapped {
    linked: Arc<Linked>,
    called: Instant,
    _lasting: Option<OwnedSemaphorePermit>,
}

impl Resident {
    pub fn new(runtime: Arc<Runtime>, code: Code) -> Arc<Self> {
        Arc::new(Self { runtime, code, mapped: Mutex::default() })
    }

    pub async fn linked(self: &Arc<Self>) -> Result<Arc<Linked>, Error> {
        if let Some(mapped) = &mut *self.mapped.lock() {
            mapped.called = Instant::now();
            return Ok(mapped.linked.clone());
        }
        let own = self.clone();
        let link = move || Linked::new(&own.runtime, &own.code.map(&own.runtime.engine)?);
        let linked = tokio::task::spawn_blocking(link).await.map_err(|error| Error::Failed(error.to_string()))??;
        // Of calls that raced, the first to get here wins.
        Ok(self.mapped.lock().get_or_insert_with(|| self.keep(linked)).linked.clone())
    }

    fn keep(self: &Arc<Self>, linked: Linked) -> Mapped {
        let lasting = self.runtime.lasting_modules.clone().try_acquire_owned().ok();
        if lasting.is_none() {
            tokio::spawn(Self::release_at_rest(Arc::downgrade(self)));
        }
        Mapped { linked: Arc::new(linked), called: Instant::now(), _lasting: lasting }
    }

    async fn release_at_rest(own: Weak<Self>) {
        while let Some(wait) = own.upgrade().and_then(|own| own.release_or_wait()) {
            tokio::time::sleep(wait).await;
        }
    }

    /// Calls under way keep the mapping until they end.
    fn release_or_wait(&self) -> Option<Duration> {
        let mut mapped = self.mapped.lock();
        let wait = LINGER.checked_sub(mapped.as_ref()?.called.elapsed());
        mapped.take_if(|_| wait.is_none());
        wait
    }
}
