//! The rights that a manifest's declarations need.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt};
use kube::core::{ApiResource, GroupVersionKind};
use trimtab_core::{CLUSTER_SCOPED, Key, Kind, Result, manifest::Manifest, reason};

use super::{
    api::{ActiveWebhooks, Rule, Spec},
    webhooks::{configuration_name, configurations},
};
use crate::{
    cluster::{Discovery, Identity, Resource, Right},
    controller::Scope,
};

const READ: [&str; 3] = ["get", "list", "watch"];
const OWN: [&str; 6] = ["get", "list", "watch", "create", "patch", "delete"];
const REVIEWS_AT_ONCE: usize = 8;

#[derive(Default)]
pub(crate) struct Rights {
    pub required: BTreeSet<Right>,
    /// Worth granting, but their lack holds no module back: events, and kinds that are not installed.
    pub optional: BTreeSet<Right>,
}

impl Rights {
    /// Without a cluster to ask, the names of resources are guessed from their kinds.
    pub async fn of(
        owner: &Key,
        manifest: &Manifest,
        spec: &Spec,
        scope: &Scope,
        cluster: Option<(&Discovery, &Identity)>,
    ) -> Result<Self> {
        let mut rights = Self::default();
        for controller in &manifest.controllers {
            let subject = controller.subject.kind();
            // Finalizers and the record of undeclared child kinds are written to the object itself.
            let edits_subject = controller.finalizer || manifest.crd_of(&subject).is_some();
            let mut needs: Vec<(Kind, &str, &[&str])> = vec![(subject.clone(), "", &READ)];
            needs.extend(edits_subject.then(|| (subject.clone(), "", &["patch"][..])));
            needs.extend(controller.keeps_status().then(|| (subject.clone(), "/status", &["patch"][..])));
            needs.extend(controller.owns.iter().map(|kind| (kind.clone(), "", &OWN[..])));
            let watched = controller
                .watches
                .iter()
                .map(|watch| watch.kind())
                .chain(controller.indexes.iter().map(|index| index.kind()));
            needs.extend(watched.chain(controller.reads.iter().cloned()).map(|kind| (kind, "", &READ[..])));

            for (kind, subresource, verbs) in needs {
                let (resource, known) = locate(manifest, &kind, cluster).await?;
                let set = if known { &mut rights.required } else { &mut rights.optional };
                add(
                    set,
                    &scope.spans(resource.namespaced),
                    kind.group(),
                    &format!("{}{subresource}", resource.plural),
                    None,
                    verbs,
                );
                if kind == subject {
                    let places = if resource.namespaced { scope.spans(true) } else { vec![Some("default")] };
                    add(&mut rights.optional, &places, "", "events", None, &["create", "patch"]);
                }
            }
        }
        for crd in manifest.crds.iter().filter(|_| spec.applies_crds()) {
            let (crds, verbs) = (Resource::crds(), ["get", "create", "patch"]);
            add(
                &mut rights.required,
                &[None],
                crds.kind.group(),
                &crds.plural,
                crd["metadata"]["name"].as_str(),
                &verbs,
            );
        }
        let webhooks = ActiveWebhooks::of(manifest).unwrap_or_default();
        for resource in configurations(&webhooks) {
            let (name, verbs) = (configuration_name(owner), ["get", "create", "patch", "delete"]);
            add(&mut rights.required, &[None], resource.kind.group(), &resource.plural, Some(&name), &verbs);
        }
        for crd in &webhooks.conversion {
            let crds = Resource::crds();
            add(&mut rights.required, &[None], crds.kind.group(), &crds.plural, Some(crd), &["get", "patch"]);
        }
        for rule in &manifest.rules {
            let verbs: Vec<&str> = rule.verbs.iter().map(String::as_str).collect();
            let mut names: Vec<Option<&str>> = rule.resource_names.iter().map(|name| Some(name.as_str())).collect();
            names.resize(names.len().max(1), None);
            for group in &rule.api_groups {
                for resource in &rule.resources {
                    let plural = resource.split('/').next().unwrap_or_default();
                    let namespaced = match cluster.filter(|_| !scope.namespaces.is_empty()) {
                        Some((_, asker)) => Discovery::is_namespaced(asker, group, plural).await,
                        None => !CLUSTER_SCOPED.iter().any(|kind| guess_plural(&Kind::new("v1", kind)) == plural),
                    };
                    names.iter().for_each(|name| {
                        add(&mut rights.required, &scope.spans(namespaced), group, resource, *name, &verbs)
                    });
                }
            }
        }
        Ok(rights)
    }

