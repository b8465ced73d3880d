//! A crash after any write leads to the same result as no crash.

use trimtab_tests::{
    chaos::{Chaos, FAULTS},
    program,
    proxy::Seen,
};

use crate::prelude::*;

fn is_controllers_write(seen: &Seen) -> bool {
    seen.is_write() && !seen.user.is_empty() && !seen.on("events")
}

/// Takes a parent through creation, a bad spec, its correction and deletion, with `fault` on the
/// write of that number. Gives the children after each stage, and how often each was made.
async fn life(
    world: &mut World,
    far: &trimtab_tests::api::Api,
    fault: Option<(Fault, usize)>,
) -> (Vec<Vec<String>>, usize) {
    world.engine.idle().await;
    world.proxy.forget();
    let rule = fault.map(|(fault, number)| {
        let count = std::sync::atomic::AtomicUsize::new(0);
        world.proxy.inject(fault, move |seen| {
            is_controllers_write(seen) && count.fetch_add(1, std::sync::atomic::Ordering::SeqCst) == number
        })
    });
    let mut must_kill = matches!(fault, Some((Fault::HoldReply, _)));
    let remote = merged(apply("far", "1"), json!({"apply": {"metadata": {"namespace": far.namespace}}}));
    let secret = json!({"apply": object("Secret", "undeclared", json!({}))});
    let stages = [
        (json!([apply("near", "1"), remote, secret]), "Succeeded"),
        (json!([{"prune": true}, apply("NOT_A_NAME", "")]), "Invalid"),
        (json!([{"prune": true}, remote]), "Succeeded"),
        (json!(null), ""),
    ];
    let (mut states, mut uids) = (Vec::new(), std::collections::HashSet::new());
    for (script, reason) in stages {
        if script.is_null() {
            world.api.delete("Probe", "a").await
        } else {
            drop(world.probe("a", json!({"quiet": true, "script": script})).await)
        }
        until!({
            if must_kill && rule.as_ref().is_some_and(|rule| rule.hits() > 0) {
                must_kill = false;
                world.restart().await;
            }
            let parent = world.api.get("Probe", "a").await;
            let ready = condition(&parent, "Ready");
            let reached = ready["reason"].as_str().unwrap_or_default() == reason
                && ready["observedGeneration"] == parent["metadata"]["generation"];
            reached && !(must_kill && rule.as_ref().is_some_and(|rule| rule.hits() > 0))
        });
        let children =
            [world.api.list("ConfigMap").await, world.api.list("Secret").await, far.list("ConfigMap").await].concat();
        uids.extend(children.iter().map(|child| child["metadata"]["uid"].to_string()));
        states.push(children.iter().map(|child| format!("{} {}", child["metadata"]["name"], child["data"])).collect());
    }
    assert!(rule.is_none_or(|rule| rule.hits() == 1));
    (states, uids.len())
}

