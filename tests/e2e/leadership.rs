//! The lease, standbys and shards.

use rustix::process::Signal;

use crate::prelude::*;

async fn contending(lease: &str, more: &[&str]) -> World {
    let id = format!("--leader-election-id={lease}");
    let flags = [
        "--enable-leader-election",
        "--leader-election-namespace=trimtab-system",
        "--leader-election-identity=first",
        &id,
    ];
    World::with(&[&flags, more].concat()).await
}

async fn lease(world: &World, name: &str) -> Value {
    world.api.within("trimtab-system").get("Lease", name).await["spec"].clone()
}

const STANDBY: [&str; 1] = ["--leader-election-identity=second"];

#[tokio::test]
async fn a_warm_standby_takes_over_from_a_killed_leader_with_no_compile_or_list() {
    let mut world = contending("killed", &[]).await;
    world.install("note", &[]).await.ok();
    world.launch.cache_dir = world.folder.path().join("standby");
    let (standby, proxy) = world.replica(&STANDBY).await;
    until!((proxy.open_watches("notes"), proxy.open_watches("configmaps")), (1, 1));
    let notes = async |text: &str| {
        world.api.put_many(20, |number| object("Note", &format!("n-{number}"), json!({"spec": {"text": text}}))).await
    };
    notes("first").await;
    until!(world.api.count_ready("Note").await, 20);
    assert_eq!(
        (proxy.count(|seen| seen.is_write()), standby.metric("trimtab_compilations_total", &[]).await),
        (0, 1.0)
    );

    proxy.forget();
    world.engine.signal(Signal::KILL);
    notes("second").await;
    until!(world.api.count_ready("Note").await, 20);
    let held = lease(&world, "killed").await;
    assert_eq!((&held["holderIdentity"], &held["leaseTransitions"]), (&json!("second"), &json!(1)));
    assert_eq!(
        (
            proxy.count(|seen| seen.query.contains("limit=") && !seen.user.is_empty()),
            standby.metric("trimtab_compilations_total", &[]).await
        ),
        (0, 1.0)
    );
}

#[tokio::test]
async fn a_leader_that_is_stopped_politely_finishes_its_runs_and_hands_over_at_the_standbys_next_try() {
    // A term of an hour, so that only a release can explain the hand-over.
    let mut world = contending("polite", &["--leader-election-lease-duration=1h"]).await;
    world.start_probe("main", owning_config_maps(), json!({})).await;
    let (standby, proxy) = world.replica(&STANDBY).await;
    let held = world.proxy.inject(Fault::Hold, |seen| seen.writes("configmaps"));
    world.probe("a", json!({"script": [apply("child", "")]})).await;
    held.hit().await;
    world.engine.signal(Signal::TERM);
    until!(world.engine.log().contains("stopping"));
    assert_eq!(lease(&world, "polite").await["holderIdentity"], "first");
    drop(held);
    assert!(world.engine.exit().await.success());
    let released = world.proxy.seen(|seen| seen.writes("leases")).pop().unwrap().at;
    assert_eq!(condition(&world.api.get("Probe", "a").await, "Ready")["status"], "True");
    until!(standby.metric("leader_election_master_status", &[]).await, 1.0);
    assert!(proxy.count(|seen| seen.on("leases") && seen.method == "GET" && seen.at > released) <= 2);
    println!("the standby led {:?} after the release", proxy.seen(|seen| seen.writes("leases"))[0].at - released);
    let announced = async || {
        world
            .api
            .within("trimtab-system")
            .events("LeaderElection")
            .await
            .into_iter()
            .filter(|event| event["involvedObject"]["name"] == "polite")
            .count()
    };
    until!(announced().await >= 2);
}

#[tokio::test]
async fn the_lease_holds_while_writes_are_saturated_and_a_resumed_leader_starts_no_write() {
    let timing = [
        "--leader-election-lease-duration=8s",
        "--leader-election-renew-deadline=6s",
        "--leader-election-retry-period=500ms",
    ];
    let mut world = World::on(shared_cluster(), |launch| launch).await;
    let flags = [
        "--enable-leader-election",
        "--leader-election-namespace=trimtab-system",
        "--leader-election-id=frozen",
        "--leader-election-identity=first",
    ];
    world.launch = world.launch.clone().with(&flags).with(&timing);
    world.restart().await;
    world.start_probe("main", owning_config_maps(), json!({"workers": 64})).await;
    let jam = world.proxy.inject(Fault::Hold, |seen| seen.writes("configmaps"));
    let script = json!({"spec": {"script": [apply("$name-1", ""), apply("$name-2", "")]}});
    world.api.put_many(100, |number| object("Probe", &format!("p-{number}"), script.clone())).await;
    until!(jam.hits(), 64);
    world.proxy.forget();
    until!(world.proxy.count(|seen| seen.writes("leases")) >= 14);

    let (_standby, _proxy) = world.replica(&STANDBY).await;
    world.engine.signal(Signal::STOP);
    drop(jam);
    until!(lease(&world, "frozen").await["holderIdentity"], "second");
    world.proxy.forget();
    world.engine.signal(Signal::CONT);
    assert!(!world.engine.exit().await.success());
    assert_says(&world.engine.log(), "lost the lease");
    assert_eq!(
        world.proxy.count(|seen| seen.is_write() && !seen.on("leases") && !seen.body.contains("LeaderElection")),
        0
    );
    until!(world.api.count_ready("Probe").await, 100);
    assert_eq!(lease(&world, "frozen").await["holderIdentity"], "second");
}

#[tokio::test]
async fn without_leader_election_a_module_runs_on_every_replica() {
    let mut world = contending("everywhere", &["--leader-election-release-on-cancel=false"]).await;
    world.start_probe_for("main", json!({}), json!({})).await;
    world
        .start_probe_for("local", json!({"status": false}), json!({"leaderElection": false, "config": {"quiet": true}}))
        .await;
    let (standby, _proxy) = world.replica(&STANDBY).await;
    world.script("led", json!([])).await;
    world.probe_for("local", "everywhere", json!({})).await;
    until!((world.engine.runs("everywhere"), standby.runs("everywhere")), (1, 1));
    assert_eq!(standby.runs("led"), 0);
    standby.signal(Signal::KILL);
    world.engine.signal(Signal::INT);
    world.engine.exit().await;
    assert_eq!(lease(&world, "everywhere").await["holderIdentity"], "first");
}

#[tokio::test]
async fn two_shards_divide_the_wasmcontrollers_each_with_its_own_lease() {
    let world = contending("sharded", &["--watch-label-selector=!sharding.fluxcd.io/key"]).await;
    let (shard, _proxy) = world.replica(&["--watch-label-selector=sharding.fluxcd.io/key=shard1"]).await;
    for name in ["stays", "moves"] {
        world.start_probe_for(name, json!({"finalizer": true}), json!({})).await;
    }
    world
        .api
        .edit("WasmController", "moves", json!({"metadata": {"labels": {"sharding.fluxcd.io/key": "shard1"}}}))
        .await;
    until!(world.engine.metric("trimtab_controllers_stopped_total", &["/moves/"]).await, 1.0);
    for name in ["stays", "moves"] {
        world.probe_for(name, name, json!({})).await;
        world.api.ready("Probe", name).await;
    }
    until!(
        [world.engine.runs("stays"), world.engine.runs("moves"), shard.runs("stays"), shard.runs("moves")],
        [1, 0, 0, 1]
    );
    let leases = world.api.within("trimtab-system").names("Lease").await;
    assert_eq!(leases.iter().filter(|name| name.starts_with("sharded-") && name.len() == 16).count(), 2);
}