    pub async fn missing(&self, identity: &Identity) -> Result<Vec<Rule>> {
        let review = async |right: Right| Ok((!identity.may(&right).await?).then_some(right));
        let reviews: Vec<_> = self.required.iter().cloned().map(review).collect();
        let reviewed: Result<Vec<_>> = futures::stream::iter(reviews).buffered(REVIEWS_AT_ONCE).try_collect().await;
        Ok(rules(reviewed?.iter().flatten()))
    }

    /// What the spec's ServiceAccount would have to be granted.
    pub async fn lacked_by(&self, namespace: &str, spec: &Spec, asker: &Identity) -> Result<Vec<Rule>> {
        let mut lacked = Vec::new();
        for right in &self.required {
            lacked.extend((!asker.account_may(namespace, spec.service_account(), right).await?).then_some(right));
        }
        Ok(rules(lacked.into_iter()))
    }

    pub fn all(&self) -> Vec<Rule> {
        rules(self.required.union(&self.optional))
    }
}

fn add(
    set: &mut BTreeSet<Right>,
    places: &[Option<&str>],
    group: &str,
    resource: &str,
    name: Option<&str>,
    verbs: &[&str],
) {
    for place in places {
        set.extend(verbs.iter().map(|verb| Right {
            namespace: place.map(Into::into),
            group: group.into(),
            resource: resource.into(),
            name: name.map(Into::into),
            verb: (*verb).into(),
        }));
    }
}

/// The kind's resource, and whether that is known and not guessed.
async fn locate(
    manifest: &Manifest,
    kind: &Kind,
    cluster: Option<(&Discovery, &Identity)>,
) -> Result<(Arc<Resource>, bool)> {
    if let Some(crd) = manifest.crd_of(kind) {
        let plural = crd["spec"]["names"]["plural"].as_str().unwrap_or_default();
        return Ok((Resource::new(kind.clone(), plural, crd["spec"]["scope"] != "Cluster"), true));
    }
    if let Some((discovery, asker)) = cluster {
        match discovery.resolve(asker, kind).await {
            Err(error) if error.is(reason::UNKNOWN_KIND) => {}
            resolved => return Ok((resolved?, true)),
        }
    }
    Ok((Resource::new(kind.clone(), &guess_plural(kind), !CLUSTER_SCOPED.contains(&kind.name())), false))
}

fn guess_plural(kind: &Kind) -> String {
    ApiResource::from_gvk(&GroupVersionKind::gvk(kind.group(), kind.version(), kind.name())).plural
}

/// One rule for each place and resource.
fn rules<'a>(rights: impl Iterator<Item = &'a Right>) -> Vec<Rule> {
    let mut verbs: BTreeMap<_, Vec<String>> = BTreeMap::new();
    for right in rights {
        verbs
            .entry((&right.namespace, &right.group, &right.resource, &right.name))
            .or_default()
            .push(right.verb.clone());
    }
    let rule =
        |((namespace, group, resource, name), verbs): ((&Option<String>, &String, &String, &Option<String>), _)| Rule {
            namespace: namespace.clone(),
            api_groups: vec![group.clone()],
            resources: vec![resource.clone()],
            resource_names: name.clone().map(|name| vec![name]),
            verbs,
        };
    verbs.into_iter().map(rule).collect()
}

impl std::fmt::Display for Rule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.verbs.join(", "), self.resources.concat())?;
        self.api_groups.iter().filter(|group| !group.is_empty()).try_for_each(|group| write!(f, " ({group})"))?;
        self.resource_names.iter().flatten().try_for_each(|name| write!(f, " named {name}"))?;
        self.namespace.iter().try_for_each(|namespace| write!(f, " in {namespace}"))
    }
}
