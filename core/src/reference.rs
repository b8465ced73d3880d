//! How kinds and objects are named.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{HostError, Result};

/// The built-in kinds that have no namespace.
pub const CLUSTER_SCOPED: [&str; 15] = [
    "APIService",
    "CSIDriver",
    "CertificateSigningRequest",
    "ClusterRole",
    "ClusterRoleBinding",
    "CustomResourceDefinition",
    "IngressClass",
    "MutatingWebhookConfiguration",
    "Namespace",
    "Node",
    "PersistentVolume",
    "PriorityClass",
    "RuntimeClass",
    "StorageClass",
    "ValidatingWebhookConfiguration",
];

/// An `apiVersion` and a `kind`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Kind {
    api_version: Arc<str>,
    kind: Arc<str>,
}

impl Kind {
    /// For example `Kind::new("apps/v1", "Deployment")`.
    pub fn new(api_version: &str, kind: &str) -> Self {
        Self { api_version: api_version.into(), kind: kind.into() }
    }

    /// `group/version`, or the version alone in the core group.
    pub fn api_version(&self) -> &str {
        &self.api_version
    }

    /// The kind's own name, such as `Deployment`.
    pub fn name(&self) -> &str {
        &self.kind
    }

    /// The API group; empty for the core group.
    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    /// The version within the group.
    pub fn version(&self) -> &str {
        self.api_version.split_once('/').map_or(&self.api_version, |(_, version)| version)
    }

    /// The object of this kind with that name, in the reconciled object's namespace.
    pub fn named(&self, name: impl Into<String>) -> ObjectRef {
        ObjectRef { kind: self.clone(), namespace: None, name: name.into() }
    }
}

#[doc(hidden)]
impl Kind {
    pub fn at(&self, key: &Key) -> ObjectRef {
        ObjectRef { namespace: key.namespace().map(Into::into), ..self.named(key.name()) }
    }

    pub fn is_secret(&self) -> bool {
        self.name() == "Secret" && self.api_version() == "v1"
    }

    /// Whether both name the same stored objects, in whichever version.
    pub fn same_objects(&self, other: &Kind) -> bool {
        self.name() == other.name() && self.group() == other.group()
    }

    /// Refuses anything that could not stand in a request path.
    pub fn validate(&self) -> Result<()> {
        let group_ok = !self.api_version.contains('/') || is_subdomain(self.group());
        let name_ok =
            (1..=63).contains(&self.kind.len()) && self.kind.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-');
        if group_ok && name_ok && is_dns_label(self.version()) {
            return Ok(());
        }
        Err(HostError::bad_request(format!(
            "{:?} {:?} is no apiVersion and kind; write them like \"apps/v1\" and \"Deployment\"",
            crate::text::cut(self.api_version(), 100),
            crate::text::cut(self.name(), 100),
        )))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.kind, self.api_version)
    }
}

/// An object's namespace and name. Sorts by namespace, then name.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key(Arc<str>);

/// Sorts before every character of a namespace, which `/` does not.
const SEPARATOR: char = '\0';

impl Key {
    /// A cluster-scoped object has no namespace.
    pub fn new(namespace: Option<&str>, name: &str) -> Self {
        Self([namespace.unwrap_or_default(), "\0", name].concat().into())
    }

    /// Reads `namespace/name` or `name`.
    pub fn parse(text: &str) -> Self {
        match text.split_once('/') {
            Some((namespace, name)) => Self::new(Some(namespace), name),
            None => Self::new(None, text),
        }
    }

    /// The namespace, unless the object is cluster-scoped.
    pub fn namespace(&self) -> Option<&str> {
        self.0.split_once(SEPARATOR).map(|(namespace, _)| namespace).filter(|n| !n.is_empty())
    }

    /// The object's name.
    pub fn name(&self) -> &str {
        self.0.split_once(SEPARATOR).map_or("", |(_, name)| name)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace() {
            Some(namespace) => write!(f, "{namespace}/{}", self.name()),
            None => f.write_str(self.name()),
        }
    }
}

impl Serialize for Key {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(|text| Self::parse(&text))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Names one object. Make one with [`Kind::named`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ObjectRef {
    /// The object's kind.
    #[serde(flatten)]
    pub kind: Kind,
    /// Defaults to the reconciled object's namespace; ignored for a cluster-scoped kind.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The object's name.
    pub name: String,
}

impl ObjectRef {
    /// The same name in another namespace.
    #[must_use]
    pub fn within(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = Some(namespace.into());
        self
    }

    #[doc(hidden)]
    pub fn key(&self) -> Key {
        Key::new(self.namespace.as_deref(), &self.name)
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.name(), self.key())
    }
}

pub(crate) fn is_dns_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
        && !text.starts_with('-')
        && !text.ends_with('-')
}

pub(crate) fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_label)
}

#[doc(hidden)]
pub fn check_namespace(namespace: &str) -> Result<()> {
    if is_dns_label(namespace) {
        return Ok(());
    }
    Err(HostError::bad_request(format!(
        "{:?} is no namespace; use up to 63 lower-case letters, digits and dashes",
        crate::text::cut(namespace, 100)
    )))
}

/// The rule that all kinds share; the server applies each kind's stricter one.
#[doc(hidden)]
pub fn check_name(name: &str) -> Result<()> {
    let reserved = |c: char| matches!(c, '/' | '%') || c.is_control();
    if (1..=1024).contains(&name.len()) && name != "." && name != ".." && !name.contains(reserved) {
        return Ok(());
    }
    Err(HostError::bad_request(format!(
        "{:?} is no object name; it must not be empty, \".\" or \"..\", nor hold \"/\" or \"%\"",
        crate::text::cut(name, 100)
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_sort_by_namespace_before_name() {
        assert!(Key::parse("a/z") < Key::parse("a-b/a"));
        assert_eq!(Key::parse("node").namespace(), None);
    }

    #[test]
    fn a_reference_with_a_misspelt_key_is_refused() {
        let read = |key: &str| {
            serde_json::from_str::<ObjectRef>(&format!(r#"{{"apiVersion":"v1","kind":"Pod","name":"a","{key}":"b"}}"#))
        };
        assert_eq!(read("namespace").unwrap(), Kind::new("v1", "Pod").named("a").within("b"));
        assert!(read("namespce").unwrap_err().to_string().contains("namespce"));
    }

    #[test]
    fn path_tricks_are_refused_in_every_part() {
        for bad in ["..", "a/b", "", "a%2Fb", "a\n"] {
            assert!(check_name(bad).is_err(), "{bad}");
            assert!(check_namespace(bad).is_err(), "{bad}");
            assert!(Kind::new("v1", bad).validate().is_err(), "{bad}");
            assert!(Kind::new(&format!("{bad}/v1"), "A").validate().is_err(), "{bad}");
            assert!(Kind::new(&format!("apps/{bad}"), "A").validate().is_err(), "{bad}");
        }
        assert_eq!(check_name("system:node?x"), Ok(()));
    }
}
