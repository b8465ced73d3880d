//! The checks that a manifest's types cannot express.

use std::{collections::HashSet, hash::Hash};

use serde_json::Value;

use super::{ControllerManifest, Enqueue, Manifest, Metric, MetricForm, Watch, crd_version};
use crate::{
    conditions,
    reference::{is_dns_label, is_subdomain},
    selector::Selector,
    text::cut,
};

/// Entries in any one list of a manifest.
const MAX_ENTRIES: usize = 64;
/// Combinations of group, resource, name and verb in `rules`, each of which costs a review.
const MAX_RIGHTS: usize = 2000;

type Checked = Result<(), String>;

fn require(holds: bool, complaint: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { Err(complaint()) }
}

fn bounded<T>(what: &str, entries: &[T]) -> Checked {
    require(entries.len() <= MAX_ENTRIES, || {
        format!("{what} has {} entries; the limit is {MAX_ENTRIES}", entries.len())
    })
}

fn distinct<'a, T, K: Eq + Hash + std::fmt::Debug>(what: &str, entries: &'a [T], key: impl Fn(&'a T) -> K) -> Checked {
    bounded(what, entries)?;
    let mut seen = HashSet::new();
    let repeated = entries.iter().find(|entry| !seen.insert(key(entry)));
    repeated.map_or(Ok(()), |entry| Err(format!("{what} has {:?} twice; give each its own name", key(entry))))
}

fn plain_name(what: &str, name: &str) -> Checked {
    require(is_dns_label(name), || {
        format!("{what} {:?} must be up to 63 lower-case letters, digits and dashes", cut(name, 100))
    })
}

impl Manifest {
    pub(super) fn validate(&self) -> Checked {
        plain_name("the name", &self.name)?;
        require(self.version.len() <= 128, || "the version is longer than 128 bytes".into())?;
        require(!self.controllers.is_empty() || !self.webhooks.is_empty() || self.conversion, || {
            "it declares no controller or webhook; add one to `controllers`".into()
        })?;
        require(!self.conversion || self.converted_crds().next().is_some(), || {
            "`conversion` is true, but no entry of `crds` has two versions".into()
        })?;
        distinct("webhooks", &self.webhooks, |webhook| &webhook.name)?;
        for webhook in &self.webhooks {
            plain_name("the webhook name", &webhook.name)?;
            webhook.kind().validate().map_err(|error| error.message)?;
            require(!webhook.operations.is_empty(), || format!("the webhook {} has no operations", webhook.name))?;
            distinct("a webhook's operations", &webhook.operations, |operation| operation)?;
        }
        distinct("controllers", &self.controllers, |controller| &controller.name)?;
        for controller in &self.controllers {
            controller.validate()?;
            let kind = controller.subject.kind();
            if self.crd_of(&kind).is_some() {
                let version = crd_version(&self.crds, &kind).ok_or(format!("its CRD does not define {kind}"))?;
                require(!controller.keeps_status() || version["subresources"]["status"].is_object(), || {
                    format!("`status` is true, but the CRD of {kind} has no status subresource")
                })?;
            }
        }
        distinct("crds", &self.crds, |crd| crd["metadata"]["name"].as_str())?;
        self.crds.iter().try_for_each(crd)?;
        distinct("metrics", &self.metrics, |metric| &metric.name)?;
        self.metrics.iter().try_for_each(Metric::validate)?;
        bounded("rules", &self.rules)?;
        let mut rights = 0_usize;
        for rule in &self.rules {
            let sizes =
                [rule.api_groups.len(), rule.resources.len(), rule.verbs.len(), rule.resource_names.len().max(1)];
            let product = sizes.into_iter().fold(1, usize::saturating_mul);
            require(product > 0, || "each rule needs apiGroups, resources and verbs".into())?;
            rights = rights.saturating_add(product);
        }
        require(rights <= MAX_RIGHTS, || format!("`rules` asks for {rights} rights; the limit is {MAX_RIGHTS}"))
    }
}

fn crd(crd: &Value) -> Checked {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let name = format!("{}.{}", text(&crd["spec"]["names"]["plural"]), text(&crd["spec"]["group"]));
    let typed = crd["apiVersion"] == "apiextensions.k8s.io/v1" && crd["kind"] == "CustomResourceDefinition";
    require(typed && is_subdomain(&name) && crd["metadata"]["name"] == name, || {
        "each entry of `crds` must be an apiextensions.k8s.io/v1 CustomResourceDefinition named <plural>.<group>".into()
    })
}

impl ControllerManifest {
    pub fn validate(&self) -> Checked {
        plain_name("the controller name", &self.name)?;
        bounded("owns", &self.owns)?;
        bounded("reads", &self.reads)?;
        distinct("watches", &self.watches, |watch| (watch.name(), watch.kind().to_string()))?;
        distinct("indexes", &self.indexes, |index| (&index.name, index.kind().to_string()))?;
        let indexed = self.indexes.iter().map(super::Index::kind);
        let mut kinds = self.owns.iter().chain(&self.reads).cloned().chain(indexed).chain([self.subject.kind()]);
        kinds.try_for_each(|kind| kind.validate()).map_err(|error| error.message)?;
        for types in [&self.conditions.owned, &self.conditions.negative] {
            bounded("conditions", types)?;
            types.iter().try_for_each(|name| conditions::check_name(name)).map_err(|error| error.message)?;
        }
        self.watches.iter().try_for_each(|watch| self.validate_watch(watch))
    }

    /// Checks a watch, declared or started at run time.
    pub fn validate_watch(&self, watch: &Watch) -> Checked {
        require(watch.name().len() <= 63, || "a watch's name may have 63 bytes".into())?;
        watch.kind().validate().map_err(|error| error.message)?;
        watch.label_selector.parse::<Selector>()?;
        let Enqueue::Index(name) = &watch.enqueue else { return Ok(()) };
        let kind = self.subject.kind();
        require(self.indexes.iter().any(|index| index.name == *name && index.kind() == kind), || {
            format!("the watch {:?} needs an index {:?} on {kind}; add it to `indexes`", watch.name(), cut(name, 100))
        })
    }
}

impl Metric {
    fn validate(&self) -> Checked {
        let identifier = |name: &str| {
            name.len() <= 100
                && name.starts_with(|c: char| c.is_ascii_alphabetic())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        let name = cut(&self.name, 100);
        require(identifier(&self.name), || {
            format!("the metric name {name:?} must be letters, digits and underscores")
        })?;
        distinct("a metric's labels", &self.labels, |label| label)?;
        require(self.labels.iter().all(|label| identifier(label) && label != "controller" && label != "le"), || {
            format!("the labels of {name} must be letters, digits and underscores, and not `controller` or `le`")
        })?;
        bounded("a metric's buckets", &self.buckets)?;
        require(self.buckets.is_empty() || self.form == MetricForm::Histogram, || {
            format!("{name} is no histogram, so it has no buckets")
        })?;
        require(self.buckets.is_sorted_by(|a, b| a < b), || format!("the buckets of {name} must rise"))?;
        require(self.help.len() <= 1024, || format!("the help of {name} is longer than 1024 bytes"))
    }
}
