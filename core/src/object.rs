//! An object as compact JSON text beside a small header.

use std::{borrow::Cow, collections::BTreeMap, fmt, ops::Range, sync::Arc};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, value::RawValue};

use crate::{HostError, Key, Kind, Result, names};

/// A stored object. Cloning is cheap, and nothing is parsed until it is asked for.
#[derive(Clone)]
pub struct Object(Arc<Stored>);

struct Stored {
    /// The object without `managedFields`, then the entries of our own field managers.
    text: Box<str>,
    key: Key,
    generation: Option<i64>,
    deleting: bool,
    json: Span,
    uid: Span,
    version: Span,
    labels: Span,
    annotations: Span,
    owners: Span,
    finalizers: Span,
    status: Span,
}

#[derive(Clone, Copy, Default)]
struct Span(u32, u32);

/// One of an object's owner references.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: Option<bool>,
}

impl Owner {
    pub fn is_a(&self, kind: &Kind) -> bool {
        Kind::new(&self.api_version, &self.kind).same_objects(kind)
    }
}

#[derive(Deserialize)]
struct Outline<'a> {
    #[serde(borrow)]
    kind: Option<&'a RawValue>,
    #[serde(borrow, default)]
    metadata: Metadata<'a>,
    #[serde(borrow)]
    status: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Metadata<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
    namespace: Option<&'a str>,
    uid: Option<&'a str>,
    resource_version: Option<&'a str>,
    generation: Option<i64>,
    deletion_timestamp: Option<&'a RawValue>,
    labels: Option<&'a RawValue>,
    annotations: Option<&'a RawValue>,
    owner_references: Option<&'a RawValue>,
    finalizers: Option<&'a RawValue>,
    managed_fields: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct ManagedEntry<'a> {
    #[serde(borrow, default)]
    manager: Cow<'a, str>,
    #[serde(borrow, default)]
    operation: Cow<'a, str>,
    #[serde(borrow, default)]
    subresource: Cow<'a, str>,
    #[serde(borrow, rename = "fieldsV1")]
    fields: Option<&'a RawValue>,
}

impl Object {
    /// The object as JSON text, without `managedFields`.
    pub fn json(&self) -> &str {
        self.slice(self.0.json)
    }

    /// The object as a type of your choice, such as a `k8s_openapi` struct.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(self.json())
            .map_err(|error| HostError::bad_request(format!("cannot read {}: {error}", self.key())))
    }

    /// The namespace and name.
    pub fn key(&self) -> &Key {
        &self.0.key
    }

    /// `metadata.uid`.
    pub fn uid(&self) -> &str {
        self.slice(self.0.uid)
    }

    /// `metadata.resourceVersion`.
    pub fn resource_version(&self) -> &str {
        self.slice(self.0.version)
    }

    /// `metadata.generation`, for the kinds that have one.
    pub fn generation(&self) -> Option<i64> {
        self.0.generation
    }

    /// Whether deletion has been requested.
    pub fn is_deleting(&self) -> bool {
        self.0.deleting
    }

    /// The value of one label.
    pub fn label(&self, name: &str) -> Option<String> {
        self.member(self.0.labels, name)
    }

    /// The value of one annotation.
    pub fn annotation(&self, name: &str) -> Option<String> {
        self.member(self.0.annotations, name)
    }

    fn slice(&self, Span(start, end): Span) -> &str {
        self.0.text.get(start as usize..end as usize).unwrap_or_default()
    }

    fn part<'a, T: Deserialize<'a> + Default>(&'a self, span: Span) -> T {
        match self.slice(span) {
            "" => T::default(),
            text => serde_json::from_str(text).unwrap_or_default(),
        }
    }

    fn member(&self, span: Span, name: &str) -> Option<String> {
        // Keys need no escapes, so most look-ups end without parsing.
        if !self.slice(span).contains(name) {
            return None;
        }
        serde_json::from_str(self.part::<BTreeMap<&str, &RawValue>>(span).get(name)?.get()).ok()
    }
}

