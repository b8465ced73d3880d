//! How far along any object is, by kstatus's rules.

use serde::Serialize;
use serde_json::Value;

use super::{READY, RECONCILING, STALLED, Source, State};

/// How far along an object is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Readiness {
    /// It is as its spec asks.
    Current,
    /// Its controller is working on it, or has not seen it yet.
    InProgress,
    /// Its controller has given up.
    Failed,
    /// It is being deleted.
    Terminating,
}

impl Readiness {
    /// Reads the standard conditions. Workloads, Jobs and CRDs, which lack them, are read by their
    /// own fields. An object with no status at all is current.
    pub fn of(object: &impl Serialize) -> Self {
        let object = serde_json::to_value(object).unwrap_or_default();
        let (metadata, status) = (&object["metadata"], &object["status"]);
        if !metadata["deletionTimestamp"].is_null() {
            return Self::Terminating;
        }
        if !status["observedGeneration"].is_null() && status["observedGeneration"] != metadata["generation"] {
            return Self::InProgress;
        }
        let conditions = Source::of(&object).conditions;
        let holds =
            |name: &str| conditions.iter().any(|condition| condition.name == name && condition.status == State::True);
        let abnormal =
            conditions.iter().find(|c| c.status == State::True && [RECONCILING, STALLED].contains(&c.name.as_str()));
        let count = |value: &Value| value.as_i64().unwrap_or(0);
        let all_ready =
            |wanted: i64| !status["observedGeneration"].is_null() && count(&status["readyReplicas"]) >= wanted;
        let current = match (abnormal, object["apiVersion"].as_str(), object["kind"].as_str()) {
            (Some(condition), ..) if condition.name == STALLED => return Self::Failed,
            (Some(_), ..) => false,
            (_, Some("apps/v1"), Some("Deployment"))
                if conditions.iter().any(|it| it.reason == "ProgressDeadlineExceeded") =>
            {
                return Self::Failed;
            }
            (_, Some("apps/v1"), Some("Deployment" | "StatefulSet")) => {
                let wanted = object["spec"]["replicas"].as_i64().unwrap_or(1);
                all_ready(wanted) && count(&status["updatedReplicas"]) >= wanted
            }
            (_, Some("batch/v1"), Some("Job")) if holds("Failed") => return Self::Failed,
            (_, Some("batch/v1"), Some("Job")) => holds("Complete"),
            (_, Some("apiextensions.k8s.io/v1"), _) => holds("Established"),
            _ => holds(READY) || conditions.iter().all(|condition| condition.name != READY),
        };
        if current { Self::Current } else { Self::InProgress }
    }
}
