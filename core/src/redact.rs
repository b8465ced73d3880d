//! Keeps Secret values out of logs, events and status.

use std::{collections::BTreeSet, ops::Bound};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use crate::{HostError, Object, Result, limits};

const MASK: &str = "[redacted]";
/// A guest chooses both the values and the text, and the host cannot be interrupted. Text that
/// takes more byte comparisons than this to search is masked as a whole.
const SEARCH_BUDGET: usize = 4 << 20;

/// Where a Secret or a TokenRequest holds what is secret, and whether that is in base64. kubectl keeps
/// a copy of the whole object in its annotation.
pub(crate) const SECRET_PARTS: [(&str, bool); 4] = [
    ("/data", true),
    ("/stringData", false),
    ("/status/token", false),
    ("/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration", false),
];

/// Replaces the values in two versions of a Secret, so that only which of them differ shows.
pub(crate) fn hide_data(before: &mut Value, after: &mut Value) {
    fn hide(part: &mut Value, other: Option<&Value>, side: &str) {
        match part {
            Value::Object(members) => {
                members.iter_mut().for_each(|(key, value)| hide(value, other.and_then(|it| it.get(key)), side))
            }
            value if other.is_some_and(|other| other != value) => *value = format!("*** ({side})").into(),
            value => *value = "***".into(),
        }
    }
    let (old, new) = (before.clone(), after.clone());
    for (path, _) in SECRET_PARTS {
        before.pointer_mut(path).into_iter().for_each(|part| hide(part, new.pointer(path), "before"));
        after.pointer_mut(path).into_iter().for_each(|part| hide(part, old.pointer(path), "after"));
    }
}

/// The Secret values that one run has met, in plain and in base64 form.
#[derive(Default)]
pub(crate) struct Secrets {
    /// Decoded only if the run emits any text.
    unread: Vec<Object>,
    values: BTreeSet<Vec<u8>>,
    bytes: usize,
}

impl Secrets {
    pub fn saw(&mut self, secret: &Object) -> Result<()> {
        self.count(secret.json().len())?;
        self.unread.push(secret.clone());
        Ok(())
    }

    /// Notes the values in a Secret's body, or in a patch to one, however malformed.
    pub fn sent(&mut self, body: &Value) -> Result<()> {
        let added = self.learn(body);
        self.count(added)
    }

    fn count(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        if self.bytes > limits::SECRET_BYTES {
            let limit = limits::SECRET_BYTES;
            return Err(HostError::limit(format!("a run may handle {limit} bytes of Secrets; select fewer")));
        }
        Ok(())
    }

    pub fn learn(&mut self, body: &Value) -> usize {
        let mut texts = Vec::new();
        match body {
            Value::Array(operations) => operations.iter().for_each(|op| leaves(&op["value"], &mut texts)),
            _ => ["data", "stringData"].iter().for_each(|key| leaves(&body[key], &mut texts)),
        }
        let bytes = texts.iter().map(String::len).sum();
        for text in texts.into_iter().filter(|text| text.len() >= limits::SHORTEST_MASKED) {
            let decoded = BASE64_STANDARD.decode(&text).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            let plain =
                decoded.map(|plain| plain.trim().to_owned()).filter(|plain| plain.len() >= limits::SHORTEST_MASKED);
            self.values.extend([BASE64_STANDARD.encode(&text), text].into_iter().chain(plain).map(String::into_bytes));
        }
        bytes
    }

    pub fn mask(&mut self, text: String) -> String {
        for secret in std::mem::take(&mut self.unread) {
            self.learn(&secret.parse().unwrap_or_default());
        }
        if self.values.is_empty() {
            return text;
        }
        let (mut masked, mut rest, mut budget) = (String::new(), text.as_str(), SEARCH_BUDGET);
        while let Some(first) = rest.chars().next() {
            let Some(length) = self.longest_value_at(rest.as_bytes(), &mut budget) else { return MASK.into() };
            masked.push_str(if length > 0 { MASK } else { &rest[..first.len_utf8()] });
            rest = rest.get(length.max(first.len_utf8())..).unwrap_or_default();
        }
        masked
    }

    /// The length of the longest value that `text` starts with, or 0. None if the budget ran out.
    fn longest_value_at(&self, mut text: &[u8], budget: &mut usize) -> Option<usize> {
        // The nearest value that sorts before the text shares the longest start with it.
        while let Some(nearest) = self.values.range::<[u8], _>((Bound::Unbounded, Bound::Included(text))).next_back() {
            let shared = nearest.iter().zip(text).take_while(|(a, b)| a == b).count();
            *budget = budget.checked_sub(shared + 1)?;
            if shared == nearest.len() {
                return Some(shared);
            }
            if shared < limits::SHORTEST_MASKED {
                break;
            }
            text = &text[..shared];
        }
        Some(0)
    }

    pub fn mask_tree(&mut self, tree: &mut Value) {
        match tree {
            Value::String(text) => *text = self.mask(std::mem::take(text)),
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask_tree(item)),
            Value::Object(map) => map.values_mut().for_each(|value| self.mask_tree(value)),
            _ => {}
        }
    }
}

fn leaves(tree: &Value, found: &mut Vec<String>) {
    match tree {
        Value::String(text) => found.push(text.clone()),
        Value::Number(number) => found.push(number.to_string()),
        Value::Array(items) => items.iter().for_each(|item| leaves(item, found)),
        Value::Object(map) => map.values().for_each(|value| leaves(value, found)),
        _ => {}
    }
}

/// The server quotes what it rejects, in encodings that masking cannot foresee, so only the names
/// of the faulty fields are passed on.
pub fn secret_refusal(error: HostError) -> HostError {
    if !matches!(error.code, 400 | 422 | 500) || error.is_stale() {
        return error;
    }
    let details: Value = error.details.as_deref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let causes = details["causes"].as_array().into_iter().flatten();
    let all_immutable =
        causes.clone().all(|cause| cause["message"].as_str().is_some_and(|text| text.contains("immutable")));
    let fields: Vec<&str> = causes.filter_map(|cause| cause["field"].as_str()).filter(|f| f.len() < 300).collect();
    let fault = match (fields.is_empty(), all_immutable) {
        (true, _) => "check that `data` holds base64 and `stringData` holds text".into(),
        (false, true) => format!("{} is immutable", fields.join(", ")),
        (false, false) => format!("check {}", fields.join(", ")),
    };
    let message = format!("the server refused the Secret (its words are withheld, as they may quote data): {fault}");
    HostError::new(error.code, error.reason, message)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_longest_value_is_masked_in_plain_and_base64_form() {
        let mut secrets = Secrets::default();
        secrets
            .sent(&json!({"stringData": {"a": "sécret", "b": "sécret-long", "c": "sécret-a", "short": "true"}}))
            .unwrap();
        let text = format!("é sécret-long, sécret-b, true, {}", BASE64_STANDARD.encode("sécret-a"));
        assert_eq!(secrets.mask(text), "é [redacted], [redacted]-b, true, [redacted]");
    }

    #[test]
    fn text_that_is_too_dear_to_search_is_masked_as_a_whole() {
        let mut secrets = Secrets::default();
        secrets.sent(&json!({"stringData": {"a": format!("{}0", "a".repeat(100_000))}})).unwrap();
        assert_eq!(secrets.mask("a".repeat(1_000_000)), MASK);
    }
}
