//! What a module says about itself.

mod validate;
mod webhook;

use serde::{Deserialize, Serialize};
use serde_json::Value;
pub use webhook::{FailurePolicy, Operation, Webhook, WebhookType};

use crate::{
    Kind, Object, Result,
    field_path::FieldPath,
    selector::{FieldSelector, Selector},
};

/// What `describe` returns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Manifest {
    pub name: String,
    #[serde(default)]
    pub version: String,
    #[serde(default)]
    pub controllers: Vec<ControllerManifest>,
    #[serde(default)]
    pub webhooks: Vec<Webhook>,
    #[serde(default)]
    pub conversion: bool,
    #[serde(default)]
    pub crds: Vec<Value>,
    #[serde(default)]
    pub rules: Vec<PolicyRule>,
    #[serde(default)]
    pub metrics: Vec<Metric>,
    #[serde(default)]
    pub config_schema: Option<Value>,
}

impl Manifest {
    /// Reads and checks a manifest, and fills in the defaults that depend on the whole.
    pub fn parse(text: &str) -> Result<Self> {
        let mut manifest: Self = crate::json::parse("manifest", text)?;
        for controller in &mut manifest.controllers {
            let kind = controller.subject.kind();
            if controller.name.is_empty() {
                controller.name = kind.name().to_lowercase();
            }
            let has_status = |version: &Value| version["subresources"]["status"].is_object();
            controller.status.get_or_insert_with(|| crd_version(&manifest.crds, &kind).is_some_and(has_status));
        }
        manifest.validate().map_err(|cause| crate::HostError::bad_request(format!("bad manifest: {cause}")))?;
        Ok(manifest)
    }

    /// The CRDs whose versions the module converts between.
    pub fn converted_crds(&self) -> impl Iterator<Item = &Value> {
        let has_versions = |crd: &&Value| crd["spec"]["versions"].as_array().is_some_and(|all| all.len() > 1);
        self.crds.iter().filter(|_| self.conversion).filter(has_versions)
    }

    /// The CRD in `crds` that defines the kind.
    pub fn crd_of(&self, kind: &Kind) -> Option<&Value> {
        self.crds.iter().find(|crd| defines(crd, kind))
    }
}

pub(crate) fn defines(crd: &Value, kind: &Kind) -> bool {
    crd["spec"]["group"] == kind.group() && crd["spec"]["names"]["kind"] == kind.name()
}

fn crd_version<'a>(crds: &'a [Value], kind: &Kind) -> Option<&'a Value> {
    let versions = crds.iter().find(|crd| defines(crd, kind))?["spec"]["versions"].as_array()?;
    versions.iter().find(|version| version["name"] == kind.version())
}

/// One controller's declarations.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ControllerManifest {
    #[serde(default)]
    pub name: String,
    #[serde(rename = "for")]
    pub subject: Subject,
    #[serde(default)]
    pub status: Option<bool>,
    #[serde(default)]
    pub finalizer: bool,
    #[serde(default)]
    pub owns: Vec<Kind>,
    #[serde(default)]
    pub reads: Vec<Kind>,
    #[serde(default)]
    pub watches: Vec<Watch>,
    #[serde(default)]
    pub indexes: Vec<Index>,
    #[serde(default)]
    pub conditions: ConditionTypes,
}

impl ControllerManifest {
    /// A controller for `kind` that declares nothing else.
    pub fn new(name: &str, kind: &Kind) -> Self {
        Self {
            name: name.into(),
            subject: Subject {
                api_version: kind.api_version().into(),
                kind: kind.name().into(),
                label_selector: Selector::default(),
                annotation_selector: Selector::default(),
                field_selector: FieldSelector::default(),
                predicates: None,
            },
            status: None,
            finalizer: false,
            owns: Vec::new(),
            reads: Vec::new(),
            watches: Vec::new(),
            indexes: Vec::new(),
            conditions: ConditionTypes::default(),
        }
    }

    /// Whether the engine keeps `Ready` and its companions.
    pub fn keeps_status(&self) -> bool {
        self.status == Some(true)
    }
}

