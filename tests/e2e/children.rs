//! Ownership, pruning and the options of `apply`.

use crate::prelude::*;

fn with(step: Value, options: Value) -> Value {
    merged(step, json!({"options": options}))
}

#[tokio::test]
async fn prune_follows_only_a_complete_run_and_takes_only_what_the_parent_provably_controls() {
    let world = World::probing(owning_config_maps()).await;
    let prune = json!({"prune": true});
    world.script("a", json!([prune, apply("one", ""), apply("two", ""), apply("three", "")])).await;
    let marks = world.api.get("ConfigMap", "two").await["metadata"].clone();
    world
        .api
        .put("ConfigMap", "copy", json!({"metadata": {"labels": marks["labels"], "annotations": marks["annotations"]}}))
        .await;

    world.probe("a", json!({"script": [prune, apply("one", ""), {"trap": true}]})).await;
    world.api.reaches("Probe", "a", "Panic").await;
    world.probe("a", json!({"script": [prune, apply("one", "")], "scriptEnds": {"as": "waiting"}})).await;
    world.api.reaches("Probe", "a", "Progressing").await;
    assert_eq!(world.api.names("ConfigMap").await, ["copy", "one", "three", "two"]);

    let only = |name: &str| with(prune.clone(), json!({"kinds": [kind(name)]}));
    world.script("a", json!([only("Secret")])).await;
    assert_eq!(world.api.names("ConfigMap").await, ["copy", "one", "three", "two"]);

    let results = world
        .script("a", json!([{"children": true}, only("ConfigMap"), only("Secret"), apply("one", ""), {"keep": named("ConfigMap", "two")}]))
        .await;
    assert_eq!(results[0], json!(["one", "three", "two"]));
    assert_eq!(world.api.names("ConfigMap").await, ["copy", "one", "two"]);
    world
        .probe("a", json!({"script": [with(prune, json!({"whenWaiting": true}))], "scriptEnds": {"as": "waiting"}}))
        .await;
    until!(world.api.names("ConfigMap").await, ["copy"]);
}

#[tokio::test]
async fn a_child_in_another_namespace_has_no_owner_reference_and_goes_with_its_parent() {
    let (world, far) = (World::new().await, new_namespace(shared_cluster()).await);
    world.grant("main", &far.namespace, all_on(&["*"])).await;
    world
        .start_probe("main", owning_config_maps(), json!({"scope": {"namespaces": [world.namespace(), far.namespace]}}))
        .await;
    let copied = json!([{"apiVersion": "v1", "kind": "Pod", "name": "elsewhere", "uid": "1"}]);
    let within = |namespace: &str| {
        merged(
            apply("far", "wanted"),
            json!({"apply": {"metadata": {"namespace": namespace, "ownerReferences": copied}}}),
        )
    };
    assert_eq!(
        world.script("a", json!([within(&far.namespace), attempt(within("default"))])).await,
        json!(["wanted", "AccessDenied"])
    );
    assert!(far.get("ConfigMap", "far").await["metadata"]["ownerReferences"].is_null());
    let stray = json!({"create": within("default")["apply"], "options": {"owned": true}});
    assert_eq!(world.script("b", json!([attempt(stray)])).await, json!(["AccessDenied"]));
    far.delete("ConfigMap", "far").await;
    until!(far.exists("ConfigMap", "far").await);

    world.api.delete("Probe", "a").await;
    until!(!world.api.exists("Probe", "a").await);
    assert!(!far.exists("ConfigMap", "far").await);
}

#[tokio::test]
async fn a_child_of_an_undeclared_kind_is_repaired_and_is_pruned_after_a_restart() {
    let mut world = World::probing(json!({})).await;
    world.script("a", json!([apply("child", "wanted")])).await;
    world.api.edit("ConfigMap", "child", json!({"data": {"text": "drift"}})).await;
    until!(text_of(&world, "child").await, "wanted");
    world.engine.kill().await;
    world.probe("a", json!({"script": [{"prune": true}]})).await;
    world.restart().await;
    let parent = world.api.ready("Probe", "a").await;
    assert!(!world.api.exists("ConfigMap", "child").await && parent["metadata"]["annotations"].is_null());
}

