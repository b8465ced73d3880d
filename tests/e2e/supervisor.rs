//! The fields of a WasmController.

use crate::prelude::*;

#[tokio::test]
async fn a_config_change_wakes_every_object_and_one_that_misfits_the_schema_is_refused() {
    let world = World::new().await;
    let schema = json!({"properties": {"greeting": {"type": "string"}}});
    let spec = |greeting: Value| json!({"config": {"greeting": greeting, "manifest": {"configSchema": schema}}});
    world.start_probe("main", json!({}), spec(json!("hello"))).await;
    let context = world
        .script("a", json!([{"context": true, "pick": "/config/greeting"}, {"context": true, "pick": "/self"}]))
        .await;
    assert_eq!(context, json!(["hello", {"name": "main", "namespace": world.namespace()}]));
    world.start_probe("main", json!({}), spec(json!("goodbye"))).await;
    until!(world.results("a").await[0], "goodbye");
    world.offer_probe("main", json!({}), spec(json!(7))).await;
    assert_says(&world.api.complaint("WasmController", "main", "InvalidConfig").await, "config.greeting does not fit");
    world.offer_probe("main", json!({}), json!({"config": {"manifest": {"configSchema": {"$ref": "#"}}}})).await;
    assert_says(&world.api.complaint("WasmController", "main", "InvalidConfig").await, "may not use $ref");
}

#[tokio::test]
async fn suspend_holds_the_queue_also_while_the_rest_of_the_spec_is_refused() {
    let world = World::probing(json!({})).await;
    for (name, more, reason) in [("a", json!({}), "Suspended"), ("b", json!({"resync": "soon"}), "InvalidSpec")] {
        world.offer_probe("main", json!({}), merged(more, json!({"suspend": true}))).await;
        world.api.reaches("WasmController", "main", reason).await;
        world.probe(name, json!({})).await;
        until!(world.engine.metric("workqueue_depth", &["/main/", "\"0\""]).await, 1.0);
        assert_eq!(world.engine.runs(name), 0);
        world.offer_probe("main", json!({}), json!({})).await;
        world.api.ready("Probe", name).await;
    }
}

#[tokio::test]
async fn workers_bound_the_runs_at_once_and_can_be_changed_under_load() {
    let world = World::new().await;
    world.start_probe("main", owning_config_maps(), json!({"workers": 2})).await;
    let held = world.proxy.inject(Fault::Hold, |seen| seen.writes("configmaps"));
    world
        .api
        .put_many(10, |number| {
            object("Probe", &format!("p-{number}"), json!({"spec": {"script": [apply("$name", "")]}}))
        })
        .await;
    for workers in [2, 5] {
        world.start_probe("main", owning_config_maps(), json!({"workers": workers})).await;
        until!(
            (held.hits(), world.engine.metric("workqueue_depth", &["/main/"]).await as usize),
            (workers, 10 - workers)
        );
    }
    assert!(world.engine.metric("workqueue_unfinished_work_seconds", &["/main/"]).await > 0.0);
}

#[tokio::test]
async fn depends_on_holds_a_module_until_the_others_are_ready_and_names_a_cycle() {
    let world = World::new().await;
    let offer = async |name: &str, on: &[&str]| {
        world.grant(name, world.namespace(), all_on(&["*"])).await;
        let needs: Vec<Value> = on.iter().map(|name| json!({"name": name})).collect();
        world.offer_probe(name, json!({"status": false}), json!({"dependsOn": needs})).await;
    };
    offer("app", &["base"]).await;
    assert_says(
        &world.api.complaint("WasmController", "app", "DependencyNotReady").await,
        "base, which does not exist",
    );
    offer("base", &["app"]).await;
    let namespace = world.namespace();
    assert_says(
        &world.api.complaint("WasmController", "app", "DependencyCycle").await,
        &format!("{namespace}/app -> {namespace}/base -> {namespace}/app"),
    );
    offer("base", &[]).await;
    world.api.ready("WasmController", "app").await;
}

#[tokio::test]
async fn a_second_status_owner_is_refused_until_the_first_is_gone_also_across_a_restart() {
    let mut world = World::probing(json!({})).await;
    world.grant("another", world.namespace(), all_on(&["*"])).await;
    world.offer_probe("another", json!({}), json!({})).await;
    assert_says(
        &world.api.complaint("WasmController", "another", "StatusOwnerConflict").await,
        "/main keeps the status",
    );
    world.restart().await;
    world.request_run("WasmController", "another").await;
    assert!(world.api.reaches("WasmController", "another", "StatusOwnerConflict").await["status"]["active"].is_null());
    world.api.delete("WasmController", "main").await;
    world.api.ready("WasmController", "another").await;
}

#[tokio::test]
async fn crds_are_applied_or_skipped_and_never_lose_a_stored_version() {
    let world = World::new().await;
    let group = format!("{}.example.com", world.namespace());
    let name = format!("widgets.{group}");
    world.grant("main", "", all_on(&["*"])).await;
    let offer = async |versions: &[&str], policy: &str| {
        let mut crd = open_crd(&group, "Widget");
        let template = crd["spec"]["versions"][0].clone();
        crd["spec"]["versions"] = versions
            .iter()
            .map(|version| merged(template.clone(), json!({"name": version, "storage": *version == versions[0]})))
            .collect();
        let subject = json!({"apiVersion": format!("{group}/{}", versions[0]), "kind": "Widget"});
        world
            .offer_probe(
                "main",
                json!({"for": subject}),
                json!({"crds": policy, "config": {"manifest": {"crds": [crd]}}}),
            )
            .await;
    };
    offer(&["v1"], "Skip").await;
    world.api.reaches("WasmController", "main", "UnknownKind").await;
    offer(&["v1"], "Apply").await;
    world.api.ready("WasmController", "main").await;
    offer(&["v2"], "Apply").await;
    assert_says(&world.api.complaint("WasmController", "main", "CRDRefused").await, "objects stored as \"v1\"");
    offer(&["v1"], "Apply").await;
    world.api.ready("WasmController", "main").await;
    offer(&["v2", "v1"], "Apply").await;
    world.api.ready("WasmController", "main").await;
    world.api.delete("WasmController", "main").await;
    until!(!world.api.exists("WasmController", "main").await);
    assert_eq!(world.api.get("CustomResourceDefinition", &name).await["status"]["storedVersions"], json!(["v1", "v2"]));
    assert!(
        world
            .proxy
            .seen(|seen| seen.writes("customresourcedefinitions"))
            .iter()
            .all(|seen| seen.user.ends_with(":main"))
    );
}

#[tokio::test]
async fn no_worker_starts_before_every_cache_has_synced_and_a_late_one_is_reported() {
    let world = World::new().await;
    let held = world.proxy.inject(Fault::Hold, |seen| seen.lists("configmaps"));
    world.probe("a", json!({})).await;
    world.grant("main", world.namespace(), all_on(&["*"])).await;
    world.offer_probe("main", owning_config_maps(), json!({"cacheSyncTimeout": "1s"})).await;
    assert_says(&world.api.complaint("WasmController", "main", "CacheSyncTimeout").await, "ConfigMap");
    assert_eq!(world.engine.runs("a"), 0);
    drop(held);
    world.api.ready("Probe", "a").await;
    world.api.ready("WasmController", "main").await;
}
