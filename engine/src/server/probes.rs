//! `/healthz` and `/readyz`. They pass on a standby too, and whatever the API server does, since
//! restarting the engine would mend neither.

use std::collections::HashMap;

use warp::{Filter, http::StatusCode, path::Tail, reply::Response};

use super::{Listener, plain};
use crate::Engine;

const CHECK: &str = "ping";

pub(crate) fn serve_probes(engine: &Engine, listener: Listener) {
    let probe = |name: &'static str| {
        warp::path(name)
            .and(warp::path::tail())
            .and(warp::query())
            .map(move |check: Tail, query| answer(name, check.as_str(), &query))
    };
    listener.serve(engine, probe("healthz").or(probe("readyz")).unify().boxed(), None);
}

fn answer(probe: &str, check: &str, query: &HashMap<String, String>) -> Response {
    let excluded = query.get("exclude").is_some_and(|name| name == CHECK);
    match check {
        "" if query.contains_key("verbose") => plain(
            StatusCode::OK,
            format!("[+]{CHECK} {}\n{probe} check passed\n", if excluded { "excluded: ok" } else { "ok" }),
        ),
        "" | CHECK => plain(StatusCode::OK, "ok"),
        _ => plain(StatusCode::NOT_FOUND, "no such check\n"),
    }
}
