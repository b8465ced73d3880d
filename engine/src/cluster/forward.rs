//! Posts events to an endpoint such as Flux's notification-controller.

use std::time::Duration;

use reqwest::{StatusCode, Url, header::RETRY_AFTER};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use trimtab_core::report::{Event, Severity};

use super::{events::involved_object, with_causes};

const QUEUE_LENGTH: usize = 1000;
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_SECONDS: [u64; 4] = [1, 2, 4, 8];

pub(crate) struct Forwarder {
    queue: mpsc::Sender<Value>,
}

impl Forwarder {
    pub fn client() -> reqwest::Result<reqwest::Client> {
        reqwest::Client::builder().timeout(ATTEMPT_TIMEOUT).build()
    }

    /// Each controller has a queue of its own, so that one's flood drops no other's events.
    pub fn spawn(client: reqwest::Client, url: Url) -> Self {
        let (queue, mut queued) = mpsc::channel::<Value>(QUEUE_LENGTH);
        tokio::spawn(async move {
            while let Some(payload) = queued.recv().await {
                if let Err(error) = Box::pin(post(&client, &url, &payload)).await {
                    tracing::warn!(error, "cannot forward an event");
                }
            }
        });
        Self { queue }
    }

    /// False if the queue was full.
    pub(super) fn forward(&self, controller: &str, event: &Event) -> bool {
        let severity = match event.severity {
            Severity::Warning => "error",
            Severity::Normal => "info",
            _ => return true,
        };
        let mut payload = json!({
            "involvedObject": involved_object(event), "severity": severity,
            "timestamp": format!("{:.0}", jiff::Timestamp::now()),
            "reason": event.reason, "message": event.message,
            "reportingController": controller, "reportingInstance": gethostname::gethostname().to_string_lossy(),
        });
        if !event.annotations.is_empty() {
            payload["metadata"] = json!(event.annotations);
        }
        self.queue.try_send(payload).is_ok()
    }
}

async fn post(client: &reqwest::Client, url: &Url, payload: &Value) -> Result<(), String> {
    let mut pauses = RETRY_SECONDS.into_iter();
    loop {
        let (failure, transient, asked_pause) = match client.post(url.clone()).json(payload).send().await {
            // 429 is how the receiver says that it has this event already.
            Ok(reply) if reply.status().is_success() || reply.status() == StatusCode::TOO_MANY_REQUESTS => {
                return Ok(());
            }
            Ok(reply) => {
                let status = reply.status();
                let asked = reply.headers().get(RETRY_AFTER).filter(|_| status == StatusCode::SERVICE_UNAVAILABLE);
                let asked = asked.and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
                (
                    format!("the endpoint answered {status}"),
                    status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED,
                    asked,
                )
            }
            Err(error) => {
                let redirected = error.is_redirect();
                let failure = with_causes(&error.without_url());
                let transient = !redirected && !failure.contains("certificate");
                (failure, transient, None)
            }
        };
        let pause = pauses.next().filter(|_| transient).ok_or(failure)?;
        tokio::time::sleep(Duration::from_secs(asked_pause.unwrap_or(pause).min(60))).await;
    }
}