#[doc(hidden)]
impl Object {
    /// Reads what the API server sent. Items of a list lack their kind, which is then added. The
    /// body is only skipped over, so its depth does not matter.
    pub fn from_json(text: &str, kind: &Kind) -> Result<Self> {
        let text = text.trim();
        let unreadable = |cause: &dyn fmt::Display| HostError::unavailable(format!("unreadable {kind}: {cause}"));
        if !text.starts_with('{') || text.len() > (u32::MAX / 4) as usize {
            return Err(unreadable(&"not a JSON object"));
        }
        let outline: Outline = serde_json::from_str(text).map_err(|error| unreadable(&error))?;
        let meta = &outline.metadata;

        let managed = meta.managed_fields.map(RawValue::get);
        let cut = managed.map_or(text.len()..text.len(), |value| member_range(text, value));
        let own_entries = managed.map(own_entries).unwrap_or_default();
        let mut opening = String::from("{");
        if outline.kind.is_none() {
            let comma = if text[1..].trim_start().starts_with('}') { "" } else { "," };
            opening = format!(r#"{{"apiVersion":"{}","kind":"{}"{comma}"#, kind.api_version(), kind.name());
        }
        let stored = [&opening, &text[1..cut.start], &text[cut.end..], &own_entries].concat();

        let span = |part: Option<&str>| {
            part.map_or(Span::default(), |part| {
                let at = offset_in(text, part);
                let start = at + opening.len() - 1 - if at >= cut.end { cut.len() } else { 0 };
                Span(start as u32, (start + part.len()) as u32)
            })
        };
        let raw = |part: Option<&RawValue>| span(part.map(RawValue::get).filter(|p| !matches!(*p, "{}" | "[]")));
        Ok(Self(Arc::new(Stored {
            key: Key::new(meta.namespace, &meta.name),
            generation: meta.generation,
            deleting: meta.deletion_timestamp.is_some(),
            json: Span(0, (stored.len() - own_entries.len()) as u32),
            uid: span(meta.uid),
            version: span(meta.resource_version),
            labels: raw(meta.labels),
            annotations: raw(meta.annotations),
            owners: raw(meta.owner_references),
            finalizers: raw(meta.finalizers),
            status: raw(outline.status),
            text: stored.into(),
        })))
    }

    /// The reverse of [`Object::to_tree`].
    pub fn from_tree(tree: &Value) -> Result<Self> {
        Self::from_json(&tree.to_string(), &Kind::new("v1", "Object"))
    }

    /// All that is known of it, with the `managedFields` entries of our own field managers.
    pub fn to_tree(&self) -> Result<Value> {
        let entry = |(manager, fields): (&str, &str)| match serde_json::from_str::<Value>(fields) {
            Ok(fields) => serde_json::json!({"manager": manager, "operation": "Apply", "fieldsV1": fields}),
            Err(_) => serde_json::json!({"manager": manager, "operation": "Update"}),
        };
        let (mut tree, entries) =
            (self.parse::<Map<String, Value>>()?, self.own_managers().map(entry).collect::<Vec<_>>());
        if !entries.is_empty() {
            crate::json::object_at(&mut tree, "metadata").insert("managedFields".into(), entries.into());
        }
        Ok(tree.into())
    }

    /// An object that has only a name.
    pub fn placeholder(key: &Key) -> Self {
        let metadata = serde_json::json!({"metadata": {"name": key.name(), "namespace": key.namespace()}});
        Self::bare(key, metadata.to_string(), |stored| stored.json = Span(0, stored.text.len() as u32))
    }

    /// The key, UID and version alone: enough to tell that the object changed, and none of its
    /// data, which annotations can hold too.
    pub fn stamp(&self) -> Self {
        let uid_end = self.uid().len() as u32;
        Self::bare(self.key(), [self.uid(), self.resource_version()].concat(), |stored| {
            stored.uid = Span(0, uid_end);
            stored.version = Span(uid_end, stored.text.len() as u32);
            stored.json = Span(stored.version.1, stored.version.1);
        })
    }

    fn bare(key: &Key, text: String, mark: impl FnOnce(&mut Stored)) -> Self {
        let none = Span::default();
        let mut stored = Stored {
            text: text.into(),
            key: key.clone(),
            generation: None,
            deleting: false,
            json: none,
            uid: none,
            version: none,
            labels: none,
            annotations: none,
            owners: none,
            finalizers: none,
            status: none,
        };
        mark(&mut stored);
        Self(Arc::new(stored))
    }

    /// The version as a number, where the server's versions are numbers.
    pub fn revision(&self) -> Option<u64> {
        self.resource_version().parse().ok()
    }

    pub fn labels(&self) -> BTreeMap<&str, Cow<'_, str>> {
        self.part(self.0.labels)
    }

