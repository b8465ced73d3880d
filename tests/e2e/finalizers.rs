//! Finalizers, and the way out for each.

use crate::prelude::*;

async fn finalizers(world: &World, name: &str) -> Vec<String> {
    serde_json::from_value(world.api.get("Probe", name).await["metadata"]["finalizers"].clone()).unwrap_or_default()
}

fn finalizing() -> Value {
    json!({"finalizer": true})
}

#[tokio::test]
async fn finalize_is_called_until_it_is_done_and_a_foreign_finalizer_added_mid_write_survives() {
    let world = World::probing(finalizing()).await;
    let adding = world.proxy.inject_times(1, Fault::Hold, |seen| seen.writes("probes/a"));
    world.probe("a", json!({"finalizeEnds": {"as": "waiting", "message": "draining"}})).await;
    adding.hit().await;
    world.api.edit("Probe", "a", json!({"metadata": {"finalizers": ["example.com/theirs"]}})).await;
    drop(adding);
    world.api.ready("Probe", "a").await;
    assert_eq!(finalizers(&world, "a").await.len(), 2);

    world.api.delete("Probe", "a").await;
    assert_eq!(world.api.complaint("Probe", "a", "Progressing").await, "draining");
    world.probe("a", json!({})).await;
    until!(finalizers(&world, "a").await, ["example.com/theirs"]);
    assert!(!world.engine.lines("finalizing: deleted").is_empty());
}

#[tokio::test]
async fn an_object_that_stops_matching_is_finalized_also_if_the_engine_was_down() {
    let selectors =
        json!({"labelSelector": "for=main", "annotationSelector": "!skip", "fieldSelector": "spec.mode!=off"});
    let mut world = World::probing(json!({"finalizer": true, "for": selectors})).await;
    let edits = [
        json!({"metadata": {"labels": null}}),
        json!({"metadata": {"annotations": {"skip": ""}}}),
        json!({"spec": {"mode": "off"}}),
    ];
    for (number, edit) in edits.into_iter().enumerate() {
        let name = format!("p-{number}");
        world.script(&name, json!([])).await;
        if number == 2 {
            assert_eq!(world.engine.lines("finalizing: unselected").len(), 2);
            world.engine.kill().await;
        }
        world.api.edit("Probe", &name, edit).await;
        if number == 2 {
            world.restart().await;
        }
        until!(
            finalizers(&world, &name).await.is_empty()
                && world.engine.lines("finalizing: unselected").iter().any(|line| line["name"] == name)
        );
    }
}

#[tokio::test]
async fn an_object_that_leaves_the_scope_is_handed_on_with_its_children_and_never_finalized() {
    let mut world = World::new().await;
    for side in ["left", "right"] {
        let spec =
            json!({"scope": {"labelSelector": format!("for={side}")}, "config": {"script": [apply("child", side)]}});
        world.start_probe(side, merged(finalizing(), owning_config_maps()), spec).await;
    }
    for (side, engine_is_down) in [("left", false), ("right", false), ("left", true)] {
        if engine_is_down {
            assert!(world.engine.lines("finalizing").is_empty());
            world.engine.kill().await;
        }
        world.probe_for(side, "a", json!({})).await;
        if engine_is_down {
            world.restart().await;
        }
        until!(text_of(&world, "child").await, side);
        until!(matches!(&finalizers(&world, "a").await[..], [only] if only.contains(side)));
    }
    assert!(world.engine.lines("finalizing").is_empty());
}

#[tokio::test]
async fn the_deletion_policy_is_carried_out_also_if_the_engine_was_down() {
    let mut world = World::new().await;
    for (name, policy) in [("waits", "Wait"), ("orphans", "Orphan")] {
        world.start_probe_for(name, finalizing(), json!({"deletionPolicy": policy})).await;
        world.probe_for(name, name, json!({})).await;
        world.api.ready("Probe", name).await;
    }
    world.engine.kill().await;
    world.api.delete("WasmController", "").await;
    world.restart().await;
    until!(!world.api.exists("WasmController", "orphans").await);
    assert!(world.api.exists("Probe", "orphans").await && finalizers(&world, "orphans").await.is_empty());

    assert_says(
        &world.api.complaint("WasmController", "waits", "FinalizersHeld").await,
        &format!("Probe {}/waits", world.namespace()),
    );
    world.probe_for("waits", "late", json!({})).await;
    world.api.reaches("Probe", "late", "Terminating").await;
    world.api.delete("Probe", "waits").await;
    until!(!world.api.exists("WasmController", "waits").await);
    assert_eq!(
        (world.api.names("Probe").await, world.engine.lines("finalizing").len()),
        (vec!["late".into(), "orphans".into()], 1)
    );
}

#[tokio::test]
async fn an_upgrade_strips_nothing_and_strands_nothing() {
    let world = World::probing(finalizing()).await;
    world.script("a", json!([])).await;
    world.offer_probe("main", json!({"name": "renamed"}), json!({})).await;
    assert_says(&world.api.complaint("WasmController", "main", "FinalizersHeld").await, "lacks the controller probe");
    world.start_probe("main", json!({"finalizer": false}), json!({})).await;
    world.request_run("Probe", "a").await;
    assert_eq!(finalizers(&world, "a").await.len(), 1);
    world.api.delete("Probe", "a").await;
    until!(!world.api.exists("Probe", "a").await);
}

#[tokio::test]
async fn a_parents_namespace_finishes_deleting_and_so_does_the_controllers_own_after_uninstall_orphan() {
    let (world, parents, others) =
        (World::new().await, new_namespace(shared_cluster()).await, new_namespace(shared_cluster()).await);
    world.grant("main", "", all_on(&["*"])).await;
    world
        .start_probe("main", finalizing(), json!({"scope": {"namespaces": [parents.namespace, others.namespace]}}))
        .await;
    for place in [&parents, &others] {
        place.put("Probe", "a", json!({"spec": {}})).await;
        place.ready("Probe", "a").await;
    }
    parents.delete("Namespace", &parents.namespace).await;
    until!(!parents.exists("Namespace", &parents.namespace).await);

    world.api.delete("Namespace", world.namespace()).await;
    assert_says(&world.api.complaint("WasmController", "main", "FinalizersStuck").await, "--orphan");
    world.trimtab(&["uninstall", "main", "-n", world.namespace(), "--orphan"]).await.ok();
    until!(!world.api.exists("Namespace", world.namespace()).await);
    assert!(others.get("Probe", "a").await["metadata"]["finalizers"].is_null());
}
