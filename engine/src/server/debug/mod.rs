//! The port behind `trimtab status` and `trimtab explain`. It speaks plain HTTP, so it belongs on
//! loopback, where a port-forward reaches it.

mod viewer;

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use trimtab_core::{HostError, Key, Result, reason, recording::Recording, report::Action};
use viewer::Viewer;
use warp::{Filter, Reply, http::StatusCode, path::FullPath};

pub(crate) use super::authorize::AUDIENCE;
use super::{Listener, authorize::Authorizer};
use crate::{
    Engine,
    controller::{Cause, Entry, Figures, Insight, Wait},
};

/// Runs that callers have asked for, at once.
const REQUESTED_RUNS: usize = 4;
const RUN_PATIENCE: Duration = Duration::from_secs(120);

/// One controller in `/v1/status`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ControllerStatus {
    pub wasm_controller: Key,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Question {
    /// As kubectl takes it: `note`, `notes` or `notes.example.com`.
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// Any part of the controller's full name.
    pub controller: String,
    /// Runs the object first.
    pub run: bool,
    pub record: bool,
    /// Leaves Secret values in the recording.
    pub secrets: bool,
}

/// One controller in `/v1/explain`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Explanation {
    pub controller: String,
    pub object: trimtab_core::ObjectRef,
    pub last_run: Option<Entry>,
    pub waits_for: Vec<Wait>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recording: Option<Recording>,
}

struct Desk {
    engine: Engine,
    authorizer: Authorizer,
    requested_runs: Semaphore,
}

pub(crate) fn serve_debug(engine: &Engine, listener: Listener) {
    let authorizer = Authorizer::new(engine.hub().identity.clone());
    let desk = Arc::new(Desk { engine: engine.clone(), authorizer, requested_runs: Semaphore::new(REQUESTED_RUNS) });
    let asked = warp::body::content_length_limit(16 << 10).and(warp::body::json());
    let request = warp::post().and(warp::path::full()).and(warp::header::optional("authorization")).and(asked);
    let routes = request.then(move |path: FullPath, credentials: Option<String>, question: Question| {
        let desk = desk.clone();
        async move {
            let (status, body) = match desk.answer(path.as_str(), credentials.as_deref(), &question).await {
                Ok(body) => (StatusCode::OK, body),
                Err(error) => (StatusCode::from_u16(error.code).unwrap_or(StatusCode::BAD_GATEWAY), json!(error)),
            };
            warp::reply::with_status(warp::reply::json(&body), status).into_response()
        }
    });
    listener.serve(engine, routes.boxed(), None);
}

impl Desk {
    async fn answer(&self, path: &str, credentials: Option<&str>, question: &Question) -> Result<Value> {
        let viewer = Viewer::identify(&self.engine, &self.authorizer, credentials).await?;
        if !*self.engine.hub().leadership.elected.borrow() {
            return Err(HostError::unavailable("this replica does not lead; ask the holder of the Lease"));
        }
        let unwritable = |error: serde_json::Error| HostError::new(500, "InternalError", error.to_string());
        match path {
            "/v1/status" => serde_json::to_value(self.status(&viewer).await?).map_err(unwritable),
            "/v1/explain" => serde_json::to_value(self.explain(&viewer, question).await?).map_err(unwritable),
            _ => Err(HostError::new(404, reason::NOT_FOUND, "there is no such route")),
        }
    }

    async fn status(&self, viewer: &Viewer<'_>) -> Result<Vec<ControllerStatus>> {
        let mut shown = Vec::new();
        for insight in self.engine.insights() {
            if insight.owner().namespace().is_some() && viewer.may_on_owner("get", &insight).await? {
                shown.push(ControllerStatus { wasm_controller: insight.owner(), figures: insight.figures() });
            }
        }
        Ok(shown)
    }

