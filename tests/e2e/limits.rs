//! What a guest can take, and what happens when it asks for more.

use trimtab_tests::misbehave;

use crate::{prelude::*, raw_guest::raw_guest};

/// The manual's bound for guests' memory, with the defaults, in MiB.
const GUEST_MEMORY_BOUND: f64 = 1024.0 + 352.0 * 4.0;

fn slow_retries(limits: Value) -> Value {
    json!({"limits": limits, "retry": {"baseDelay": "1h", "maxDelay": "1h"}})
}

#[tokio::test]
async fn a_guest_that_traps_spins_recurses_or_allocates_fails_that_run_alone() {
    let world = World::new().await;
    world.start_probe("main", json!({}), slow_retries(json!({"cpuTime": "500ms", "memory": "16Mi"}))).await;
    let cases = [
        ("trap", "Panic", "the module trapped"),
        ("spin", "TimeLimit", "500ms of CPU time"),
        ("recurse", "Panic", "the module "),
        ("allocate", "LimitExceeded", "16Mi of memory"),
    ];
    for (step, reason, cause) in cases {
        world.probe(step, json!({"script": [{step: true}]})).await;
        assert_says(&world.api.complaint("Probe", step, reason).await, cause);
        assert_eq!(world.script("healthy", json!([{"value": step}])).await, json!([step]));
    }
    assert_eq!(world.engine.metric("controller_runtime_reconcile_panics_total", &[]).await, 2.0);
    assert_eq!(world.engine.metric("controller_runtime_reconcile_timeouts_total", &[]).await, 1.0);
    until!(world.api.events("TimeLimit").await.len(), 1);
}

#[tokio::test]
async fn one_memory_many_memories_and_a_table_all_stop_at_the_same_budget() {
    let world = World::new().await;
    let grow = |memory: &str| format!("(drop (memory.grow {memory} (i32.const 40)))");
    let cases = [
        ("one", String::new(), grow("0").repeat(3)),
        ("many", "(memory $b 0) (memory $c 0)".into(), ["0", "$b", "$c"].map(grow).concat()),
        ("table", "(table $t 0 funcref)".into(), "(drop (table.grow $t (ref.null func) (i32.const 1000000)))".into()),
    ];
    for (name, definitions, body) in cases {
        world.put_module(name, &raw_guest("", &definitions, &body));
        let spec = |memory: &str| json!({"module": {"file": {"path": name}}, "scope": {"labelSelector": format!("for={name}")}, "limits": {"memory": memory}});
        world.start_probe(name, json!({}), spec("6Mi")).await;
        world.probe_for(name, name, json!({})).await;
        assert_says(&world.api.complaint("Probe", name, "LimitExceeded").await, "6Mi of memory");
        world.start_probe(name, json!({}), spec("9Mi")).await;
        world.api.ready("Probe", name).await;
    }
}

#[tokio::test]
async fn each_run_has_a_fresh_instance_and_memory_is_flat_over_twenty_thousand_runs() {
    let world = World::with(&["--log-level=info"]).await;
    world.start_probe("main", json!({}), json!({})).await;
    assert_eq!(world.script("counter", json!([{"count": 1}, {"count": 1}])).await, json!([1, 2]));
    assert_eq!(world.script("counter", json!([{"count": 1}])).await, json!([1]));

    let again = json!({"spec": {"quiet": true, "scriptEnds": {"afterMs": 0}}});
    world.api.put_many(200, |number| object("Probe", &format!("busy-{number}"), again.clone())).await;
    let runs = async || world.engine.metric("controller_runtime_reconcile_total", &["/main/"]).await;
    until!(runs().await > 2000.0);
    let early = world.engine.memory();
    for reached in [7000.0, 12_000.0, 17_000.0, 22_000.0] {
        until!(runs().await > reached);
    }
    let grown = world.engine.memory() - early;
    assert!(grown < 8.0, "20,000 runs took {grown} MiB");
}

#[tokio::test]
async fn all_runs_together_stay_within_the_engines_memory_and_small_guests_still_run() {
    let world = World::with(&["--max-guest-memory=16Mi"]).await;
    world.start_probe("main", json!({}), slow_retries(json!({}))).await;
    world.probe("greedy", json!({"script": [{"allocate": true}]})).await;
    assert_says(&world.api.complaint("Probe", "greedy", "Unavailable").await, "--max-guest-memory");
    assert_eq!(world.script("small", json!([{"value": 1}])).await, json!([1]));
}

