//! What the objects hold once they have settled, without what differs from one try to the next.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use trimtab_core::{ObjectRef, names, text::cut};

/// They follow from how many writes it took, or from a UID.
const BOOKKEEPING: [&str; 7] = [
    "uid",
    "resourceVersion",
    "generation",
    "observedGeneration",
    "managedFields",
    names::HASH_ANNOTATION,
    names::PARENT_UID_LABEL,
];

/// Each object's leaves, by path.
#[derive(Default)]
pub(super) struct State(BTreeMap<ObjectRef, BTreeMap<String, Value>>);

fn flatten(tree: &Value, path: String, leaves: &mut BTreeMap<String, Value>) {
    match tree {
        Value::Object(members) => {
            let content = members.iter().filter(|(key, _)| !BOOKKEEPING.contains(&key.as_str()));
            content.for_each(|(key, inner)| flatten(inner, format!("{path}.{key}"), leaves));
        }
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(at, item)| flatten(item, format!("{path}[{at}]"), leaves))
        }
        Value::String(text) => {
            let is_time =
                |word: &str| word.trim_matches(|c: char| !c.is_alphanumeric()).parse::<jiff::Timestamp>().is_ok();
            let words: Vec<&str> = text.split(' ').map(|word| if is_time(word) { "a time" } else { word }).collect();
            leaves.insert(path, words.join(" ").into());
        }
        leaf => drop(leaves.insert(path, leaf.clone())),
    }
}

impl State {
    pub fn add(&mut self, target: ObjectRef, tree: &Value) {
        flatten(tree, String::new(), self.0.entry(target).or_default());
    }

    fn count(&self, like: &ObjectRef) -> usize {
        self.0.keys().filter(|target| target.kind == like.kind).count()
    }

    /// The first way in which this differs from what two undisturbed tries had in common. Those differ
    /// in what is random, such as a cluster IP or a generated name.
    pub fn departure(&self, [first, second]: &[Self; 2]) -> Option<String> {
        let targets: BTreeSet<_> = self.0.keys().chain(first.0.keys()).collect();
        targets.into_iter().find_map(|target| match (first.0.get(target), second.0.get(target), self.0.get(target)) {
            (Some(_), Some(_), None) => Some(format!("{target} is missing")),
            (Some(one), Some(other), Some(own)) => {
                let differs = |path: &&String| one.get(*path) == other.get(*path) && one.get(*path) != own.get(*path);
                let path = one.keys().chain(own.keys()).find(differs)?;
                let show = |value: Option<&Value>| match value {
                    None => "unset".into(),
                    Some(_) if target.kind.is_secret() => "a secret value".into(),
                    Some(value) => cut(&value.to_string(), 100).into_owned(),
                };
                Some(format!("{} of {target} is {}, not {}", &path[1..], show(own.get(path)), show(one.get(path))))
            }
            _ => (self.count(target) != first.count(target)).then(|| {
                format!(
                    "there are {} of the kind {}, not {}",
                    self.count(target),
                    target.kind.name(),
                    first.count(target)
                )
            }),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use trimtab_core::Kind;

    use super::*;

    fn state(objects: &[(&str, Value)]) -> State {
        let mut state = State::default();
        objects.iter().for_each(|(name, tree)| state.add(Kind::new("v1", "Service").named(*name), tree));
        state
    }

    #[test]
    fn only_what_two_undisturbed_tries_share_must_be_the_same() {
        let one = |ip: u32, port: u32, generated: &str| {
            state(&[
                ("a", json!({"ip": ip, "port": port, "next": format!("at 203{}-01-01T00:00:00Z.", ip / 3)})),
                (generated, json!({})),
            ])
        };
        let usual = [one(1, 80, "x-1"), one(2, 80, "x-2")];
        assert_eq!(one(3, 80, "x-3").departure(&usual), None);
        assert_eq!(one(3, 81, "x-3").departure(&usual).unwrap(), "port of Service a is 81, not 80");
        assert_eq!(
            state(&[("a", json!({"port": 80, "next": "at a time"}))]).departure(&usual).unwrap(),
            "there are 1 of the kind Service, not 2"
        );
        assert_eq!(state(&[]).departure(&usual).unwrap(), "Service a is missing");
    }
}
