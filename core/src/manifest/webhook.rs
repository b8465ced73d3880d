//! An admission webhook's declaration.

use serde::{Deserialize, Serialize};

use crate::Kind;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Webhook {
    pub name: String,
    #[serde(rename = "type")]
    pub form: WebhookType,
    pub api_version: String,
    pub kind: String,
    #[serde(default = "create_and_update")]
    pub operations: Vec<Operation>,
    #[serde(default)]
    pub failure_policy: FailurePolicy,
}

impl Webhook {
    pub fn kind(&self) -> Kind {
        Kind::new(&self.api_version, &self.kind)
    }
}

fn create_and_update() -> Vec<Operation> {
    vec![Operation::Create, Operation::Update]
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WebhookType {
    Mutating,
    Validating,
}

/// What a request does to an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum Operation {
    /// Creates it.
    Create,
    /// Changes it, by an update or a patch.
    Update,
    /// Deletes it.
    Delete,
}

/// What the API server does with a request if the webhook gives no answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum FailurePolicy {
    /// Refuses it.
    #[default]
    Fail,
    /// Lets it pass.
    Ignore,
}
