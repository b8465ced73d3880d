//! Requests to the API server, built so that users' text stays text.

use std::sync::Arc;

use http::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use trimtab_core::{
    Key,
    backend::{Verb, Write},
    options::PatchType,
    selector::Selector,
};

use super::{Leadership, Resource};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
const JSON: &str = "application/json";

#[derive(Clone)]
pub(crate) struct Request {
    pub(super) method: Method,
    pub(super) uri: String,
    pub(super) accept: &'static str,
    pub(super) content_type: &'static str,
    pub(super) body: Vec<u8>,
    /// The request is sent only while this holds.
    pub(super) leadership: Option<Arc<Leadership>>,
}

impl Request {
    pub fn new(method: Method, path: impl Into<String>) -> Self {
        Self { method, uri: path.into(), accept: JSON, content_type: JSON, body: Vec::new(), leadership: None }
    }

    /// A request to a collection, or to one object if `name` is not empty.
    pub fn to(method: Method, resource: &Resource, namespace: Option<&str>, name: &str) -> Self {
        let kind = &resource.kind;
        let root = Self::new(method, if kind.group().is_empty() { "/api" } else { "/apis" });
        let versioned = root.segment(kind.group()).segment(kind.version());
        let scoped = match namespace.filter(|_| resource.namespaced) {
            Some(namespace) => versioned.segment("namespaces").segment(namespace),
            None => versioned,
        };
        scoped.segment(&resource.plural).segment(name)
    }

    pub fn get(resource: &Resource, key: &Key) -> Self {
        Self::to(Method::GET, resource, key.namespace(), key.name())
    }

    pub fn list(resource: &Resource, namespace: Option<&str>, labels: &Selector) -> Self {
        Self::to(Method::GET, resource, namespace, "").query("labelSelector", &labels.to_string())
    }

    pub fn write(resource: &Resource, Write { target, subresource, manager, verb }: &Write) -> Self {
        let to = |method, name| {
            let request = Self::to(method, resource, target.namespace.as_deref(), name);
            request.segment(subresource.as_deref().unwrap_or_default()).query("fieldManager", manager)
        };
        match verb {
            Verb::Create(body) => to(Method::POST, if subresource.is_some() { &target.name } else { "" }).body(body),
            Verb::Patch { how, body, force } => {
                to(Method::PATCH, &target.name).query("force", if *force { "true" } else { "" }).patch(*how, body)
            }
            Verb::Delete { uid, propagation } => to(Method::DELETE, &target.name)
                .body(&json!({"propagationPolicy": propagation, "preconditions": {"uid": uid}})),
        }
    }

    /// Adds to the path, unless `segment` is empty.
    pub fn segment(mut self, segment: &str) -> Self {
        if !segment.is_empty() {
            self.uri.push('/');
            self.uri.extend(utf8_percent_encode(segment, ESCAPED));
        }
        self
    }

    /// Adds a parameter, unless `value` is empty.
    pub fn query(mut self, name: &str, value: &str) -> Self {
        if !value.is_empty() {
            self.uri.push(if self.uri.contains('?') { '&' } else { '?' });
            self.uri.extend([name, "="]);
            self.uri.extend(utf8_percent_encode(value, ESCAPED));
        }
        self
    }

    pub fn body(mut self, body: &Value) -> Self {
        self.body = serde_json::to_vec(body).unwrap_or_default();
        self
    }

    pub fn patch(mut self, how: PatchType, body: &Value) -> Self {
        self.content_type = match how {
            PatchType::Json => "application/json-patch+json",
            PatchType::Strategic => "application/strategic-merge-patch+json",
            PatchType::Apply => "application/apply-patch+yaml",
            _ => "application/merge-patch+json",
        };
        self = self.body(body);
        if how == PatchType::Apply && (!self.body.is_ascii() || self.body.contains(&0x7f)) {
            self.body = as_yaml(&String::from_utf8_lossy(&self.body)).into();
        }
        self
    }

    /// For a list: asks for metadata alone.
    pub fn metadata_list(mut self) -> Self {
        self.accept = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
        self
    }

    /// For a watch: asks for metadata alone.
    pub fn metadata_watch(mut self) -> Self {
        self.accept = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
        self
    }

    pub fn while_leading(mut self, leadership: Option<Arc<Leadership>>) -> Self {
        self.leadership = leadership;
        self
    }
}

/// The server reads an apply as YAML, which refuses these characters or takes them for line breaks.
fn as_yaml(json: &str) -> String {
    let is_special =
        |c: char| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    let mut yaml = String::with_capacity(json.len());
    json.chars().for_each(|c| if is_special(c) { yaml += &format!("\\u{:04x}", c as u32) } else { yaml.push(c) });
    yaml
}

#[cfg(test)]
mod tests {
    use trimtab_core::Kind;

    use super::*;

    #[test]
    fn names_and_selectors_cannot_add_to_a_url() {
        let resource = Resource::new(Kind::new("apps/v1", "Deployment"), "deployments", true);
        let get = Request::get(&resource, &Key::new(Some("a"), "b?watch=1#"));
        assert_eq!(get.uri, "/apis/apps/v1/namespaces/a/deployments/b%3Fwatch%3D1%23");
        let list = Request::list(&resource, None, &"a in (b,c)".parse().unwrap());
        assert_eq!(list.uri, "/apis/apps/v1/deployments?labelSelector=a%20in%20%28b%2Cc%29");
    }
}
