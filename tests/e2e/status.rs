//! Conditions, and writing the status safely.

use crate::prelude::*;

fn types(object: &Value) -> Vec<&str> {
    object["status"]["conditions"]
        .as_array()
        .unwrap()
        .iter()
        .map(|condition| condition["type"].as_str().unwrap())
        .collect()
}

#[tokio::test]
async fn each_outcome_replaces_what_the_one_before_left() {
    let world = World::probing(json!({})).await;
    let endings = [
        ("failed", "Failed", vec!["Ready"], None),
        ("stalled", "Stalled", vec!["Stalled", "Ready"], Some(2)),
        ("waiting", "Progressing", vec!["Reconciling", "Ready"], Some(2)),
        ("done", "Succeeded", vec!["Ready"], Some(4)),
    ];
    for (ending, reason, expected, observed) in endings {
        world.probe("a", json!({"scriptEnds": {"as": ending}})).await;
        let stored = world.api.reaches("Probe", "a", reason).await;
        assert_eq!((types(&stored), stored["status"]["observedGeneration"].as_i64()), (expected, observed));
        assert_eq!(condition(&stored, "Ready")["status"] == "True", ending == "done");
    }
    until!(world.api.events("Stalled").await.first().map(|event| event["type"].clone()), Some(json!("Warning")));
    assert_eq!(world.engine.metric("controller_runtime_terminal_reconcile_errors_total", &["/main/"]).await, 1.0);
    world.probe("a", json!({"scriptEnds": {"as": "failed", "reason": "not a word", "message": "why"}})).await;
    assert_eq!(world.api.complaint("Probe", "a", "Failed").await, "not a word: why");
}

#[tokio::test]
async fn the_host_stamps_conditions_and_keeps_other_writers() {
    let world = World::probing(json!({"conditions": {"owned": ["Synced"]}})).await;
    let script = |message: &str| json!([{"condition": ["Synced", true, "Fine", message]}]);
    world.script("a", script("first")).await;
    world.proxy.forget();
    world.api.edit("Probe", "a", json!({"metadata": {"labels": {"poked": "1"}}})).await;
    until!(world.runs("a").await, 2);
    assert_eq!(world.proxy.count(|seen| seen.is_write()), 0);

    let held = world.proxy.inject_times(1, Fault::Hold, |seen| seen.writes("probes/a"));
    world.probe("a", json!({"script": script("second")})).await;
    held.hit().await;
    let mut conditions = world.api.get("Probe", "a").await["status"]["conditions"].as_array().unwrap().clone();
    conditions.iter_mut().for_each(|condition| condition["lastTransitionTime"] = "2020-01-01T00:00:00Z".into());
    let foreign =
        json!({"type": "Foreign", "status": "True", "message": "theirs", "lastUpdateTime": "2020-01-01T00:00:00Z"});
    conditions.push(foreign.clone());
    world.api.edit("Probe", "a/status", json!({"status": {"conditions": conditions}})).await;
    world.probe("a", json!({"script": [apply("next", ""), script("third")[0]]})).await;
    let next_run = world.proxy.inject(Fault::Hold, |seen| seen.writes("configmaps"));
    drop(held);
    next_run.hit().await;
    let stored = world.api.get("Probe", "a").await;
    let ready = condition(&stored, "Ready");
    assert_eq!((&stored["metadata"]["generation"], &ready["observedGeneration"]), (&json!(3), &json!(2)));
    assert_eq!(
        (&ready["lastTransitionTime"], condition(&stored, "Foreign")),
        (&json!("2020-01-01T00:00:00Z"), &foreign)
    );
}

#[tokio::test]
async fn a_condition_that_another_writer_changed_conflicts_unless_it_is_owned() {
    for (owned, reason) in [(json!([]), "ConditionConflict"), (json!(["Shared"]), "Succeeded")] {
        let world = World::new().await;
        world.start_probe("main", json!({"conditions": {"owned": owned}}), json!({"retry": {"baseDelay": "1h"}})).await;
        let held = world.proxy.inject_times(1, Fault::Hold, |seen| seen.writes("probes/a"));
        world.probe("a", json!({"script": [{"condition": ["Shared", true, "Ours", ""]}]})).await;
        held.hit().await;
        world
            .api
            .edit(
                "Probe",
                "a/status",
                json!({"status": {"conditions": [{"type": "Shared", "status": "False", "reason": "Theirs"}]}}),
            )
            .await;
        drop(held);
        let stored = world.api.reaches("Probe", "a", reason).await;
        assert_eq!(condition(&stored, "Shared")["reason"], if reason == "Succeeded" { "Ours" } else { "Theirs" });
    }
}

