//! Decides, with no memory of earlier runs, whether an apply would change anything.
//!
//! Values alone miss additions to an atomic map or list, and ownership alone misses a reordered
//! list, so the body, the live object and our `managedFields` entry are walked together. In doubt
//! the answer is "send it".

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value};

use crate::{Kind, Object, json, names, quantity, text::hex};

/// Matching a keyed list is quadratic, so one of over a thousand items counts as doubtful.
const MAX_KEY_COMPARISONS: usize = 1 << 20;
/// Metadata that names or versions the object, which no manager owns.
const UNOWNED_METADATA: [&str; 2] = ["name", "namespace"];
/// Metadata that the server writes, which a guest may have copied from another object.
const SERVER_METADATA: [&str; 8] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
];

/// Puts `body` in the form in which the server stores it.
pub fn normalise(body: &mut Map<String, Value>, kind: &Kind) {
    body.remove("status");
    json::drop_nulls(body);
    json::object_at(body, "metadata").retain(|key, _| !SERVER_METADATA.contains(&key.as_str()));
    let all_text = |plain: &Value| plain.as_object().is_some_and(|map| map.values().all(Value::is_string));
    if kind.is_secret()
        && body.get("stringData").is_some_and(all_text)
        && let Some(Value::Object(plain)) = body.remove("stringData")
    {
        for (key, value) in plain {
            let encoded = BASE64_STANDARD.encode(value.as_str().unwrap_or_default());
            json::object_at(body, "data").insert(key, encoded.into());
        }
    }
}

/// Annotates a normalised body with its hash, and returns the digest of all of it.
pub fn seal(body: &mut Map<String, Value>, kind: &Kind) -> [u8; 32] {
    let digest = json::digest(body);
    let mut published = digest;
    if kind.is_secret() {
        // Metadata is more widely readable than data, and a weak value can be guessed from its hash.
        let mut keys_only = body.clone();
        keys_only.remove("stringData");
        json::object_at(&mut keys_only, "data").values_mut().for_each(|value| *value = Value::Null);
        published = json::digest(&keys_only);
    }
    let annotations = json::object_at(json::object_at(body, "metadata"), "annotations");
    annotations.insert(names::HASH_ANNOTATION.into(), hex(&published[..12]).into());
    digest
}

/// Whether applying the sealed `body` as `manager` provably leaves `live` as it is.
pub fn is_settled(body: &Map<String, Value>, live: &Object, manager: &str) -> bool {
    let hash = body.get("metadata").and_then(|meta| meta["annotations"][names::HASH_ANNOTATION].as_str());
    if hash != live.annotation(names::HASH_ANNOTATION).as_deref() {
        return false;
    }
    let fields = live.own_managers().find(|(name, fields)| *name == manager && !fields.is_empty());
    let owned = fields.and_then(|(_, fields)| serde_json::from_str::<Value>(fields).ok());
    let (Some(owned), Ok(live)) = (owned, live.parse::<Value>()) else {
        return false;
    };
    body.iter().all(|(key, value)| match (key.as_str(), value) {
        ("apiVersion" | "kind", _) => true,
        ("metadata", Value::Object(meta)) => meta.iter().all(|(key, value)| {
            UNOWNED_METADATA.contains(&key.as_str())
                || member(key, value, &live["metadata"], &owned["f:metadata"], false)
        }),
        _ => member(key, value, &live, &owned, false),
    })
}

fn holds_quantities(key: &str) -> bool {
    matches!(key, "limits" | "requests")
}

/// Checks `key` of an object whose live form and owned fields are given.
fn member(key: &str, wanted: &Value, live: &Value, owned: &Value, quantities: bool) -> bool {
    let live = &live[key];
    let Some(owned) = owned.get(format!("f:{key}")) else {
        return wanted.as_array().is_some_and(Vec::is_empty) && json::is_zero(live);
    };
    match wanted {
        Value::Object(_) | Value::Array(_) => container(wanted, live, owned, holds_quantities(key)),
        _ if live.is_null() => json::is_zero(wanted),
        _ => same_scalar(wanted, live, quantities),
    }
}

fn container(wanted: &Value, live: &Value, owned: &Value, quantities: bool) -> bool {
    let granular = owned.as_object().is_some_and(|entries| entries.keys().any(|key| key != "."));
    match wanted {
        Value::Object(map) if granular => map.iter().all(|(key, value)| member(key, value, live, owned, quantities)),
        Value::Array(items) if granular => keyed_list(items, live, owned),
        Value::Object(map) if map.is_empty() => true,
        Value::Array(items) if items.is_empty() => true,
        _ => contained(wanted, live, quantities),
    }
}

fn keyed_list(wanted: &[Value], live: &Value, owned: &Value) -> bool {
    let (Some(live), Some(owned)) = (live.as_array(), owned.as_object()) else {
        return false;
    };
    if wanted.len() * owned.len() > MAX_KEY_COMPARISONS {
        return false;
    }
    let entries: Vec<(Value, &Value)> = owned
        .iter()
        .filter_map(|(entry, fields)| {
            let key = entry.strip_prefix("k:").or_else(|| entry.strip_prefix("v:"))?;
            Some((serde_json::from_str(key).ok()?, fields))
        })
        .collect();
    // The server fills in key fields that the body omits, such as a port's protocol.
    let could_be = |item: &Value, key: &Value| match key {
        Value::Object(fields) => fields.iter().all(|(name, value)| item.get(name).is_none_or(|own| own == value)),
        scalar => item == scalar,
    };
    let mut remaining = live.iter();
    wanted.iter().all(|item| {
        let mut matching = entries.iter().filter(|(key, _)| could_be(item, key));
        let (Some((key, fields)), None) = (matching.next(), matching.next()) else {
            return false;
        };
        // Searching only onwards is what checks the order.
        remaining.find(|stored| could_be(stored, key)).is_some_and(|stored| container(item, stored, fields, false))
    })
}

/// An atomic value may have gained defaults, and nothing else.
fn contained(wanted: &Value, live: &Value, quantities: bool) -> bool {
    match (wanted, live) {
        (Value::Object(wanted), Value::Object(live)) => wanted.iter().all(|(key, value)| {
            let quantities = holds_quantities(key) || (quantities && !value.is_object());
            live.get(key).is_some_and(|stored| contained(value, stored, quantities))
        }),
        (Value::Array(wanted), Value::Array(live)) => {
            wanted.len() == live.len() && wanted.iter().zip(live).all(|(a, b)| contained(a, b, false))
        }
        _ => same_scalar(wanted, live, quantities),
    }
}

fn same_scalar(wanted: &Value, live: &Value, quantities: bool) -> bool {
    let amount = |value: &Value| match value {
        Value::String(text) => quantity::nanos(text),
        Value::Number(number) => quantity::nanos(&number.to_string()),
        _ => None,
    };
    // The server writes 2.0 as 2.
    let whole_float = wanted.is_f64() && live.is_number() && wanted.as_f64() == live.as_f64();
    wanted == live || whole_float || (quantities && amount(wanted).is_some_and(|a| Some(a) == amount(live)))
}