#[tokio::test]
async fn spinning_and_stuck_guests_all_end_while_the_lease_renews_and_a_healthy_controller_progresses() {
    let election =
        ["--enable-leader-election", "--leader-election-namespace=trimtab-system", "--leader-election-id=spinning"];
    let world = World::with(&election).await;
    world.start_probe_for("main", json!({}), json!({})).await;
    world
        .start_probe_for(
            "bad",
            json!({}),
            merged(
                slow_retries(json!({"cpuTime": "1m", "timeout": "4s", "hostCalls": 100000})),
                json!({"workers": 16}),
            ),
        )
        .await;
    let _held = world.proxy.inject(Fault::Silence, |seen| seen.writes("configmaps"));
    let rereading = json!({"repeat": "for ever", "do": [attempt(json!({"get": named("Probe", "$name")}))]});
    let scripts = [vec![json!({"spin": true}); 8], vec![rereading; 3], vec![apply("stuck", "")]].concat();
    for (number, step) in scripts.iter().enumerate() {
        world.probe_for("bad", &format!("bad-{number}"), json!({"script": [step]})).await;
    }
    assert_eq!(world.script("healthy", json!([{"value": 1}])).await, json!([1]));
    for number in 0..scripts.len() {
        assert_says(&world.api.complaint("Probe", &format!("bad-{number}"), "TimeLimit").await, "timeout of 4s");
    }

    world.put_module("start", &raw_guest("", "(func $spin (loop $again (br $again))) (start $spin)", ""));
    world
        .offer_probe("bad", json!({}), json!({"module": {"file": {"path": "start"}}, "limits": {"cpuTime": "300ms"}}))
        .await;
    assert_says(&world.api.complaint("WasmController", "bad", "InvalidModule").await, "300ms of CPU time");
    assert_eq!(world.engine.metric("leader_election_master_status", &[]).await, 1.0);
    assert!(world.proxy.count(|seen| seen.writes("leases")) > 1);
}

#[tokio::test]
async fn ten_misbehaving_guests_cost_neither_the_lease_nor_more_memory_than_the_bound() {
    let election = [
        "--enable-leader-election",
        "--leader-election-namespace=trimtab-system",
        "--leader-election-id=misbehaving",
        "--log-level=info",
    ];
    let world = World::with(&election).await;
    world.start_probe_for("main", json!({}), json!({})).await;
    let mut peak = world.engine.memory();
    let bound = peak + GUEST_MEMORY_BOUND;
    misbehave::unleash(&world, json!({"limits": {"timeout": "10s"}, "retry": {"baseDelay": "2s"}})).await;
    for round in 0..10 {
        assert_eq!(world.script("healthy", json!([{"value": round}])).await, json!([round]));
        peak = peak.max(world.engine.memory());
    }
    for (name, _) in misbehave::scripts() {
        until!({
            peak = peak.max(world.engine.memory());
            condition(&world.api.get("Probe", &format!("{name}-0")).await, "Ready")["status"] == "False"
        });
    }
    assert!(peak < bound, "the engine reached {peak} MiB");
    assert_eq!(world.engine.metric("leader_election_master_status", &[]).await, 1.0);
}

