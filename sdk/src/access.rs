//! Flux's rule for references across namespaces.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Context, Error, Kind, ObjectRef, Result, options::GetOptions, reason};

/// Which other namespaces may refer to an object. Put it in the spec of a kind that is referred to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct AccessFrom {
    /// A namespace that any of these matches is allowed.
    pub namespace_selectors: Vec<NamespaceSelector>,
}

/// Matches the namespaces that have all its labels.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct NamespaceSelector {
    /// Empty matches every namespace.
    pub match_labels: BTreeMap<String, String>,
}

impl Context {
    /// Checks that the reconciled object may refer to `target`, whose own `accessFrom` is given. A
    /// denial stalls with the reason `AccessDenied`. Across namespaces this reads the reconciled
    /// object's Namespace, so declare that.
    pub fn check_access(&self, target: &ObjectRef, access_from: Option<&AccessFrom>) -> Result<()> {
        let denied = |why: &str| {
            Err(Error::stalled(format!("{target} may not be referred to: {why}"))
                .about(reason::ACCESS_DENIED, target.clone()))
        };
        let Some(own) =
            self.namespace.as_deref().filter(|own| target.namespace.as_deref().is_some_and(|other| other != *own))
        else {
            return Ok(());
        };
        if self.facts.no_cross_namespace_refs {
            return denied("the engine runs with --no-cross-namespace-refs");
        }
        let Some(access_from) = access_from else { return denied("it is in another namespace and has no accessFrom") };
        let namespace: Value = self
            .get_with(Kind::new("v1", "Namespace").named(own), GetOptions::new())?
            .ok_or("the object's namespace does not exist")?;
        let has = |(key, value): (&String, &String)| namespace["metadata"]["labels"][key] == *value;
        if access_from.namespace_selectors.iter().any(|selector| selector.match_labels.iter().all(has)) {
            return Ok(());
        }
        denied(&format!("its accessFrom does not match the namespace {own}"))
    }
}
