//! Paths to fields, for indexes and field selectors.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// `spec.secretRef.name`, or `metadata.labels["app.kubernetes.io/name"]`. A list on the way is
/// entered item by item; `[*]` may be written to say so.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct FieldPath(Vec<String>);

const MAX_STEPS: usize = 32;

impl FieldPath {
    /// Every string, number and boolean at the path, as text.
    pub fn values(&self, object: &Value) -> Vec<String> {
        fn collect(value: &Value, steps: &[String], found: &mut Vec<String>) {
            match (value, steps) {
                (Value::Array(items), _) => items.iter().for_each(|item| collect(item, steps, found)),
                (Value::Object(map), [step, rest @ ..]) => {
                    map.get(step).into_iter().for_each(|inner| collect(inner, rest, found));
                }
                (Value::String(text), []) => found.push(text.clone()),
                (Value::Number(_) | Value::Bool(_), []) => found.push(value.to_string()),
                _ => {}
            }
        }
        let mut found = Vec::new();
        collect(object, &self.0, &mut found);
        found
    }
}

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '$')
}

impl FromStr for FieldPath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bad = || {
            let shown = crate::text::cut(text, 200);
            format!(
                "{shown:?} is no field path; write up to {MAX_STEPS} steps, like spec.ref.name or metadata.labels[\"a.b/c\"]"
            )
        };
        let mut steps = Vec::new();
        let mut rest = text.trim();
        while !rest.is_empty() && steps.len() <= MAX_STEPS {
            if let Some(after) = rest.strip_prefix("[*]").or_else(|| rest.strip_prefix("[]")) {
                rest = after;
            } else if let Some(quoted) = rest.strip_prefix("[\"") {
                let (step, after) = quoted.split_once("\"]").ok_or_else(bad)?;
                steps.push(step.to_owned());
                rest = after;
            } else {
                let name = rest.strip_prefix('.').or(steps.is_empty().then_some(rest)).ok_or_else(bad)?;
                let (step, after) = name.split_at(name.find(|c| !is_plain(c)).unwrap_or(name.len()));
                steps.push(step.to_owned());
                rest = after;
            }
        }
        let valid = (1..=MAX_STEPS).contains(&steps.len()) && steps.iter().all(|step| !step.is_empty());
        valid.then_some(Self(steps)).ok_or_else(bad)
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, step) in self.0.iter().enumerate() {
            match (step.chars().all(is_plain), position) {
                (true, 0) => f.write_str(step)?,
                (true, _) => write!(f, ".{step}")?,
                (false, _) => write!(f, "[\"{step}\"]")?,
            }
        }
        Ok(())
    }
}

impl TryFrom<String> for FieldPath {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<FieldPath> for String {
    fn from(path: FieldPath) -> Self {
        path.to_string()
    }
}