#[tokio::test]
async fn everything_that_a_guest_makes_the_host_hold_meets_a_typed_error_or_a_cap() {
    let world = World::new().await;
    let metrics =
        json!({"config": {"manifest": {"metrics": [{"name": "items", "type": "counter", "labels": ["item"]}]}}});
    world
        .start_probe("main", json!({}), merged(slow_retries(json!({"cpuTime": "1m", "hostCalls": 2000})), metrics))
        .await;
    let repeat = |count: u32, step: Value| json!({"repeat": count, "do": [step]});
    let big = object("ConfigMap", "", json!({"data": {"text": "x".repeat(1_000_000)}}));
    world.api.put_many(34, |number| merged(big.clone(), json!({"metadata": {"name": format!("big-{number}")}}))).await;
    let deep = format!("{}{}", "[".repeat(200), "]".repeat(200));
    let cases = [
        ("argument", json!({"bigBody": 5 << 20}), "LimitExceeded", "the limit is 4194304"),
        ("call", json!({"bigBody": 20 << 20}), "LimitExceeded", "bytes in one call"),
        ("depth", json!({"apply": deep}), "BadRequest", "recursion limit"),
        ("reply", json!({"list": kind("ConfigMap")}), "LimitExceeded", "use a selector"),
        (
            "live-reply",
            json!({"list": kind("ConfigMap"), "options": {"live": true}}),
            "LimitExceeded",
            "use a selector",
        ),
        (
            "selectors",
            repeat(10_000, json!({"list": kind("Secret"), "options": {"labelSelector": "n=$i"}})),
            "LimitExceeded",
            "1000 different selectors",
        ),
        ("calls", repeat(10_000, json!({"get": named("Secret", "absent")})), "LimitExceeded", "over 2000 host calls"),
        (
            "watches",
            repeat(200, json!({"watch": merged(kind("Secret"), json!({"name": "w$i"}))})),
            "LimitExceeded",
            "may start 128 watches",
        ),
        ("conditions", repeat(100, json!({"condition": ["C$i", true, "Set", ""]})), "LimitExceeded", "64 conditions"),
        ("samples", repeat(1500, json!({"metric": ["items", "a$i"]})), "LimitExceeded", "1000 metric samples"),
        ("option", json!({"list": kind("Secret"), "options": {"limit": 1}}), "BadRequest", "unknown field `limit`"),
        ("outside", json!({"send": "http://127.0.0.1:1/"}), "Forbidden", "add it to spec.egress"),
    ];
    for (name, step, reason, cause) in cases {
        world.probe(name, json!({"script": [step]})).await;
        assert_says(&world.api.complaint("Probe", name, reason).await, cause);
    }
    assert!(world.proxy.open_watches("secrets") <= 2);

    world
        .script(
            "noisy",
            json!([
                repeat(5000, json!({"log": format!("noise {}", "é".repeat(5000))})),
                repeat(10, json!({"metric": ["items", "b$i"]}))
            ]),
        )
        .await;
    until!(world.engine.metric("trimtab_dropped_total", &["logs"]).await, 4800.0);
    let lines = world.engine.lines("noise é");
    assert!(lines.len() == 200 && lines[0]["msg"].as_str().unwrap().len() <= 4096);
    assert_eq!(world.engine.metrics().await.values("trimtab_guest_items", &[]).len(), 1000);

    let log = r#"(import "trimtab:controller/env@0.1.0" "log" (func $log (param i32 i32 i32 i32 i32 i32)))"#;
    world.put_module(
        "probe.wasm",
        &raw_guest(
            log,
            "",
            "(call $log (i32.const 2) (i32.const 0) (i32.const 1000000) (i32.const 0) (i32.const 0) (i32.const 0))",
        ),
    );
    assert_says(&world.api.complaint("Probe", "noisy", "Panic").await, "out of bounds");
    world.api.delete("ConfigMap", "").await;
}

#[tokio::test]
async fn a_wasmcontroller_cannot_raise_the_engines_ceilings() {
    let world = World::with(&[
        "--max-workers=4",
        "--max-run-memory=64Mi",
        "--max-run-cpu-time=2s",
        "--max-run-timeout=20s",
        "--max-run-host-calls=50",
    ])
    .await;
    world.start_probe("main", json!({}), json!({})).await;
    assert_eq!(world.engine.metric("controller_runtime_max_concurrent_reconciles", &["/main/"]).await, 4.0);
    let cases = [
        (json!({"workers": 5}), "spec.workers is 5, and this engine allows at most 4"),
        (json!({"limits": {"memory": "1Gi"}}), "at most 64Mi"),
        (json!({"limits": {"cpuTime": "3s"}}), "at most 2s"),
        (json!({"limits": {"timeout": "1m"}}), "at most 20s"),
        (json!({"limits": {"hostCalls": 51}}), "at most 50"),
        (json!({"retry": {"qps": 5000}}), "spec.retry.qps"),
        (json!({"resync": "soon"}), "spec.resync: \"soon\" is no duration"),
    ];
    for (spec, cause) in cases {
        world.offer_probe("main", json!({}), spec).await;
        assert_says(&world.api.complaint("WasmController", "main", "InvalidSpec").await, cause);
    }
}
