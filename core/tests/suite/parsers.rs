//! Seeded properties of every parser in this crate.

use std::{borrow::Cow, collections::BTreeMap};

use proptest::{collection, prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};
use trimtab_core::{
    Key, Kind, Object, drift,
    field_path::FieldPath,
    json::{merge_diff, options},
    manifest::Manifest,
    names::Names,
    options::{ApplyOptions, DeleteOptions, FoldOptions, ListOptions, Update},
    quantity,
    selector::{FieldSelector, Selector, is_qualified_name},
};

fn tree() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        any::<bool>().prop_map(Value::from),
        any::<i32>().prop_map(Value::from),
        r#"[a-c"\\,{}é\n]{0,6}|managedFields"#.prop_map(Value::from)
    ];
    leaf.prop_recursive(3, 24, 4, |inner| {
        prop_oneof![
            collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            collection::btree_map("(f:|k:)?[a-c]|metadata", inner, 0..4).prop_map(|map| json!(map))
        ]
    })
}

/// Every place in a tree, as a JSON pointer.
fn places(value: &Value, at: String, found: &mut Vec<String>) {
    value.as_object().into_iter().flatten().for_each(|(key, inner)| places(inner, format!("{at}/{key}"), found));
    value
        .as_array()
        .into_iter()
        .flatten()
        .enumerate()
        .for_each(|(position, inner)| places(inner, format!("{at}/{position}"), found));
    found.push(at);
}

fn full_manifest() -> Value {
    let secrets = json!({"apiVersion": "v1", "kind": "Secret"});
    json!({
        "name": "note", "version": "1", "webhooks": [], "conversion": false, "crds": [],
        "rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}],
        "metrics": [{"name": "sizes", "type": "histogram", "labels": ["a"], "buckets": [1, 2]}],
        "controllers": [{
            "for": {"apiVersion": "example.com/v1", "kind": "Note", "labelSelector": "a=b", "fieldSelector": "spec.a!=b", "predicates": ["labels"]},
            "owns": [secrets], "reads": [secrets], "conditions": {"owned": ["Synced"]},
            "watches": [{"name": "w", "apiVersion": "v1", "kind": "Secret", "enqueue": {"index": "secret"}}],
            "indexes": [{"name": "secret", "apiVersion": "example.com/v1", "kind": "Note", "field": "spec.secretRef.name"}],
        }],
    })
}