/// The objects that a controller is `for`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Subject {
    pub api_version: String,
    pub kind: String,
    #[serde(default)]
    pub label_selector: Selector,
    #[serde(default)]
    pub annotation_selector: Selector,
    #[serde(default)]
    pub field_selector: FieldSelector,
    #[serde(default)]
    pub predicates: Option<Vec<Predicate>>,
}

impl Subject {
    pub fn kind(&self) -> Kind {
        Kind::new(&self.api_version, &self.kind)
    }

    pub fn selects(&self, object: &Object) -> bool {
        self.label_selector.matches_labels(object)
            && (self.annotation_selector.is_empty() || self.annotation_selector.matches(&object.annotations()))
            && self.field_selector.matches(object)
    }
}

/// Which updates matter. Creation and deletion always do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Predicate {
    /// `metadata.generation` changed.
    Generation,
    /// The labels changed.
    Labels,
    /// The annotations changed.
    Annotations,
    /// Anything changed.
    Any,
}

impl Predicate {
    #[doc(hidden)]
    pub fn passes(self, before: &Object, after: &Object) -> bool {
        match self {
            Self::Generation => before.generation() != after.generation(),
            Self::Labels => !before.same_labels(after),
            Self::Annotations => !before.same_annotations(after),
            Self::Any => true,
        }
    }
}

/// Which reconciled objects an event on a watched object wakes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Enqueue {
    /// Its owners.
    #[default]
    Owner,
    /// Every one.
    All,
    /// The one with its namespace and name.
    SameName,
    /// Those that hold its name, or its `namespace/name`, in this index.
    Index(String),
    /// Those that the controller's map function returns.
    Map,
}

/// A watch on another kind, identified by its name and kind.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[must_use]
pub struct Watch {
    #[serde(default)]
    name: String,
    api_version: String,
    kind: String,
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub label_selector: String,
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub predicates: Option<Vec<Predicate>>,
    #[doc(hidden)]
    #[serde(default)]
    pub enqueue: Enqueue,
}

impl Watch {
    /// Watches every object of `kind` in the controller's scope, and wakes its owners on any change.
    pub fn new(name: impl Into<String>, kind: &Kind) -> Self {
        Self {
            name: name.into(),
            api_version: kind.api_version().into(),
            kind: kind.name().into(),
            label_selector: String::new(),
            predicates: None,
            enqueue: Enqueue::Owner,
        }
    }

    /// Watches only objects that match, as in `kubectl get -l`.
    pub fn label_selector(mut self, selector: impl Into<String>) -> Self {
        self.label_selector = selector.into();
        self
    }

    /// Passes only the updates for which one of these holds.
    pub fn predicates(mut self, predicates: impl IntoIterator<Item = Predicate>) -> Self {
        self.predicates = Some(predicates.into_iter().collect());
        self
    }

    /// Chooses whom an event wakes.
    pub fn enqueue(mut self, enqueue: Enqueue) -> Self {
        self.enqueue = enqueue;
        self
    }

    /// The watch's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The watched kind.
    pub fn kind(&self) -> Kind {
        Kind::new(&self.api_version, &self.kind)
    }

    #[doc(hidden)]
    pub fn is(&self, other: &Self) -> bool {
        (&self.name, &self.api_version, &self.kind) == (&other.name, &other.api_version, &other.kind)
    }
}

/// A way to find cached objects by the value of a field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Index {
    pub name: String,
    pub api_version: String,
    pub kind: String,
    pub field: FieldPath,
}

impl Index {
    pub fn kind(&self) -> Kind {
        Kind::new(&self.api_version, &self.kind)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct ConditionTypes {
    /// Types on which this controller overrules other writers.
    pub owned: Vec<String>,
    /// Types for which `True` means trouble.
    pub negative: Vec<String>,
}

/// An RBAC rule.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct PolicyRule {
    pub api_groups: Vec<String>,
    pub resources: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resource_names: Vec<String>,
    pub verbs: Vec<String>,
}

/// A metric that the module's runs feed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Metric {
    pub name: String,
    #[serde(rename = "type")]
    pub form: MetricForm,
    #[serde(default)]
    pub help: String,
    #[serde(default)]
    pub labels: Vec<String>,
    #[serde(default)]
    pub buckets: Vec<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MetricForm {
    Counter,
    Gauge,
    Histogram,
}
