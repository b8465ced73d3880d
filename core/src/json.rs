//! Operations on JSON trees.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use crate::{HostError, Result, limits};

/// Reads JSON text that a guest sent. `what` names it in the error, which also gives the path.
pub fn parse<T: DeserializeOwned>(what: &str, text: &str) -> Result<T> {
    if text.len() > limits::ARGUMENT_BYTES {
        let (size, limit) = (text.len(), limits::ARGUMENT_BYTES);
        return Err(HostError::limit(format!("{what} has {size} bytes; the limit is {limit}")));
    }
    serde_json::from_str(text).map_err(|plain| {
        let located = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(text));
        let cause = located.err().map_or_else(|| plain.to_string(), |error| error.to_string());
        HostError::bad_request(format!("bad {what}: {}", crate::text::cut(&cause, 1024)))
    })
}

/// Reads a call's options; none means the defaults.
pub fn options<T: DeserializeOwned + Default>(text: Option<&str>) -> Result<T> {
    text.map_or_else(|| Ok(T::default()), |text| parse("options", text))
}

/// The object under `key`, made if it is absent or something else.
pub fn object_at<'a>(map: &'a mut Map<String, Value>, key: &str) -> &'a mut Map<String, Value> {
    as_object(map.entry(key).or_insert(Value::Null))
}

fn as_object(value: &mut Value) -> &mut Map<String, Value> {
    match value {
        Value::Object(map) => map,
        other => {
            *other = Value::Object(Map::new());
            as_object(other)
        }
    }
}

/// Removes every null member, at any depth.
pub fn drop_nulls(map: &mut Map<String, Value>) {
    fn descend(value: &mut Value) {
        match value {
            Value::Object(map) => drop_nulls(map),
            Value::Array(items) => items.iter_mut().for_each(descend),
            _ => {}
        }
    }
    map.retain(|_, value| !value.is_null());
    map.values_mut().for_each(descend);
}

/// The merge patch that turns `before` into `after`; empty if they are equal.
pub fn merge_diff(before: &Map<String, Value>, after: &Map<String, Value>) -> Map<String, Value> {
    let mut patch = Map::new();
    for (key, old) in before {
        if !old.is_null() && !after.contains_key(key) {
            patch.insert(key.clone(), Value::Null);
        }
    }
    for (key, new) in after {
        match (before.get(key), new) {
            (Some(Value::Object(old)), Value::Object(new)) => {
                let inner = merge_diff(old, new);
                if !inner.is_empty() {
                    patch.insert(key.clone(), inner.into());
                }
            }
            (Some(old), new) if old == new => {}
            _ => drop(patch.insert(key.clone(), new.clone())),
        }
    }
    patch
}

/// Whether Go would leave the value out of a typed object.
pub fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(set) => !set,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(map) => map.is_empty(),
    }
}

/// A hash that does not depend on the order of members. It is stored on objects, so it must never
/// change.
pub fn digest(map: &Map<String, Value>) -> [u8; 32] {
    fn tagged(hasher: &mut Sha256, tag: u8, length: usize) {
        hasher.update([tag]);
        hasher.update((length as u64).to_le_bytes());
    }
    fn text(hasher: &mut Sha256, tag: u8, text: &str) {
        tagged(hasher, tag, text.len());
        hasher.update(text);
    }
    fn members(hasher: &mut Sha256, map: &Map<String, Value>) {
        let mut sorted: Vec<_> = map.iter().collect();
        sorted.sort_unstable_by_key(|(key, _)| *key);
        tagged(hasher, b'{', sorted.len());
        for (key, value) in sorted {
            text(hasher, b'k', key);
            any(hasher, value);
        }
    }
    fn any(hasher: &mut Sha256, value: &Value) {
        match value {
            Value::Object(map) => members(hasher, map),
            Value::Array(items) => {
                tagged(hasher, b'[', items.len());
                items.iter().for_each(|item| any(hasher, item));
            }
            Value::String(string) => text(hasher, b's', string),
            scalar => text(hasher, b'v', &scalar.to_string()),
        }
    }
    let mut hasher = Sha256::new();
    members(&mut hasher, map);
    hasher.finalize().into()
}

/// A short stand-in for `parts`, for remembering that they were met.
pub fn fingerprint(parts: &[&[u8]]) -> u64 {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update(part);
        hasher.update([0]);
    }
    hasher.finalize().iter().take(8).fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}
