//! What `status` and `explain` ask an engine.

use anyhow::{Result, ensure};
use serde::Serialize;
use trimtab_core::{Key, selector::Selector};

use super::{EngineLink, Session};
use crate::{
    cluster::Request,
    controller::Figures,
    server::debug::{ControllerStatus, Explanation, Question},
    supervisor::api::{self, WasmController},
};

/// One WasmController.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Overview {
    pub wasm_controller: Key,
    pub module: Option<String>,
    /// The reason and the message of `Ready`.
    pub reason: String,
    pub message: String,
    pub ready: bool,
    pub controllers: Vec<Figures>,
}

impl Session {
    async fn controllers(&self, namespace: Option<&str>) -> Result<Vec<WasmController>> {
        let (resource, mut found) = (api::resource(), Vec::new());
        let mut take = |object: trimtab_core::Object| object.parse().map(|parsed| found.push(parsed));
        self.user.list(&resource, Request::list(&resource, namespace, &Selector::default()), &mut take).await?;
        Ok(found)
    }
}

pub(crate) async fn status(session: &Session, link: &EngineLink<'_>, namespace: Option<&str>) -> Result<Vec<Overview>> {
    let stored = session.controllers(namespace).await?;
    let running: Vec<_> =
        stored.iter().filter(|it| it.status.as_ref().is_some_and(|status| status.active.is_some())).collect();
    let mut answers: Vec<ControllerStatus> = link.ask("/v1/status", &Question::default(), &running).await?;
    let overview = |controller: &WasmController| {
        let key =
            Key::new(controller.metadata.namespace.as_deref(), controller.metadata.name.as_deref().unwrap_or_default());
        let mut controllers: Vec<_> =
            answers.extract_if(.., |it| it.wasm_controller == key).map(|it| it.figures).collect();
        controllers.sort_by(|a, b| a.controller.cmp(&b.controller));
        controllers.dedup_by(|a, b| a.controller == b.controller);
        let status = controller.status.clone().unwrap_or_default();
        let ready = status.conditions.into_iter().flatten().find(|condition| condition.type_ == "Ready");
        let is_ready = ready.as_ref().is_some_and(|ready| ready.status == "True");
        let (reason, message) =
            ready.map_or_else(|| ("Unseen".into(), "no engine has answered".into()), |it| (it.reason, it.message));
        Overview {
            wasm_controller: key,
            module: status.active.map(|active| active.title()),
            reason,
            message,
            ready: is_ready,
            controllers,
        }
    };
    Ok(stored.iter().map(overview).collect())
}

pub(crate) async fn explain(session: &Session, link: &EngineLink<'_>, question: &Question) -> Result<Vec<Explanation>> {
    // They are needed only by a caller without a token, and others need not be allowed to list them.
    let (stored, mut concerned) = (session.controllers(None).await.unwrap_or_default(), Vec::new());
    for controller in &stored {
        for running in controller.status.iter().flat_map(|status| &status.active).flat_map(|active| &active.controllers)
        {
            let resource = session.discovery.resolve(&session.user, &running.kind()).await;
            let scope = controller.spec.scope().unwrap_or_default();
            let is_its = resource.is_ok_and(|it| {
                session.discovery.names(&question.kind, &it)
                    && (!it.namespaced || scope.includes(Some(&question.namespace)))
            });
            concerned.extend(is_its.then_some(controller));
        }
    }
    let mut found: Vec<Explanation> = link.ask("/v1/explain", question, &concerned).await?;
    found.sort_by(|a, b| a.controller.cmp(&b.controller));
    found.dedup_by(|a, b| a.controller == b.controller);
    let Question { kind, name, namespace, .. } = question;
    ensure!(
        !found.is_empty(),
        "no controller reconciles a {kind} named {name} in {namespace}; check -n, and see `trimtab status` for the kinds"
    );
    Ok(found)
}
