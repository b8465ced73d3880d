//! Label, annotation and field selectors, in kubectl's syntax.

use std::{borrow::Cow, collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Object, field_path::FieldPath, limits, reference::is_subdomain, text::cut};

/// A selector over labels or annotations. The empty one matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Selector(Vec<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Requirement {
    key: String,
    test: Test,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Test {
    Exists,
    Absent,
    In(Vec<String>),
    NotIn(Vec<String>),
    Above(i64),
    Below(i64),
}

impl Selector {
    /// Matches objects that have the key, with any value.
    pub fn exists(key: &str) -> Self {
        Self(vec![Requirement { key: key.into(), test: Test::Exists }])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, map: &BTreeMap<&str, Cow<'_, str>>) -> bool {
        self.0.iter().all(|Requirement { key, test }| {
            let value = map.get(key.as_str()).map(AsRef::as_ref);
            let among = |values: &[String]| values.iter().any(|listed| Some(listed.as_str()) == value);
            let number = || value.and_then(|text| text.parse::<i64>().ok());
            match test {
                Test::Exists => value.is_some(),
                Test::Absent => value.is_none(),
                Test::In(values) => among(values),
                Test::NotIn(values) => !among(values),
                Test::Above(bound) => number().is_some_and(|n| n > *bound),
                Test::Below(bound) => number().is_some_and(|n| n < *bound),
            }
        })
    }

    pub fn matches_labels(&self, object: &Object) -> bool {
        self.is_empty() || self.matches(&object.labels())
    }

    /// The pairs that every match must carry.
    pub fn required_pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(|requirement| match &requirement.test {
            Test::In(values) if values.len() == 1 => Some((requirement.key.as_str(), values.first()?.as_str())),
            _ => None,
        })
    }
}

/// Whether `key` is shaped like a label key: a name, with an optional domain and `/` before it.
pub fn is_qualified_name(key: &str) -> bool {
    let (prefix, name) = key.split_once('/').map_or((None, key), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_subdomain) && !name.is_empty() && is_label_value(name)
}

fn is_label_value(value: &str) -> bool {
    let punctuation = ['-', '_', '.'];
    value.len() <= 63
        && value.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(&c))
        && !value.starts_with(punctuation)
        && !value.ends_with(punctuation)
}

/// Splits at the commas outside parentheses.
fn terms(text: &str) -> Result<Vec<&str>, String> {
    if text.len() > limits::SELECTOR_BYTES {
        return Err(format!("a selector may have {} bytes; this has {}", limits::SELECTOR_BYTES, text.len()));
    }
    if text.trim().is_empty() {
        return Ok(Vec::new());
    }
    let mut inside = false;
    let at_top_level_comma = |c: char| {
        inside = (inside || c == '(') && c != ')';
        c == ',' && !inside
    };
    Ok(text.split(at_top_level_comma).map(str::trim).collect())
}

fn requirement(term: &str) -> Option<Requirement> {
    let values = |list: &str| {
        let mut values: Vec<String> = list.split(',').map(|value| value.trim().to_owned()).collect();
        values.sort();
        values.dedup();
        values.iter().all(|value| is_label_value(value)).then_some(values)
    };
    let set = |rest: &str| values(rest.trim().strip_prefix('(')?.strip_suffix(')')?);
    let (key, test) = if let Some(key) = term.strip_prefix('!') {
        (key.trim(), Test::Absent)
    } else {
        let key_end = term.find(|c: char| c.is_whitespace() || "=!<>".contains(c)).unwrap_or(term.len());
        let (key, rest) = term.split_at(key_end);
        let rest = rest.trim();
        let after = |operator: &str| rest.strip_prefix(operator);
        let test = if rest.is_empty() {
            Test::Exists
        } else if let Some(value) = after("!=") {
            Test::NotIn(values(value)?)
        } else if let Some(value) = after("==").or_else(|| after("=")) {
            Test::In(values(value)?)
        } else if let Some(bound) = after(">") {
            Test::Above(bound.trim().parse().ok()?)
        } else if let Some(bound) = after("<") {
            Test::Below(bound.trim().parse().ok()?)
        } else if let Some(list) = after("notin") {
            Test::NotIn(set(list)?)
        } else {
            Test::In(set(after("in")?)?)
        };
        (key, test)
    };
    is_qualified_name(key).then(|| Requirement { key: key.into(), test })
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bad = |term: &str| {
            format!("bad selector at {:?}; write terms like a=b, a!=b, a in (b,c), a or !a", cut(term, 100))
        };
        let mut requirements = terms(text)?
            .into_iter()
            .map(|term| requirement(term).ok_or_else(|| bad(term)))
            .collect::<Result<Vec<_>, _>>()?;
        // One spelling for each meaning, so that equal selectors share an informer.
        requirements.sort();
        requirements.dedup();
        Ok(Self(requirements))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let term = |Requirement { key, test }: &Requirement| match test {
            Test::Exists => key.clone(),
            Test::Absent => format!("!{key}"),
            Test::In(values) if values.len() == 1 => format!("{key}={}", values.concat()),
            Test::NotIn(values) if values.len() == 1 => format!("{key}!={}", values.concat()),
            Test::In(values) => format!("{key} in ({})", values.join(",")),
            Test::NotIn(values) => format!("{key} notin ({})", values.join(",")),
            Test::Above(bound) => format!("{key}>{bound}"),
            Test::Below(bound) => format!("{key}<{bound}"),
        };
        f.write_str(&self.0.iter().map(term).collect::<Vec<_>>().join(","))
    }
}

/// `path=value` and `path!=value` terms over any field. An absent field equals the empty string.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct FieldSelector(Vec<FieldTerm>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct FieldTerm {
    path: FieldPath,
    equal: bool,
    value: String,
}

impl FieldSelector {
    pub fn matches(&self, object: &Object) -> bool {
        if self.0.is_empty() {
            return true;
        }
        let tree: Value = object.parse().unwrap_or_default();
        self.0.iter().all(|term| {
            let found = term.path.values(&tree);
            term.equal == (found.contains(&term.value) || (found.is_empty() && term.value.is_empty()))
        })
    }
}

impl FromStr for FieldSelector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let term = |term: &str| {
            let bad =
                || format!("bad field selector at {:?}; write terms like spec.type=a or spec.type!=a", cut(term, 100));
            let (path, value) = term.split_once('=').ok_or_else(bad)?;
            let (path, equal) = path.strip_suffix('!').map_or((path, true), |path| (path, false));
            let value = if equal { value.strip_prefix('=').unwrap_or(value) } else { value };
            if value.contains(['=', '(', ')']) {
                return Err(bad());
            }
            Ok(FieldTerm { path: path.parse()?, equal, value: value.trim().into() })
        };
        terms(text)?.into_iter().map(term).collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Display for FieldSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let term = |term: &FieldTerm| format!("{}{}{}", term.path, if term.equal { "=" } else { "!=" }, term.value);
        f.write_str(&self.0.iter().map(term).collect::<Vec<_>>().join(","))
    }
}

macro_rules! stored_as_text {
    ($($selector:ty),*) => {$(
        impl TryFrom<String> for $selector {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl From<$selector> for String {
            fn from(selector: $selector) -> Self {
                selector.to_string()
            }
        }
    )*};
}
stored_as_text!(Selector, FieldSelector);
