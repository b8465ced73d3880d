//! The backend of a test: the store, with faults in front of it and a stand-in for the outside.

use std::sync::{Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use trimtab_core::{
    Backend, HostError, Kind, Object, Result,
    backend::{Answer, Call, Query, Write},
    manifest::Watch,
    memory::Store,
    outbound::{HttpRequest, HttpResponse},
    reason,
};

use crate::{Request, Response};

/// The calls that a fault applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// A get, a list, or looking for children.
    Read,
    /// An apply that is sent, a create, a patch, a delete or a status write.
    Write,
}

type Server = Box<dyn FnMut(&Request) -> Response + Send>;

#[derive(Default)]
pub(super) struct World(Mutex<Parts>);

#[derive(Default)]
pub(super) struct Parts {
    pub store: Store,
    pub faults: Vec<(Access, Kind, HostError)>,
    pub server: Option<Server>,
    pub requests: Vec<Request>,
    pub watches: Vec<Watch>,
}

impl World {
    pub fn parts(&self) -> MutexGuard<'_, Parts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Parts {
    fn fault(&mut self, access: Access, kind: &Kind) -> Result<()> {
        let due = self.faults.iter().position(|fault| fault.0 == access && fault.1.same_objects(kind));
        due.map_or(Ok(()), |position| Err(self.faults.remove(position).2))
    }

    fn send(&mut self, sent: HttpRequest) -> Result<Answer> {
        let mut request = Request::new(&sent.method, sent.url).body(sent.body);
        request.headers = sent.headers;
        let nobody =
            || HostError::new(403, reason::FORBIDDEN, "no server stands in for the outside; see Cluster::serve");
        let Response { status, headers, body } = self.server.as_mut().ok_or_else(nobody)?(&request);
        self.requests.push(request);
        Ok(Answer::Response(HttpResponse { status, headers, body }))
    }
}

#[async_trait]
impl Backend for World {
    async fn read(&self, query: Query) -> Result<Answer> {
        let mut parts = self.parts();
        if !matches!(query, Query::Namespaced(_)) {
            parts.fault(Access::Read, query.kind())?;
        }
        parts.store.read(&query)
    }

    async fn write(&self, write: Write) -> Result<Option<Object>> {
        let mut parts = self.parts();
        parts.fault(Access::Write, &write.target.kind)?;
        parts.store.write(&write)
    }

    async fn call(&self, call: Call) -> Result<Answer> {
        let mut parts = self.parts();
        let mut stop = |watch: &Watch| parts.watches.extract_if(.., |active| active.is(watch)).count() > 0;
        match call {
            Call::StopWatch(watch) => Ok(Answer::Flag(stop(&watch))),
            Call::StartWatch(watch) => {
                stop(&watch);
                parts.watches.push(watch);
                Ok(Answer::Flag(true))
            }
            Call::ActiveWatches => Ok(Answer::Watches(parts.watches.clone())),
            Call::Pause(_) => Ok(Answer::Flag(true)),
            Call::Send(request) => parts.send(request),
            Call::Rehearse(write) => parts.store.clone().write(&write).map(Answer::one),
        }
    }
}
