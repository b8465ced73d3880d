//! `/healthz` and `/readyz`. They pass on a standby too, and whatever the API server does later, since
//! restarting the engine would mend neither.

use std::{collections::HashMap, sync::Arc};

use warp::{Filter, http::StatusCode, path::Tail, reply::Response};

use super::{Listener, plain};
use crate::{Engine, supervisor::webhooks::Webhooks};

/// With `webhooks`, the replica is ready only once it has loaded them.
pub(crate) fn serve_probes(engine: &Engine, listener: Listener, webhooks: Option<Arc<Webhooks>>) {
    let probe = |name: &'static str, webhooks: Option<Arc<Webhooks>>| {
        warp::path(name).and(warp::path::tail()).and(warp::query()).map(move |wanted: Tail, query| {
            let loaded = webhooks.iter().map(|webhooks| ("webhooks", webhooks.tried.borrow().is_none()));
            answer(name, [("ping", true)].into_iter().chain(loaded).collect(), wanted.as_str(), &query)
        })
    };
    listener.serve(engine, probe("healthz", None).or(probe("readyz", webhooks)).unify().boxed(), None);
}

fn answer(probe: &str, mut checks: Vec<(&str, bool)>, wanted: &str, query: &HashMap<String, String>) -> Response {
    checks.retain(|(name, _)| wanted.is_empty() || *name == wanted);
    let excluded = |name: &str| query.get("exclude").is_some_and(|excluded| excluded == name);
    let line = |(name, passes): &(&str, bool)| match (excluded(name), passes) {
        (true, _) => format!("[+]{name} excluded: ok\n"),
        (_, true) => format!("[+]{name} ok\n"),
        _ => format!("[-]{name} failed: they are being loaded\n"),
    };
    let lines: String = checks.iter().map(line).collect();
    match checks.iter().all(|(name, passes)| *passes || excluded(name)) {
        _ if checks.is_empty() => plain(StatusCode::NOT_FOUND, "no such check\n"),
        false => plain(StatusCode::INTERNAL_SERVER_ERROR, format!("{lines}{probe} check failed\n")),
        true if wanted.is_empty() && query.contains_key("verbose") => {
            plain(StatusCode::OK, format!("{lines}{probe} check passed\n"))
        }
        true => plain(StatusCode::OK, "ok"),
    }
}
