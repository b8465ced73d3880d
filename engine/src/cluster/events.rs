//! Writes a controller's events from a bounded background queue, so that they never fail or slow a run.

use std::{sync::Arc, time::Duration};

use http::Method;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use trimtab_core::{
    Kind, Result,
    options::PatchType,
    reason,
    report::{Event, Severity},
};

use super::{
    Forwarder, Identity, Leadership, Request, Resource,
    correlate::{Correlator, Series},
};

const QUEUE_LENGTH: usize = 1000;
const TRIES: u32 = 12;
const RETRY_PAUSE: Duration = Duration::from_secs(10);

struct Queued {
    event: Event,
    identity: Arc<Identity>,
    leadership: Option<Arc<Leadership>>,
}

pub(crate) struct Recorder {
    component: String,
    queue: mpsc::Sender<Box<Queued>>,
    forwarder: Option<Forwarder>,
}

impl Recorder {
    /// The task ends when the recorder is dropped and its queue is empty.
    pub fn spawn(component: &str, forwarder: Option<Forwarder>) -> Self {
        let (queue, mut queued) = mpsc::channel::<Box<Queued>>(QUEUE_LENGTH);
        let source = component.to_owned();
        tokio::spawn(async move {
            let mut correlator = Correlator::default();
            while let Some(mut next) = queued.recv().await {
                if let Some(series) = correlator.admit(&mut next.event) {
                    Box::pin(deliver(&source, &next, &series)).await;
                }
            }
        });
        Self { component: component.into(), queue, forwarder }
    }

    /// False if the queue was full.
    pub fn record(&self, event: Event, identity: &Arc<Identity>, leadership: Option<Arc<Leadership>>) -> bool {
        let forwarded = self.forwarder.as_ref().is_none_or(|forwarder| forwarder.forward(&self.component, &event));
        self.queue.try_send(Box::new(Queued { event, identity: identity.clone(), leadership })).is_ok() && forwarded
    }
}

async fn deliver(component: &str, queued: &Queued, series: &Series) {
    for attempt in 1..=TRIES {
        let Err(error) = write_event(component, queued, series).await else { return };
        let deposed = queued.leadership.as_ref().is_some_and(|leadership| !leadership.holds());
        if !(error.is(reason::UNAVAILABLE) || error.code == 504) || deposed || attempt == TRIES {
            return tracing::warn!(controller = component, %error, "cannot record an event");
        }
        tokio::time::sleep(RETRY_PAUSE.mul_f64(if attempt == 1 { rand::random::<f64>() } else { 1.0 })).await;
    }
}

async fn write_event(component: &str, Queued { event, identity, leadership }: &Queued, series: &Series) -> Result<()> {
    let events = Resource::new(Kind::new("v1", "Event"), "events", true);
    let namespace = Some(event.regarding.namespace.as_deref().unwrap_or("default"));
    let now = format!("{:.0}", jiff::Timestamp::now());
    if series.count > 1 {
        let patch = json!({"count": series.count, "lastTimestamp": now, "message": event.message});
        let request = Request::to(Method::PATCH, &events, namespace, &series.name).patch(PatchType::Merge, &patch);
        match identity.send(request.while_leading(leadership.clone())).await {
            Err(error) if error.is(reason::NOT_FOUND) => {}
            patched => return patched.map(drop),
        }
    }
    let body = json!({
        "apiVersion": "v1", "kind": "Event",
        "metadata": {"name": series.name, "annotations": event.annotations},
        "involvedObject": involved_object(event),
        "type": if event.severity == Severity::Warning { "Warning" } else { "Normal" },
        "reason": event.reason, "message": event.message,
        "source": {"component": component}, "reportingComponent": component,
        "count": series.count, "firstTimestamp": format!("{:.0}", series.first_seen), "lastTimestamp": now,
    });
    identity
        .send(Request::to(Method::POST, &events, namespace, "").body(&body).while_leading(leadership.clone()))
        .await
        .map(drop)
}

pub(super) fn involved_object(event: &Event) -> Value {
    let mut reference = json!(event.regarding);
    reference["uid"] = event.uid.as_str().into();
    reference["resourceVersion"] = event.resource_version.as_str().into();
    reference
}
