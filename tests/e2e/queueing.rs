//! Fights, fairness, retries and delays.

use crate::prelude::*;

#[tokio::test]
async fn a_fight_is_slowed_and_explained_and_ends_by_itself() {
    let world = World::new().await;
    world.api.apply(&config_map("contested", "")).await;
    for side in ["left", "right"] {
        world.start_probe_for(side, json!({}), json!({})).await;
        world.probe_for(side, side, json!({"quiet": true, "script": [{"patch": named("ConfigMap", "contested"), "body": {"data": {"text": side}}}]})).await;
    }
    let complaints = async || {
        world
            .api
            .list("Probe")
            .await
            .iter()
            .filter_map(|probe| condition(probe, "Throttled")["message"].as_str().map(String::from))
            .collect::<Vec<_>>()
    };
    until!(complaints().await.iter().any(|complaint| complaint.contains("contested")));
    world.proxy.forget();
    until!(world.proxy.count(|seen| seen.writes("configmaps")) >= 6);
    let writes = world.proxy.seen(|seen| seen.writes("configmaps"));
    assert!((writes[5].at - writes[0].at).as_secs_f64() >= 3.5, "six writes came too quickly");
    assert!(!world.api.events("Fight").await.is_empty());

    world.api.delete("Probe", "left").await;
    until!((text_of(&world, "contested").await, complaints().await.len()), (json!("right"), 0));
}

#[tokio::test]
async fn many_children_or_quick_edits_are_no_fight_and_the_gate_turns_throttling_off() {
    let world = World::probing(owning_config_maps()).await;
    world.script("wide", json!([{"repeat": 200, "do": [apply("child-$i", "")]}])).await;
    for edit in 0..30 {
        world.script("edited", json!([apply("edited", &edit.to_string())])).await;
    }
    assert_eq!((world.runs("wide").await, world.engine.metric("trimtab_throttled_runs_total", &[]).await), (1, 0.0));

    let world = World::with(&["--feature-gates=FightThrottling=false"]).await;
    world.start_probe("main", owning_config_maps(), json!({})).await;
    world.script("a", json!([apply("child", "wanted")])).await;
    for _ in 0..40 {
        world.api.edit("ConfigMap", "child", json!({"data": {"text": "drift"}})).await;
        until!(text_of(&world, "child").await, "wanted");
    }
    assert_eq!(world.engine.metric("trimtab_throttled_runs_total", &[]).await, 0.0);
}

#[tokio::test]
async fn new_work_goes_ahead_of_a_restart_backlog_which_still_drains_under_constant_edits() {
    let mut world = World::with(&["--log-level=info"]).await;
    // Each run asks the server, so that the backlog lasts and the proxy sees the order.
    let marking =
        json!({"config": {"quiet": true, "script": [{"get": named("ConfigMap", "$name"), "options": {"live": true}}]}});
    world.start_probe_for("main", json!({"status": false}), marking).await;
    world.start_probe_for("second", json!({}), json!({})).await;
    world.engine.kill().await;
    world
        .api
        .put_many(5000, |number| {
            object("Probe", &format!("old-{number}"), json!({"metadata": {"labels": {"for": "main"}}}))
        })
        .await;
    let gate = world.proxy.inject(Fault::Hold, |seen| seen.path.contains("/configmaps/"));
    world.restart().await;
    until!(gate.hits(), 8);
    world.probe_for("second", "other", json!({})).await;
    world.api.ready("Probe", "other").await;
    world.probe("new", json!({})).await;
    until!(world.engine.metric("workqueue_depth", &["/main/", "\"0\""]).await, 1.0);
    drop(gate);

    let (mut edit, order) = (0, || world.proxy.seen(|seen| seen.path.contains("/configmaps/")));
    for reached in [1000, 2000, 3000, 4000, 5000] {
        until!({
            edit += 1;
            world
                .api
                .put_many(10, |number| {
                    object(
                        "Probe",
                        &format!("hot-{number}"),
                        json!({"metadata": {"labels": {"for": "main"}}, "spec": {"edit": edit}}),
                    )
                })
                .await;
            order().iter().filter(|seen| seen.path.contains("/old-")).count() >= reached
        });
    }
    assert!(order().iter().position(|seen| seen.path.ends_with("/new")).unwrap() < 50);
}