    async fn explain(&self, viewer: &Viewer<'_>, question: &Question) -> Result<Vec<Explanation>> {
        let (mut found, discovery) = (Vec::new(), &self.engine.hub().cache.discovery);
        for insight in self.engine.insights() {
            let Some(resource) =
                insight.resource().await.ok().filter(|resource| discovery.names(&question.kind, resource))
            else {
                continue;
            };
            let key = Key::new(resource.namespaced.then_some(&question.namespace), &question.name);
            // Asked first, so that a refusal does not tell whether the object exists.
            viewer.require(&resource.kind.at(&key)).await?;
            if insight.name().contains(&question.controller) && insight.reconciles(&key) && !insight.is_follower() {
                found.push((insight, resource.kind.at(&key)));
            }
        }
        if question.record && found.len() > 1 {
            let names: Vec<&str> = found.iter().map(|(insight, _)| insight.name()).collect();
            return Err(HostError::bad_request(format!(
                "{} all reconcile it; choose one with --controller",
                names.join(" and ")
            )));
        }
        let mut explanations = Vec::new();
        for (insight, object) in found {
            let recording = if question.run || question.record {
                self.run(viewer, &insight, &object.key(), question).await?
            } else {
                None
            };
            let (mut last_run, mut waits_for) = (None, Vec::new());
            if let Some(entry) = insight.last_run(&object.key()) {
                last_run = Some(visible(viewer, &insight, Entry::clone(&entry)).await?);
            }
            for wait in insight.waits(&object.key()) {
                waits_for.extend(viewer.may_read(&wait.object).await?.then_some(wait));
            }
            explanations.push(Explanation {
                controller: insight.name().into(),
                object,
                last_run,
                waits_for,
                recording,
            });
        }
        Ok(explanations)
    }

    async fn run(
        &self,
        viewer: &Viewer<'_>,
        insight: &Insight,
        key: &Key,
        question: &Question,
    ) -> Result<Option<Recording>> {
        // A recording holds the configuration, and with secrets what the module's own credentials fetched.
        let verb = if question.secrets { "patch" } else { "get" };
        if question.record && !viewer.may_on_owner(verb, insight).await? {
            return Err(HostError::new(
                403,
                reason::FORBIDDEN,
                format!("this recording needs the right to {verb} the WasmController {}", insight.owner()),
            ));
        }
        let busy = |_| HostError::new(429, "TooManyRequests", "other runs are being asked for; try again");
        let _turn = self.requested_runs.try_acquire().map_err(busy)?;
        let late =
            |_| HostError::new(504, "Timeout", format!("{key} did not run within two minutes; see `trimtab status`"));
        let recorded = tokio::time::timeout(RUN_PATIENCE, insight.record(key)).await.map_err(late)?;
        let recording = match recorded {
            Err(error) if question.record || !error.is(reason::LIMIT_EXCEEDED) => return Err(error),
            Ok(recording) if question.record => recording,
            _ => return Ok(None),
        };
        for target in recording.targets() {
            let denial = || {
                HostError::new(
                    403,
                    reason::FORBIDDEN,
                    format!("the run read a {} that you may not", target.kind.name()),
                )
            };
            viewer.may_read(&target).await?.then_some(()).ok_or_else(denial)?;
        }
        if question.secrets { Ok(recording) } else { recording.without_secrets() }.map(Some)
    }
}

/// Leaves out what the viewer may not read.
async fn visible(viewer: &Viewer<'_>, insight: &Insight, mut entry: Entry) -> Result<Entry> {
    if let Some(Cause::Change { object, .. }) = &entry.cause
        && !viewer.may_read(&object.of.at(&object.key)).await?
    {
        entry.cause = None;
    }
    for step in std::mem::take(&mut entry.steps) {
        let allowed = match step.action {
            Action::Called => viewer.may_on_owner("get", insight).await?,
            _ => viewer.may_read(&step.target).await?,
        };
        entry.steps_not_shown += usize::from(!allowed);
        entry.steps.extend(allowed.then_some(step));
    }
    Ok(entry)
}