#[tokio::test]
async fn an_object_that_is_not_ours_is_taken_only_with_adopt_and_its_name_is_watched() {
    let world = World::new().await;
    world.start_probe("main", owning_config_maps(), json!({"retry": {"baseDelay": "1h", "maxDelay": "1h"}})).await;
    for name in ["freed", "adopted", "untouched"] {
        world.api.apply(&config_map(name, "theirs")).await;
    }
    world.probe("a", json!({"script": [apply("freed", "ours")]})).await;
    assert_says(&world.api.complaint("Probe", "a", "NotOwned").await, "apply with `adopt`");
    assert_eq!(text_of(&world, "freed").await, "theirs");
    world.api.delete("ConfigMap", "freed").await;
    until!(text_of(&world, "freed").await, "ours");

    let adopting = |name: &str, update: &str| with(apply(name, "ours"), json!({"adopt": true, "update": update}));
    let script = json!([adopting("adopted", "InPlace"), adopting("untouched", "Never"), attempt(adopting("freed", "InPlace")), {"children": true}]);
    assert_eq!(world.script("b", script).await, json!(["ours", "theirs", "NotOwned", ["adopted", "untouched"]]));
}

#[tokio::test]
async fn an_immutable_field_stalls_unless_the_child_is_recreated_and_never_leaves_it_be() {
    let world = World::probing(owning_config_maps()).await;
    let frozen = |text: &str, update: &str| {
        json!([with(merged(apply("child", text), json!({"apply": {"immutable": true}})), json!({"update": update}))])
    };
    world.script("a", frozen("first", "InPlace")).await;
    world.probe("a", json!({"script": frozen("second", "InPlace")})).await;
    assert_eq!(condition(&world.api.reaches("Probe", "a", "Invalid").await, "Stalled")["status"], "True");
    assert_eq!(world.script("a", frozen("second", "Never")).await, json!(["first"]));
    assert_eq!(world.script("a", frozen("second", "Recreate")).await, json!(["second"]));
    let also_invalid = merged(frozen("other", "Recreate")[0].clone(), json!({"apply": {"data": {"not a key": ""}}}));
    assert_eq!(world.script("a", json!([attempt(also_invalid), read("child")])).await, json!(["Invalid", "second"]));

    world.api.edit("ConfigMap", "child", json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
    world.probe("a", json!({"script": frozen("third", "Recreate")})).await;
    world.api.reaches("Probe", "a", "Terminating").await;
    world.api.edit("ConfigMap", "child", json!({"metadata": {"finalizers": null}})).await;
    until!(text_of(&world, "child").await, "third");
}

#[tokio::test]
async fn a_retained_child_outlives_prune_and_its_parent() {
    let world = World::probing(merged(owning_config_maps(), json!({"finalizer": true}))).await;
    world.script("a", json!([with(apply("retained", ""), json!({"retain": true})), apply("plain", "")])).await;
    for retain in [true, false, true] {
        world.script("a", json!([with(apply("late", ""), json!({"update": "Never", "retain": retain}))])).await;
        assert_eq!(world.api.get("ConfigMap", "late").await["metadata"]["ownerReferences"].is_null(), retain);
    }
    world.script("a", json!([{"prune": true}])).await;
    world.api.delete("Probe", "a").await;
    until!(!world.api.exists("Probe", "a").await);
    assert_eq!(world.api.names("ConfigMap").await, ["late", "retained"]);
    assert!(world.api.get("ConfigMap", "retained").await["metadata"]["ownerReferences"].is_null());
}

#[tokio::test]
async fn children_that_were_orphaned_on_purpose_survive_finalizing() {
    let mut world = World::probing(merged(owning_config_maps(), json!({"finalizer": true}))).await;
    world.script("a", json!([apply("child", "")])).await;
    world.engine.kill().await;
    world.api.delete("Probe", "a?propagationPolicy=Orphan").await;
    until!(world.api.get("ConfigMap", "child").await["metadata"]["ownerReferences"].is_null());
    world.restart().await;
    until!(!world.api.exists("Probe", "a").await);
    assert!(world.api.exists("ConfigMap", "child").await);
}

#[tokio::test]
async fn without_a_scope_a_child_elsewhere_waits_for_cluster_wide_rights() {
    let (world, far) = (World::new().await, new_namespace(shared_cluster()).await);
    let own = ["probes", "probes/status"];
    world.grant("main", "", all_on(&own)).await;
    world.grant("main", &far.namespace, all_on(&["configmaps"])).await;
    world.offer_probe("main", json!({}), json!({"scope": {"namespaces": [], "labelSelector": "for=everywhere"}})).await;
    let remote = merged(apply("far", ""), json!({"apply": {"metadata": {"namespace": far.namespace}}}));
    world.probe_for("everywhere", "a", json!({"script": [attempt(remote)]})).await;
    until!(world.results("a").await, json!(["Forbidden"]));
    world.grant("main", "", all_on(&[own[0], own[1], "configmaps"])).await;
    until!(far.exists("ConfigMap", "far").await);
}
