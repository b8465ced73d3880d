//! The engine's own ports: probes, metrics and profiles, webhooks, and what `status` and `explain` ask.

mod authorize;
pub(crate) mod debug;
mod issuer;
mod listener;
mod metrics;
mod probes;
mod profile;
mod tls;
mod webhooks;

pub(crate) use issuer::Issuer;
pub(crate) use listener::Listener;
pub(crate) use metrics::{MetricsSettings, serve_metrics};
pub(crate) use probes::serve_probes;
pub(crate) use tls::Certificate;
use warp::{
    Reply,
    http::StatusCode,
    reply::{Response, with_status},
};
pub(crate) use webhooks::serve_webhooks;

fn plain(status: StatusCode, text: impl Into<String>) -> Response {
    with_status(text.into(), status).into_response()
}