#[tokio::test]
async fn no_object_is_in_two_runs_at_once_even_across_a_reload() {
    let world = World::probing(json!({})).await;
    let held = world.proxy.inject(Fault::Hold, |seen| seen.on("configmaps/gate"));
    let gated =
        |edit: u32| json!({"edit": edit, "script": [{"get": named("ConfigMap", "gate"), "options": {"live": true}}]});
    world.probe("a", gated(0)).await;
    held.hit().await;
    for edit in 1..5 {
        world.probe("a", gated(edit)).await;
    }
    world.put_module("probe.wasm", &variant("probe", 1));
    until!(world.api.events("Reloaded").await.len(), 1);
    world.script("witness", json!([])).await;
    assert_eq!(held.hits(), 1);
    drop(held);
    world.api.ready("Probe", "a").await;
    assert_eq!(world.runs("a").await, 2);
}

#[tokio::test]
async fn extreme_delays_neither_spin_nor_crash_and_back_off_belongs_to_the_uid() {
    let world = World::new().await;
    world.start_probe("main", json!({}), json!({"retry": {"baseDelay": "1h", "maxDelay": "1h"}})).await;
    let marked = json!([{"get": named("ConfigMap", "$name"), "options": {"live": true}}]);
    world.probe("zero", json!({"script": marked, "scriptEnds": {"afterMs": 0}})).await;
    world.probe("never", json!({"scriptEnds": {"afterMs": u64::MAX.to_string()}})).await;
    until!(world.engine.runs("zero") >= 6);
    assert!(
        world
            .proxy
            .seen(|seen| seen.on("configmaps/zero"))
            .windows(2)
            .all(|pair| (pair[1].at - pair[0].at).as_millis() >= 90)
    );
    world.api.ready("Probe", "never").await;

    let failing = json!({"script": [{"value": "$attempt"}], "scriptEnds": {"as": "failed"}});
    for _ in 0..2 {
        world.probe("failing", failing.clone()).await;
        assert_eq!(world.api.reaches("Probe", "failing", "Failed").await["status"]["results"], json!(["1"]));
        world.api.delete("Probe", "failing").await;
    }
    assert_eq!(world.engine.runs("never"), 1);
}

#[tokio::test]
async fn retries_are_bounded_and_begin_again_with_the_next_change() {
    let world = World::with(&["--min-retry-delay=200ms"]).await;
    world.start_probe("main", json!({}), json!({"retry": {"maxRetries": 2}})).await;
    for round in 1..=2 {
        world
            .probe("a", json!({"round": round, "script": [{"value": "$attempt"}], "scriptEnds": {"as": "failed"}}))
            .await;
        until!(world.engine.runs("a"), 3 * round);
        assert_eq!(world.results("a").await, json!(["3"]));
        assert_eq!(world.engine.metric("workqueue_retries_total", &["/main/"]).await, 2.0 * round as f64);
    }
    let attempts = world.proxy.seen(|seen| seen.writes("probes/a"));
    assert!((attempts[2].at - attempts[0].at).as_millis() >= 600);
}

#[tokio::test]
async fn the_longest_delay_and_the_shared_rate_bound_retries() {
    let world = World::with(&["--min-retry-delay=1ms", "--max-retry-delay=2ms"]).await;
    let failing = json!({"script": [{"value": "$attempt"}], "scriptEnds": {"as": "failed"}});
    world.start_probe_for("quick", json!({}), json!({"retry": {"maxRetries": 30}})).await;
    world.probe_for("quick", "a", failing.clone()).await;
    // Doubling without end would take days.
    until!(world.engine.runs("a"), 31);

    world.start_probe_for("slow", json!({}), json!({"retry": {"maxRetries": 3, "qps": 1, "burst": 1}})).await;
    world.probe_for("slow", "b", failing).await;
    until!(world.results("b").await, json!(["4"]));
    let attempts = world.proxy.seen(|seen| seen.writes("probes/b"));
    assert!((attempts[3].at - attempts[0].at).as_millis() >= 2000);
}