    pub fn annotations(&self) -> BTreeMap<&str, Cow<'_, str>> {
        self.part(self.0.annotations)
    }

    /// The server writes maps in key order, so equal maps have equal text.
    pub fn same_labels(&self, other: &Self) -> bool {
        self.slice(self.0.labels) == other.slice(other.0.labels)
    }

    pub fn same_annotations(&self, other: &Self) -> bool {
        self.slice(self.0.annotations) == other.slice(other.0.annotations)
    }

    pub fn owners(&self) -> Vec<Owner> {
        self.part(self.0.owners)
    }

    pub fn controller(&self) -> Option<Owner> {
        self.owners().into_iter().find(|owner| owner.controller == Some(true))
    }

    pub fn finalizers(&self) -> Vec<String> {
        self.part(self.0.finalizers)
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers().iter().any(|held| held == name)
    }

    pub fn status(&self) -> Map<String, Value> {
        self.part(self.0.status)
    }

    /// Each of our field managers that wrote the object, with what it owns by apply, as `fieldsV1`.
    pub fn own_managers(&self) -> impl Iterator<Item = (&str, &str)> {
        let entries = self.0.text.get(self.0.json.1 as usize..).unwrap_or_default();
        entries.split_terminator('\0').filter_map(|entry| entry.split_once('\t'))
    }
}

impl Serialize for Object {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::from_str::<&RawValue>(self.json()).map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

/// For `#[serde(with)]`: loses nothing that a run depends on.
pub(crate) mod whole {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

    use super::Object;

    pub fn serialize<S: Serializer>(object: &Object, serializer: S) -> Result<S::Ok, S::Error> {
        object.to_tree().map_err(ser::Error::custom)?.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Object, D::Error> {
        Object::from_tree(&Deserialize::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

/// Shows no content, since the object may be a Secret.
impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.key(), self.resource_version())
    }
}

fn offset_in(whole: &str, part: &str) -> usize {
    part.as_ptr() as usize - whole.as_ptr() as usize
}

/// The range of the member whose value is `value`, with one comma beside it.
fn member_range(text: &str, value: &str) -> Range<usize> {
    let value_start = offset_in(text, value);
    let end = value_start + value.len();
    let key_start = text[..value_start].rmatch_indices('"').nth(1).map_or(value_start, |(at, _)| at);
    if let Some(before_comma) = text[..key_start].trim_end().strip_suffix(',') {
        return before_comma.len()..end;
    }
    let rest = text[end..].trim_start();
    key_start..text.len() - rest.strip_prefix(',').unwrap_or(rest).len()
}

/// `manager TAB fields NUL` for each entry of ours.
fn own_entries(managed_fields: &str) -> String {
    if !managed_fields.contains(names::CHILD_MANAGER_PREFIX) {
        return String::new();
    }
    let entries: Vec<ManagedEntry> = serde_json::from_str(managed_fields).unwrap_or_default();
    let mut kept = String::new();
    for entry in entries {
        let ours = entry.manager.starts_with(names::CHILD_MANAGER_PREFIX) && !entry.manager.contains(char::is_control);
        if ours && entry.subresource.is_empty() {
            let fields = entry.fields.filter(|_| entry.operation == "Apply").map_or("", RawValue::get);
            kept.extend([&*entry.manager, "\t", fields, "\0"]);
        }
    }
    kept
}