#[tokio::test]
async fn the_echo_of_an_own_status_write_causes_no_run_and_anything_slipped_in_ahead_of_it_does() {
    let world = World::probing(json!({"for": {"predicates": ["any"]}, "finalizer": true})).await;
    let counter = json!([{"value": "$random"}]);
    world.script("counter", counter.clone()).await;
    world.script("witness", json!([])).await;
    assert_eq!(world.runs("counter").await, 1);

    for (name, edit) in [
        ("spec", json!({"spec": {"more": 1}})),
        ("label", json!({"metadata": {"labels": {"more": "1"}}})),
        ("deletion", json!(null)),
    ] {
        let held = world.proxy.inject_times(1, Fault::Hold, |seen| seen.writes("status"));
        world.probe(name, json!({"script": counter})).await;
        held.hit().await;
        // The watch must not be what brings the news.
        let _lag = world.proxy.inject(Fault::DelayEvents, |seen| seen.on("probes"));
        if edit.is_null() {
            world.api.delete("Probe", name).await
        } else {
            drop(world.api.edit("Probe", name, edit).await)
        }
        drop(held);
        until!(world.engine.runs(name) >= 2);
    }

    // A run that has nothing to write is no different.
    world.script("no-op", json!([{"get": named("ConfigMap", "absent"), "options": {"live": true}}])).await;
    let (runs, held) =
        (world.runs("no-op").await, world.proxy.inject_times(1, Fault::Hold, |seen| seen.on("configmaps/absent")));
    world.api.edit("Probe", "no-op", json!({"metadata": {"labels": {"poked": "1"}}})).await;
    held.hit().await;
    world.api.edit("Probe", "no-op", json!({"spec": {"more": 1}})).await;
    drop(held);
    world.api.ready("Probe", "no-op").await;
    assert_eq!(world.runs("no-op").await, runs + 2);
}

#[tokio::test]
async fn flush_writes_before_the_run_ends_and_does_not_vouch_for_it() {
    let world = World::probing(owning_config_maps()).await;
    let held = world.proxy.inject(Fault::Hold, |seen| seen.writes("configmaps"));
    world
        .probe("a", json!({"script": [{"status": {"phase": "calling"}}, {"flush": true}, apply("outside", "")]}))
        .await;
    held.hit().await;
    let stored = world.api.get("Probe", "a").await;
    assert_eq!(
        (&stored["status"]["phase"], &condition(&stored, "Ready")["status"]),
        (&json!("calling"), &json!("Unknown"))
    );
    drop(held);
    let stored = world.api.ready("Probe", "a").await;
    assert_eq!((types(&stored), &stored["status"]["phase"]), (vec!["Ready"], &json!(null)));
}

#[tokio::test]
async fn a_status_field_that_the_schema_lacks_is_reported_once_and_not_written_again() {
    let world = World::new().await;
    let group = format!("{}.example.com", world.namespace());
    let mut crd = open_crd(&group, "Widget");
    let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let status = json!({"type": "object", "properties": {"conditions": {"type": "array", "items": anything}, "observedGeneration": {"type": "integer"}}});
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "properties": {"status": status}});
    world.api.apply(&crd).await;
    let (widget, path) = (json!({"apiVersion": format!("{group}/v1"), "kind": "Widget"}), format!("{group}/v1/Widget"));
    world.start_probe("main", json!({"for": widget}), json!({"config": {"script": [{"value": "$random"}]}})).await;
    world.api.apply(&merged(widget, json!({"metadata": {"name": "a"}}))).await;
    until!(world.api.events("StatusFieldDropped").await.len(), 1);
    for poke in 1..=3 {
        world.api.edit(&path, "a", json!({"metadata": {"labels": {"poke": poke.to_string()}}})).await;
        until!(world.engine.runs("a") > poke);
    }
    assert_eq!(
        (world.proxy.count(|seen| seen.writes("widgets")), world.engine.lines("has no status.results").len()),
        (1, 1)
    );
}

#[tokio::test]
async fn annotations_request_force_and_pause_runs_whatever_the_predicates() {
    let world = World::probing(json!({"for": {"predicates": ["generation"]}})).await;
    let annotate = async |annotations: Value| {
        world.api.edit("Probe", "a", json!({"metadata": {"annotations": annotations}})).await
    };
    assert_eq!(world.script("a", json!([{"context": true, "pick": "/force"}])).await, json!([false]));
    annotate(json!({"other": "1"})).await;
    annotate(json!({"reconcile.fluxcd.io/requestedAt": "t1", "reconcile.fluxcd.io/forceAt": "t1"})).await;
    until!(world.api.get("Probe", "a").await["status"]["lastHandledForceAt"], "t1");
    assert_eq!((world.results("a").await, world.runs("a").await), (json!([true]), 2));
    world.request_run("Probe", "a").await;
    assert_eq!(world.results("a").await, json!([false]));

    annotate(json!({"trimtab.dev/paused": "true"})).await;
    world.probe("a", json!({"script": [{"value": "resumed"}]})).await;
    world.script("witness", json!([])).await;
    world.engine.idle().await;
    assert_eq!(world.results("a").await, json!([false]));
    annotate(json!({"trimtab.dev/paused": null})).await;
    until!(world.results("a").await, json!(["resumed"]));
}
