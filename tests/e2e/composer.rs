//! The `composer` example.

use crate::prelude::*;

#[tokio::test]
async fn composer_orders_parts_and_follows_a_crd_that_comes_goes_and_comes_again() {
    let world = World::new().await;
    let group = format!("{}.example.com", world.namespace());
    let (crd, widgets) = (open_crd(&group, "Widget"), format!("{group}/v1/Widget"));
    world.install("composer", &[]).await.ok();
    world.grant("composer", world.namespace(), all_on(&["configmaps", "widgets"])).await;
    let counts = async || {
        let page = world.engine.metrics().await;
        (
            page.sum("trimtab_watches_started_total", &[]) - page.sum("trimtab_watches_stopped_total", &[]),
            page.sum("trimtab_informers", &[]),
        )
    };
    // The list in which the engine looked for a rival status owner is soon collected.
    until!(world.proxy.count(|seen| seen.watches("wasmcontrollers") && seen.is_open()), 1);
    let at_first = counts().await;

    let widget = json!({"name": "widget", "object": {"apiVersion": format!("{group}/v1"), "kind": "Widget", "metadata": {"name": "w"}}});
    let settings = json!({"name": "settings", "dependsOn": ["widget"], "object": config_map("settings", "on")});
    let compose = async |parts: Value| world.api.put("Composition", "app", json!({"spec": {"parts": parts}})).await;
    let parts_ready = async || condition(&world.api.get("Composition", "app").await, "PartsReady")["message"].clone();
    compose(json!([settings, widget])).await;
    for round in 0..2 {
        until!(
            condition(&world.api.get("Composition", "app").await, "Ready")["message"]
                .to_string()
                .contains("does not serve Widget")
        );
        assert_eq!(world.api.exists("ConfigMap", "settings").await, round > 0);
        let mut defaulted = crd.clone();
        let unready = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "default": {"observedGeneration": -1}});
        defaulted["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] = json!({"status": unready});
        world.api.apply(&defaulted).await;
        until!(world.api.exists(&widgets, "w").await);
        assert_eq!(
            (parts_ready().await, world.api.exists("ConfigMap", "settings").await),
            (json!("0 of 2 completed"), round > 0)
        );
        world.api.edit(&widgets, "w/status", json!({"status": {"observedGeneration": 1}})).await;
        until!(parts_ready().await, "2 of 2 completed");
        assert_eq!((text_of(&world, "settings").await, counts().await.0), (json!("on"), at_first.0 + 2.0));
        world.api.delete("CustomResourceDefinition", &format!("widgets.{group}")).await;
        until!(!world.api.exists("CustomResourceDefinition", &format!("widgets.{group}")).await);
    }

    compose(json!([settings, merged(widget, json!({"dependsOn": ["settings"]}))])).await;
    assert_says(&world.api.complaint("Composition", "app", "InvalidParts").await, "settings -> widget -> settings");
    compose(json!([])).await;
    world.api.ready("Composition", "app").await;
    assert!(!world.api.exists("ConfigMap", "settings").await);
    world.request_run("Composition", "app").await;
    until!(counts().await, at_first);
    until!(world.proxy.open_watches("widgets"), 0);
}

#[tokio::test]
async fn the_sample_composes_a_note_and_a_config_map() {
    let world = World::new().await;
    for example in ["note", "composer"] {
        world.install(example, &[]).await.ok();
    }
    world.grant("composer", world.namespace(), all_on(&["configmaps", "notes"])).await;
    world
        .kubectl(
            &["apply", "-n", world.namespace(), "-f", "-"],
            include_str!("../../guest-examples/composer/samples/shop.yaml"),
        )
        .await
        .ok();
    world.api.ready("Composition", "shop").await;
    assert_eq!(text_of(&world, "shop-greeting").await, "Welcome");
    assert!(world.api.exists("ConfigMap", "shop-settings").await);
}