#[tokio::test]
async fn a_kill_or_a_dropped_reply_after_each_write_in_turn_ends_in_the_same_state() {
    let (mut world, far) = (World::new().await, new_namespace(shared_cluster()).await);
    world.grant("main", &far.namespace, all_on(&["*"])).await;
    // Without retries of the bad spec, the number of writes is fixed.
    let spec = json!({"scope": {"namespaces": [world.namespace(), far.namespace]}, "retry": {"baseDelay": "1s"}});
    world.start_probe("main", merged(owning_config_maps(), json!({"finalizer": true})), spec).await;
    let undisturbed = life(&mut world, &far, None).await;
    let writes = world.proxy.count(is_controllers_write);
    assert_eq!(life(&mut world, &far, None).await, undisturbed);
    let writes = writes.min(world.proxy.count(is_controllers_write));
    assert!(writes >= 12 && undisturbed.1 == 3 && undisturbed.0[3].is_empty(), "{writes} {undisturbed:?}");
    for fault in [Fault::HoldReply, Fault::DropReply] {
        for number in 0..writes {
            assert_eq!(life(&mut world, &far, Some((fault, number))).await, undisturbed, "{fault:?} at write {number}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn after_chaos_the_cluster_equals_the_specs() {
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut chaos = Chaos::begin(&program("trimtab"), seed).await;
    for fault in FAULTS {
        chaos.round(&[fault]).await;
    }
    for _ in 0..10 {
        chaos.round(&FAULTS).await;
    }
    chaos.verify().await;
}

#[tokio::test]
async fn a_child_whose_reply_was_lost_is_found_although_the_watch_lags() {
    let (world, far) = (World::new().await, new_namespace(shared_cluster()).await);
    world.grant("main", &far.namespace, all_on(&["*"])).await;
    world.start_probe("main", json!({}), json!({"scope": {"namespaces": [world.namespace(), far.namespace]}})).await;
    let _lag = world.proxy.inject(Fault::DelayEvents, |seen| seen.on("configmaps"));
    let remote = attempt(merged(apply("$name", ""), json!({"apply": {"metadata": {"namespace": far.namespace}}})));
    for name in ["deleted", "pruned"] {
        let _lost = world.proxy.inject(Fault::DropReply, |seen| seen.writes("configmaps"));
        assert_eq!(world.script(name, json!([remote])).await, json!(["Unavailable"]));
    }
    assert_eq!(far.names("ConfigMap").await.len(), 2);
    world.api.delete("Probe", "deleted").await;
    world.script("pruned", json!([{"prune": true}])).await;
    until!(!world.api.exists("Probe", "deleted").await);
    assert!(far.names("ConfigMap").await.is_empty());
}

#[tokio::test]
async fn a_status_that_landed_unseen_is_corrected_when_the_watch_brings_it() {
    let world = World::probing(json!({})).await;
    world.script("a", json!([{"get": named("Secret", "a"), "options": {"live": true}, "pick": "/none"}])).await;
    let runs = world.runs("a").await;
    let lag = world.proxy.inject(Fault::DelayEvents, |seen| seen.on("probes"));
    let _failing = world.proxy.inject_times(1, Fault::Answer(500), |seen| seen.on("secrets/a"));
    let _unseen = world.proxy.inject_times(1, Fault::CommitThenAnswer(504), |seen| seen.writes("probes/a"));
    world.api.put("Secret", "a", json!({})).await;
    until!(world.engine.runs("a") >= runs + 2);
    assert_eq!(condition(&world.api.get("Probe", "a").await, "Ready")["status"], "False");
    drop(lag);
    world.api.ready("Probe", "a").await;
}

#[tokio::test]
async fn a_parent_that_vanishes_with_its_finalizer_on_leaks_no_child() {
    let (world, far) = (World::new().await, new_namespace(shared_cluster()).await);
    world.grant("main", &far.namespace, all_on(&["*"])).await;
    world.start_probe("main", json!({}), json!({"scope": {"namespaces": [world.namespace(), far.namespace]}})).await;
    world
        .script("a", json!([merged(apply("far", ""), json!({"apply": {"metadata": {"namespace": far.namespace}}}))]))
        .await;
    // To the engine, this is a delete that overtook the finalizer.
    let expired = world.proxy.inject(Fault::Answer(410), |seen| seen.watches("probes"));
    let listing = world.proxy.inject(Fault::Hold, |seen| seen.lists("probes"));
    world.proxy.cut_watches();
    listing.hit().await;
    world.api.edit("Probe", "a", json!({"metadata": {"finalizers": null}})).await;
    world.api.delete("Probe", "a").await;
    drop((expired, listing));
    until!(!far.exists("ConfigMap", "far").await);
}

#[tokio::test]
async fn a_conflict_on_a_delete_is_not_taken_for_success() {
    let world = World::probing(owning_config_maps()).await;
    world.script("a", json!([apply("child", "")])).await;
    let conflict = world.proxy.inject_times(1, Fault::Answer(409), |seen| seen.method == "DELETE");
    world.script("a", json!([{"prune": true}])).await;
    assert!(conflict.hits() == 1 && !world.api.exists("ConfigMap", "child").await);
}
