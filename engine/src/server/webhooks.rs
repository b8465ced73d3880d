//! The port that the API server calls for admission and conversion.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::{Buf, BufMut};
use futures::{Stream, StreamExt};
use serde_json::{Value, json};
use tokio::sync::watch;
use trimtab_core::Key;
use warp::{Filter, Reply, http::StatusCode, path::FullPath, reply::Response};

use super::{Certificate, Issuer, Listener, plain};
use crate::{
    Engine, Stage,
    cluster::{Identity, Request},
    controller::Scope,
    supervisor::{
        api,
        webhooks::{CONVERT, Webhooks},
    },
};

/// An admission holds two versions of an object, and a conversion a whole list.
const ADMISSION_BYTES: usize = 8 << 20;
const CONVERSION_BYTES: usize = 128 << 20;
const BODY_PATIENCE: Duration = Duration::from_secs(30);
/// After this the replica counts as ready, even if a module is still loading.
const LOADING_PATIENCE: Duration = Duration::from_secs(300);

pub(crate) fn serve_webhooks(
    engine: &Engine,
    listener: Listener,
    webhooks: &Arc<Webhooks>,
    issuer: Issuer,
    shard: &Scope,
) -> Result<(), String> {
    let (served, issued) = watch::channel(None);
    let certificate =
        issuer.mounted.as_deref().map_or(Ok(Certificate::issued(issued)), |folder| Certificate::open(Some(folder)))?;
    let (identity, tended, shard) = (engine.hub().identity.clone(), webhooks.clone(), shard.clone());
    engine.add_task(Stage::Server, |stop| async move {
        let upkeep = async {
            tokio::join!(
                issuer.keep_up(identity.clone(), tended.clone(), served),
                become_ready(&identity, &tended, &shard)
            )
        };
        tokio::select! {
            () = stop.stopped() => Ok(()),
            _ = upkeep => Ok(()),
        }
    });
    let (webhooks, metrics) = (webhooks.clone(), engine.hub().metrics.clone());
    let routes = warp::post().and(warp::path::full()).and(warp::body::stream()).then(move |path: FullPath, body| {
        let (webhooks, metrics, began) = (webhooks.clone(), metrics.clone(), Instant::now());
        async move {
            // A stranger's body is not even read.
            let Some((owner, hook)) = webhooks.admit_path(path.as_str()) else {
                return plain(StatusCode::NOT_FOUND, "not found\n");
            };
            let response =
                review(&webhooks, &owner, hook, body).await.unwrap_or_else(|(status, cause)| plain(status, cause));
            let name = format!("{owner}/{}", hook.trim_start_matches("admit."));
            metrics.webhook_requests.with_label_values(&[&name, response.status().as_str()]).inc();
            metrics.webhook_time.with_label_values(&[&name]).observe(began.elapsed().as_secs_f64());
            response
        }
    });
    listener.serve(engine, routes.boxed(), Some(certificate));
    Ok(())
}

async fn review(
    webhooks: &Webhooks,
    owner: &Key,
    hook: &str,
    body: impl Stream<Item = Result<impl Buf, warp::Error>>,
) -> Result<Response, (StatusCode, String)> {
    let limit = if hook == CONVERT { CONVERSION_BYTES } else { ADMISSION_BYTES };
    let read = tokio::time::timeout(BODY_PATIENCE, read_body(body, limit)).await.ok().flatten();
    let bytes = read.ok_or_else(|| {
        (StatusCode::PAYLOAD_TOO_LARGE, format!("the review is cut short, or has over {limit} bytes"))
    })?;
    let review = serde_json::from_slice::<Value>(&bytes).ok().filter(|review| review["request"].is_object());
    let review = review.ok_or((StatusCode::BAD_REQUEST, "it is no review, or nested over 128 deep".into()))?;
    drop(bytes);
    let absent = || {
        (
            StatusCode::SERVICE_UNAVAILABLE,
            format!("the module of the WasmController {owner} is not loaded; see its status"),
        )
    };
    let answered = webhooks.find(owner, hook).await.ok_or_else(absent)?.answer(hook, &review["request"]).await;
    let response = answered.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.message))?;
    Ok(warp::reply::json(&json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}))
        .into_response())
}

async fn read_body(body: impl Stream<Item = Result<impl Buf, warp::Error>>, limit: usize) -> Option<Vec<u8>> {
    let (mut body, mut bytes) = (std::pin::pin!(body), Vec::new());
    while let Some(chunk) = body.next().await {
        bytes.put(chunk.ok().filter(|chunk| bytes.len() + chunk.remaining() <= limit)?);
    }
    Some(bytes)
}

/// A Service must send no request here before the modules that have webhooks are loaded.
async fn become_ready(identity: &Identity, webhooks: &Webhooks, shard: &Scope) {
    webhooks.trust.subscribe().wait_for(Option::is_some).await.ok();
    let loaded = async {
        let expected = loop {
            match with_webhooks(identity, shard).await {
                Ok(owners) => break owners,
                Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
            }
        };
        let mut tried = webhooks.tried.subscribe();
        tried.wait_for(|tried| tried.iter().all(|tried| expected.iter().all(|owner| tried.contains(owner)))).await.ok();
    };
    tokio::time::timeout(LOADING_PATIENCE, loaded).await.ok();
    webhooks.tried.send_replace(None);
}

async fn with_webhooks(identity: &Identity, shard: &Scope) -> trimtab_core::Result<Vec<Key>> {
    let (resource, mut owners) = (api::resource(), Vec::new());
    for namespace in shard.spans(true) {
        let mut take = |object: trimtab_core::Object| {
            let has_some = object.status().get("active").is_some_and(|active| active["webhooks"].is_object());
            owners.extend(has_some.then(|| object.key().clone()));
            Ok(())
        };
        identity.list(&resource, Request::list(&resource, namespace, &shard.labels), &mut take).await?;
    }
    Ok(owners)
}
