use trimtab_sdk::testing::Cluster;

use super::*;

fn namespace(name: &str, team: &str) -> Namespace {
    let mut namespace = Namespace { metadata: named(name), ..Default::default() };
    namespace.labels_mut().insert("team".into(), team.into());
    namespace
}

fn places(cluster: &Cluster) -> Vec<String> {
    cluster.list::<Secret>().iter().filter_map(|secret| secret.namespace()).collect()
}

fn replicated() -> (Cluster, ObjectRef) {
    let mut cluster = Cluster::new(TrimtabModule);
    let source = cluster.apply_yaml(include_str!("../samples/registry-login.yaml"));
    cluster.settle();
    (cluster, source)
}

#[test]
fn copies_follow_the_namespaces() {
    let (mut cluster, _) = replicated();
    assert_eq!(places(&cluster), ["default", "shop-prod", "shop-test"]);

    cluster.apply(&namespace("shop-test", "billing"));
    cluster.apply(&namespace("shop-new", "shop"));
    cluster.settle();
    assert_eq!(places(&cluster), ["default", "shop-new", "shop-prod"]);
    assert_eq!(
        cluster.get::<Secret>("shop-new/registry-login").unwrap().data.unwrap()["password"].0,
        b"not-a-real-one"
    );
}

#[test]
fn someone_elses_object_is_left_alone() {
    let (mut cluster, source) = replicated();
    let mut theirs = Secret { metadata: named("registry-login"), ..Default::default() };
    theirs.metadata.namespace = Some("shop-new".into());
    cluster.apply(&namespace("shop-new", "shop"));
    cluster.apply(&theirs);
    assert_eq!(cluster.run(source).message, "the name is taken in shop-new");
    assert_eq!(cluster.get::<Secret>("shop-new/registry-login").unwrap().data, None);
}

#[test]
fn the_copies_go_with_the_annotation_or_the_source() {
    let (mut cluster, source) = replicated();
    cluster.edit(source, json!({"metadata": {"annotations": {TO: null}}}));
    cluster.settle();
    assert_eq!(places(&cluster), ["default"]);

    let (mut cluster, source) = replicated();
    cluster.delete(source);
    cluster.settle();
    assert!(places(&cluster).is_empty());
}

#[test]
fn a_bad_selector_stalls_and_deletes_nothing() {
    let (mut cluster, source) = replicated();
    for selector in ["", "team in shop"] {
        cluster.edit(source.clone(), json!({"metadata": {"annotations": {TO: selector}}}));
        assert_eq!(cluster.run(source.clone()).verdict, Verdict::Stalled);
        assert_eq!(places(&cluster).len(), 3);
    }
}
