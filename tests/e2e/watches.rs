//! Declared and started watches, predicates and indexes.

use crate::prelude::*;

/// Makes a change, and asserts that of `all` it wakes exactly `woken`.
async fn wakes(world: &World, all: &[&str], woken: &[&str], change: impl Future) {
    world.engine.idle().await;
    let before: Vec<usize> = all.iter().map(|name| world.engine.runs(name)).collect();
    change.await;
    let ran = || {
        all.iter()
            .zip(&before)
            .filter(|(name, runs)| world.engine.runs(name) > **runs)
            .map(|(name, _)| *name)
            .collect::<Vec<_>>()
    };
    until!(ran().len() >= woken.len());
    world.engine.idle().await;
    assert_eq!(ran(), woken);
}

fn watch(name: &str, more: Value) -> Value {
    merged(kind("ConfigMap"), merged(json!({"name": name, "labelSelector": name}), more))
}

#[tokio::test]
async fn every_enqueue_form_wakes_the_right_objects() {
    let forms = [
        ("owner", json!("owner")),
        ("all", json!("all")),
        ("same", json!("same-name")),
        ("index", json!({"index": "ref"})),
        ("map", json!("map")),
    ];
    let watches = forms.map(|(name, enqueue)| watch(name, json!({"enqueue": enqueue})));
    let world = World::probing(json!({"watches": watches, "indexes": [merged(kind("Probe"), json!({"name": "ref", "field": "spec.refs[*].name"}))]})).await;
    let all = ["a", "b", "c"];
    let owner = world.probe("a", json!({})).await;
    world.probe("b", json!({"refs": [{"name": "other"}, {"name": "target"}]})).await;
    world.probe("c", json!({})).await;
    until!(world.api.count_ready("Probe").await, 3);
    let put = async |name: &str, label: &str, more: Value| {
        world.api.put("ConfigMap", name, merged(json!({"metadata": {"labels": {label: ""}}}), more)).await
    };
    let reference = merged(named("Probe", "a"), json!({"uid": owner["metadata"]["uid"]}));
    wakes(&world, &all, &["a"], put("owned", "owner", json!({"metadata": {"ownerReferences": [reference]}}))).await;
    wakes(&world, &all, &all, put("global", "all", json!({}))).await;
    wakes(&world, &all, &["c"], put("c", "same", json!({}))).await;
    wakes(&world, &all, &["b"], put("target", "index", json!({}))).await;
    wakes(&world, &all, &["a"], put("mapped", "map", json!({"data": {"wake": "a"}}))).await;
    wakes(&world, &all, &["a", "c"], put("mapped", "map", json!({"data": {"wake": "c"}}))).await;
    wakes(&world, &all, &["c"], world.api.delete("ConfigMap", "mapped")).await;

    let shown = world.api.get("WasmController", "main").await["status"]["watches"].clone();
    assert_eq!(shown[0], merged(kind("Probe"), json!({"controller": "probe", "type": "for"})));
    assert_eq!(shown.as_array().unwrap().len(), 6);
}

#[tokio::test]
async fn predicates_choose_which_updates_wake() {
    let world = World::probing(
        json!({"watches": [watch("picky", json!({"enqueue": "same-name", "predicates": ["annotations"]}))]}),
    )
    .await;
    let all = ["a", "witness"];
    for name in all {
        world.api.put("ConfigMap", name, json!({"metadata": {"labels": {"picky": ""}}})).await;
        world.script(name, json!([])).await;
    }
    let annotated = |value: &str| json!({"metadata": {"annotations": {"poke": value}}});
    wakes(&world, &all, &["witness"], async {
        world.api.edit("ConfigMap", "a", json!({"data": {"text": "changed"}})).await;
        world.api.edit("ConfigMap", "witness", annotated("1")).await;
    })
    .await;
    wakes(&world, &all, &["witness"], async {
        world.api.edit("Probe", "a/status", json!({"status": {"foreign": 1}})).await;
        world.api.edit("Probe", "witness", annotated("1")).await;
    })
    .await;
}

#[tokio::test]
async fn lists_by_index_and_owner_are_sorted_and_subscribe() {
    let world =
        World::probing(json!({"indexes": [merged(kind("ConfigMap"), json!({"name": "text", "field": "data.text"}))]}))
            .await;
    let owner = world.probe("owner", json!({})).await;
    let listing = |options: Value| json!({"list": kind("ConfigMap"), "options": options});
    let indexed = json!({"index": {"name": "text", "value": "x"}});
    let script = json!([
        listing(indexed.clone()),
        listing(merged(indexed, json!({"live": true}))),
        listing(json!({"owner": {"name": "owner"}})),
        attempt(listing(json!({"index": {"name": "absent", "value": ""}}))),
    ]);
    world.script("a", script).await;
    for (name, text) in [("z", "x"), ("m", "y"), ("b", "x")] {
        world.api.apply(&config_map(name, text)).await;
    }
    until!(world.results("a").await, json!([["b", "z"], ["b", "z"], [], "BadRequest"]));
    world.api.edit("ConfigMap", "m", json!({"metadata": {"ownerReferences": [merged(named("Probe", "owner"), json!({"uid": owner["metadata"]["uid"]}))]}})).await;
    until!(world.results("a").await[2], json!(["m"]));
}

#[tokio::test]
async fn a_watch_started_by_a_run_wakes_can_be_stopped_and_is_collected() {
    let world = World::probing(json!({})).await;
    let started = watch("late", json!({"enqueue": "same-name"}));
    let running = async || {
        let page = world.engine.metrics().await;
        page.sum("trimtab_watches_started_total", &["\"watch\""])
            - page.sum("trimtab_watches_stopped_total", &["\"watch\""])
    };
    let starting = json!([{"watch": started}, {"watch": started}, {"watches": true}]);
    assert_eq!(world.script("a", starting.clone()).await[2], json!(["late"]));
    until!(world.proxy.open_watches("configmaps"), 1);
    wakes(&world, &["a"], &["a"], world.api.put("ConfigMap", "a", json!({"metadata": {"labels": {"late": ""}}}))).await;
    assert_eq!(running().await, 1.0);

    let results = world
        .script("a", json!([{"watch": started}, {"unwatch": started}, {"unwatch": started}, {"watches": true}]))
        .await;
    assert_eq!(results, json!([null, true, false, []]));
    world.script("a", starting).await;
    world.script("a", json!([])).await;
    until!((running().await, world.proxy.open_watches("configmaps")), (0.0, 0));
}
