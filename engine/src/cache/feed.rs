//! Where an informer's lists and events come from: the API server, or a program's own source.

use std::{borrow::Cow, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::{StreamExt, stream::BoxStream};
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use tokio::time::Instant;
use trimtab_core::{HostError, Object, Result};

use super::View;
use crate::cluster::{Identity, Request, with_causes};

/// Bytes in one watch event.
const MAX_EVENT_BYTES: usize = 64 << 20;
/// How long after its agreed end a watch counts as dead.
const WATCH_GRACE: Duration = Duration::from_secs(3);

/// A program's own supply of one kind's objects, in place of the API server's. Objects need
/// `metadata.name`, and a `metadata.resourceVersion` that changes when they do.
#[async_trait]
pub trait Source: Send + Sync {
    /// Whether its objects have namespaces.
    fn namespaced(&self) -> bool {
        true
    }

    /// Every object.
    async fn list(&self) -> Result<Listing>;

    /// The changes after `version`. When the stream ends it is asked for again. An error with the
    /// code 410 causes a new list.
    async fn watch(&self, version: &str) -> Result<BoxStream<'static, Result<SourceEvent>>>;
}

/// All of a [`Source`]'s objects at one version.
#[derive(Debug)]
pub struct Listing {
    objects: Vec<Value>,
    version: String,
}

impl Listing {
    /// `version` is what the next watch starts from.
    pub fn new(objects: Vec<Value>, version: impl Into<String>) -> Self {
        Self { objects, version: version.into() }
    }
}

/// A change that a [`Source`] reports.
#[derive(Debug)]
#[non_exhaustive]
pub enum SourceEvent {
    /// The object was created or changed.
    Put(Value),
    /// The object was deleted.
    Deleted(Value),
}

pub(super) enum Event {
    Put(Object),
    Deleted(Object),
    Bookmark(Object),
}

pub(super) enum Feed {
    Server(Arc<Identity>),
    Supplied(Arc<dyn Source>),
}

impl View {
    pub(super) fn contains(&self, object: &Object) -> bool {
        self.covers(object.key().namespace()) && self.labels.matches_labels(object)
    }

    pub fn covers(&self, namespace: Option<&str>) -> bool {
        self.namespace.is_none() || self.namespace.as_deref() == namespace
    }

    fn request(&self) -> Request {
        Request::list(&self.resource, self.namespace.as_deref(), &self.labels)
    }

    fn read(&self, object: &Value) -> Result<Object> {
        Object::from_json(&object.to_string(), &self.resource.kind)
    }
}

impl Feed {
    /// Returns the list's version.
    pub async fn list(&self, view: &View, each: &mut (dyn FnMut(Object) -> Result<()> + Send)) -> Result<String> {
        match self {
            Self::Server(identity) => {
                let request = if view.stamps_only { view.request().metadata_list() } else { view.request() };
                identity.list(&view.resource, request, each).await
            }
            Self::Supplied(source) => {
                let Listing { objects, version } = source.list().await?;
                let objects = objects.iter().map(|object| view.read(object)).collect::<Result<Vec<_>>>()?;
                objects.into_iter().filter(|object| view.contains(object)).try_for_each(each)?;
                Ok(version)
            }
        }
    }

    /// Returns when the watch ends.
    pub async fn watch(&self, view: &View, version: &str, each: &mut (dyn FnMut(Event) + Send)) -> Result<()> {
        let source = match self {
            Self::Server(identity) => return watch_server(identity, view, version, each).await,
            Self::Supplied(source) => source,
        };
        let mut events = source.watch(version).await?;
        while let Some(event) = events.next().await {
            each(match event? {
                SourceEvent::Put(object) => match view.read(&object)? {
                    object if view.contains(&object) => Event::Put(object),
                    object => Event::Deleted(object),
                },
                SourceEvent::Deleted(object) => Event::Deleted(view.read(&object)?),
            });
        }
        Ok(())
    }
}

/// Watches are short, because only their failure to end on time reveals a dead connection.
async fn watch_server(
    identity: &Identity,
    view: &View,
    version: &str,
    each: &mut (dyn FnMut(Event) + Send),
) -> Result<()> {
    let seconds = identity.api.settings.timeout.mul_f64(1.0 + 0.3 * rand::random::<f64>()).as_secs().max(1);
    let request = view.request().query("watch", "true").query("allowWatchBookmarks", "true");
    let request = request.query("resourceVersion", version).query("timeoutSeconds", &seconds.to_string());
    let deadline = Instant::now() + Duration::from_secs(seconds) + WATCH_GRACE;
    let mut body = identity.stream(if view.stamps_only { request.metadata_watch() } else { request }).await?;
    let read = async {
        let mut partial = Vec::new();
        while let Some(frame) = body.frame().await {
            let frame =
                frame.map_err(|error| HostError::unavailable(format!("the watch broke: {}", with_causes(&error))))?;
            let mut rest: &[u8] = frame.data_ref().map_or(&[], |data| data);
            while let Some(end) = memchr::memchr(b'\n', rest) {
                let line = match partial.is_empty() {
                    true => Cow::Borrowed(&rest[..end]),
                    false => Cow::Owned([&std::mem::take(&mut partial), &rest[..end]].concat()),
                };
                parse_event(&line, view)?.into_iter().for_each(&mut *each);
                rest = &rest[end + 1..];
            }
            partial.extend_from_slice(rest);
            if partial.len() > MAX_EVENT_BYTES {
                return Err(HostError::limit(format!("a watch event has over {MAX_EVENT_BYTES} bytes")));
            }
        }
        Ok(())
    };
    tokio::time::timeout_at(deadline, read)
        .await
        .unwrap_or_else(|_| Err(HostError::unavailable("the watch went silent")))
}

fn parse_event(line: &[u8], view: &View) -> Result<Option<Event>> {
    #[derive(Deserialize)]
    struct Envelope<'a> {
        r#type: &'a str,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    if line.trim_ascii().is_empty() {
        return Ok(None);
    }
    let line = str::from_utf8(line).map_or_else(|_| String::from_utf8_lossy(line), Cow::Borrowed);
    // Nearly every event is written just so, which spares a pass over the object.
    let usual = [r#"{"type":"MODIFIED","object":"#, r#"{"type":"ADDED","object":"#];
    let inner = usual.iter().find_map(|start| line.strip_prefix(start)?.strip_suffix('}'));
    if let Some(object) = inner.and_then(|inner| Object::from_json(inner, &view.resource.kind).ok()) {
        return Ok(Some(Event::Put(object)));
    }
    let envelope: Envelope = serde_json::from_str(&line)
        .map_err(|error| HostError::unavailable(format!("unreadable watch event: {error}")))?;
    let event = match envelope.r#type {
        "ADDED" | "MODIFIED" => Event::Put,
        "DELETED" => Event::Deleted,
        "BOOKMARK" => Event::Bookmark,
        _ => {
            let status: Value = serde_json::from_str(envelope.object.get()).unwrap_or_default();
            let code = status["code"].as_u64().and_then(|code| code.try_into().ok()).unwrap_or(500);
            return Err(Identity::refusal(code, &status));
        }
    };
    let object = Object::from_json(envelope.object.get(), &view.resource.kind);
    Ok(object.inspect_err(|error| tracing::warn!(%error, "passing over an object")).ok().map(event))
}