#[test]
fn only_a_name_and_each_controllers_kind_are_required() {
    let least =
        Manifest::parse(r#"{"name": "a", "controllers": [{"for": {"apiVersion": "v1", "kind": "Secret"}}]}"#).unwrap();
    assert_eq!((least.controllers[0].name.as_str(), least.controllers[0].keeps_status()), ("secret", false));
    assert_eq!(Manifest::parse(&full_manifest().to_string()).unwrap().controllers[0].watches.len(), 1);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_manifest_is_refused_or_reads_back_the_same(place in any::<prop::sample::Index>(), damage in tree()) {
        let (mut manifest, mut all) = (full_manifest(), Vec::new());
        places(&manifest, String::new(), &mut all);
        let target = manifest.pointer_mut(place.get::<String>(&all)).unwrap();
        let is_object = target.as_object_mut().map(|members| members.insert("surprise".into(), damage.clone())).is_some();
        if !is_object {
            *target = damage;
        }
        match Manifest::parse(&manifest.to_string()) {
            Ok(parsed) => prop_assert!(!is_object && Manifest::parse(&json!(parsed).to_string()) == Ok(parsed)),
            Err(error) => prop_assert!(error.message.starts_with("bad manifest")),
        }
    }

    #[test]
    fn options_read_back_and_unknown_keys_are_refused(text in ".{0,12}", adopt: bool, noise in tree()) {
        let list = ListOptions::new().label_selector(&text).index(&text, "v").owner("", &text);
        prop_assert_eq!(options(Some(&json!(list).to_string())), Ok(list));
        let mut apply = ApplyOptions::new().update(Update::Recreate);
        apply.adopt = adopt;
        prop_assert_eq!(options(Some(&json!(apply).to_string())), Ok(apply));
        let unknown = json!({"surprise": noise}).to_string();
        prop_assert!(options::<FoldOptions>(Some(&unknown)).is_err() && options::<DeleteOptions>(Some(&unknown)).is_err());
    }

    #[test]
    fn a_selector_matches_as_its_terms_say(terms in collection::vec(("[ab]", 0..7_usize, "[12]"), 0..4), labels in collection::btree_map("[ab]", "[123]", 0..3)) {
        let written = terms.iter().map(|(key, form, value)| {
            [format!("{key}={value}"), format!("{key} != {value}"), format!("{key} in (3, {value})"), format!("{key} notin ({value},3)"), key.clone(), format!("!{key}"), format!("{key}>{value}")][*form].clone()
        });
        let expected = terms.iter().all(|(key, form, value)| {
            let found = labels.get(key);
            let listed = found.is_some_and(|found| found == value || found == "3");
            [found == Some(value), found != Some(value), listed, !listed, found.is_some(), found.is_none(), found > Some(value)][*form]
        });
        let selector: Selector = written.collect::<Vec<_>>().join(" , ").parse().unwrap();
        let map: BTreeMap<&str, Cow<str>> = labels.iter().map(|(key, value)| (key.as_str(), value.into())).collect();
        prop_assert_eq!(selector.matches(&map), expected);
    }

    #[test]
    fn whatever_parses_as_a_selector_or_path_prints_as_itself(text in r#"([ab.=!,()<é\[\]*" ]|in|notin|\["a.b"\]){0,10}"#) {
        if let Ok(selector) = text.parse::<Selector>() {
            prop_assert_eq!(selector.to_string().parse(), Ok(selector));
        }
        if let Ok(selector) = text.parse::<FieldSelector>() {
            prop_assert_eq!(selector.to_string().parse(), Ok(selector));
        }
        if let Ok(path) = text.parse::<FieldPath>() {
            prop_assert_eq!(path.to_string().parse(), Ok(path));
        }
    }

    #[test]
    fn a_field_path_finds_what_was_put_there(steps in collection::vec(("[a-z./]{1,4}", any::<bool>()), 1..6)) {
        let nest = |inner: Value, (step, in_list): &(String, bool)| if *in_list { json!({step: [inner]}) } else { json!({step: inner}) };
        let path: FieldPath = steps.iter().map(|(step, _)| format!("[\"{step}\"]")).collect::<String>().parse().unwrap();
        prop_assert_eq!(path.values(&steps.iter().rev().fold(json!(7), nest)), ["7"]);
    }

    #[test]
    fn an_object_loses_its_managed_fields_and_nothing_else(spec in tree(), fields in tree(), note in ".{0,8}", pretty: bool, first: bool, typed: bool) {
        let mut object = json!({"metadata": {"name": "a", "uid": "u", "resourceVersion": "7"}, "spec": spec, "status": {"spec": spec}});
        if !first {
            object["metadata"]["annotations"] = json!({"note": note});
        }
        let mut expected = object.clone();
        json_patch::merge(&mut expected, &json!({"apiVersion": "v1", "kind": "Pod"}));
        let mut sent = if typed { expected.clone() } else { object };
        let entry = |manager: &str| json!({"manager": manager, "operation": "Apply", "fieldsV1": fields});
        sent["metadata"]["managedFields"] = json!([entry("kubectl"), entry("trimtab/ours")]);
        let read = Object::from_json(&if pretty { format!("{sent:#}") } else { sent.to_string() }, &Kind::new("v1", "Pod")).unwrap();
        prop_assert_eq!((read.uid(), read.revision(), read.annotation("note")), ("u", Some(7), (!first).then_some(note)));
        prop_assert_eq!(&Value::from(read.status()), &expected["status"]);
        prop_assert_eq!(read.parse::<Value>().unwrap(), expected);
        let kept: Vec<(&str, Value)> = read.own_managers().map(|(name, fields)| (name, serde_json::from_str(fields).unwrap())).collect();
        prop_assert_eq!(kept, [("trimtab/ours", fields)]);
    }

    #[test]
    fn no_managed_fields_vouch_for_a_value_that_differs(spec in tree(), fields in tree()) {
        let (kind, mut body) = (Kind::new("v1", "Pod"), json!({"metadata": {"name": "a"}, "spec": spec, "z": 1}).as_object().unwrap().clone());
        drift::seal(&mut body, &kind);
        let mut live = Value::from(body.clone());
        let owned = json!({"f:metadata": {"f:annotations": {}}, "f:spec": fields, "f:z": {}});
        json_patch::merge(&mut live, &json!({"z": 2, "metadata": {"managedFields": [{"manager": "trimtab/a", "operation": "Apply", "fieldsV1": owned}]}}));
        prop_assert!(!drift::is_settled(&body, &Object::from_json(&live.to_string(), &kind).unwrap(), "trimtab/a"));
    }

    #[test]
    fn a_merge_diff_leads_from_one_tree_to_the_other(before in tree(), after in tree()) {
        let (mut before, after) = (json!({"a": before}), json!({"a": after}));
        let patch = merge_diff(before.as_object().unwrap(), after.as_object().unwrap());
        prop_assert_eq!(patch.is_empty(), before == after);
        json_patch::merge(&mut before, &patch.into());
        prop_assert_eq!(before, after);
    }

    #[test]
    fn quantities_scale_and_never_panic(count in 0..1_000_000_u64, noise in "[0-9.+eEKMi-]{0,45}") {
        prop_assert_eq!(quantity::nanos(&format!("{count}Ki")), quantity::nanos(&format!("{}000m", count * 1024)));
        quantity::nanos(&noise);
    }

    #[test]
    fn derived_names_fit_whatever_they_are_derived_from(owner in "[a-z][a-z.-]{0,252}", controller in "[a-z][a-z-]{0,62}", parent in "[^/\\x00]{1,253}") {
        let names = Names::new(&Key::new(Some("ns"), &owner), &controller);
        prop_assert!([&names.label, &names.finalizer, &names.kinds_annotation].iter().all(|name| is_qualified_name(name)));
        prop_assert!(names.child_manager(&Key::new(Some(&"n".repeat(63)), &parent)).len() <= 128);
        prop_assert_ne!(names.label, Names::new(&Key::new(Some("other"), &owner), &controller).label);
    }
}
