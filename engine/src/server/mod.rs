//! The engine's own ports: probes, metrics and profiles. None of them runs a guest.

mod authorize;
mod listener;
mod metrics;
mod probes;
mod profile;
mod tls;

pub(crate) use listener::Listener;
pub(crate) use metrics::{MetricsSettings, serve_metrics};
pub(crate) use probes::serve_probes;
pub(crate) use tls::Certificate;
use warp::{
    Reply,
    http::StatusCode,
    reply::{Response, with_status},
};

fn plain(status: StatusCode, text: impl Into<String>) -> Response {
    with_status(text.into(), status).into_response()
}
