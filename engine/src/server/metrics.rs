//! `/metrics`, and the profiles beside it.

use std::{collections::HashMap, sync::Arc};

use prometheus::{Registry, TextEncoder};
use warp::{Filter, Reply, http::StatusCode, path::FullPath, reply::Response};

use super::{Certificate, Listener, authorize::Authorizer, plain, profile};
use crate::Engine;

pub(crate) struct MetricsSettings {
    pub registry: Registry,
    /// With one, the port speaks HTTPS and every caller's token is reviewed.
    pub certificate: Option<Certificate>,
    pub profiles: bool,
}

pub(crate) fn serve_metrics(
    engine: &Engine,
    listener: Listener,
    MetricsSettings { registry, certificate, profiles }: MetricsSettings,
) {
    let authorizer = certificate.as_ref().map(|_| Arc::new(Authorizer::new(engine.hub().identity.clone())));
    let request = warp::get().and(warp::path::full()).and(warp::query()).and(warp::header::optional("authorization"));
    let routes = request.then(move |path: FullPath, query: HashMap<String, String>, credentials: Option<String>| {
        let (registry, authorizer) = (registry.clone(), authorizer.clone());
        async move {
            if let Some(authorizer) = authorizer
                && let Err(status) = authorizer.admit_to_path(credentials.as_deref(), path.as_str()).await
            {
                return plain(status, format!("{status}\n"));
            }
            match (path.as_str(), path.as_str().strip_prefix("/debug/pprof").filter(|_| profiles)) {
                ("/metrics", _) => tokio::task::spawn_blocking(move || page(&registry)).await.unwrap_or_else(failure),
                (_, Some(name)) => profile::answer(name.trim_matches('/'), &query).await,
                _ => plain(StatusCode::NOT_FOUND, "not found\n"),
            }
        }
    });
    listener.serve(engine, routes.boxed(), certificate);
}

fn page(registry: &Registry) -> Response {
    let text = TextEncoder::new().encode_to_string(&registry.gather());
    text.map_or_else(failure, |text| {
        warp::reply::with_header(text, "content-type", prometheus::TEXT_FORMAT).into_response()
    })
}

pub(super) fn failure(error: impl std::fmt::Display) -> Response {
    plain(StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n"))
}
