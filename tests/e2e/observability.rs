//! Probes, metrics, profiles, logs and forwarded events.

use std::{convert::Infallible, io::Read, sync::Arc};

use http_body_util::{BodyExt, Empty};
use parking_lot::Mutex;
use trimtab_tests::engine::http_client;

use crate::prelude::*;

async fn fetch(url: String, token: &str) -> reqwest::Response {
    let request = http_client().get(url);
    if token.is_empty() { request } else { request.bearer_auth(token) }.send().await.unwrap()
}

#[tokio::test]
async fn probes_answer_and_profiles_are_served_on_request() {
    let world = World::with(&["--enable-pprof", "--log-time-format=millis"]).await;
    for (path, body) in [
        ("healthz", "ok"),
        ("readyz/ping", "ok"),
        ("readyz?verbose", "[+]ping ok\nreadyz check passed\n"),
        ("healthz/other", "no such check\n"),
    ] {
        assert_eq!(
            fetch(format!("http://{}/{path}", world.engine.health_address), "").await.text().await.unwrap(),
            body
        );
    }
    let packed = fetch(format!("http://{}/debug/pprof/profile?seconds=1", world.engine.metrics_address), "")
        .await
        .bytes()
        .await
        .unwrap();
    let mut profile = Vec::new();
    flate2::read::GzDecoder::new(&*packed).read_to_end(&mut profile).unwrap();
    assert_says(&String::from_utf8_lossy(&profile), "nanoseconds");
    let started = world.engine.lines("starting").remove(0);
    assert!(started["level"] == "info" && started["ts"].as_u64().unwrap() > 1_700_000_000_000);

    let log = world.folder.path().join("console.log");
    let mut console = trimtab::testenv::Tethered::command(&world.launch.program);
    console.args([
        "run",
        "--log-encoding=console",
        "--metrics-addr=0",
        "--health-addr=0",
        "--watch-label-selector=none",
    ]);
    console.arg("--kubeconfig").arg(&world.launch.kubeconfig).arg("--cache-dir").arg(&world.launch.cache_dir);
    let _console =
        trimtab::testenv::Tethered::spawn(console.stderr(std::fs::File::create(&log).unwrap()), Default::default())
            .unwrap();
    until!(std::fs::read_to_string(&log).unwrap().contains("Z info  starting version="));
}

#[tokio::test]
async fn per_object_series_follow_conditions_and_go_with_the_object() {
    let world = World::new().await;
    world.start_probe("main", json!({}), json!({"objectMetrics": true})).await;
    world.script("a", json!([])).await;
    let series = async |name: &str, more: &[&str]| {
        world.engine.metrics().await.values(name, &[&["kind=\"Probe\""], more].concat())
    };
    until!(series("gotk_reconcile_condition", &["\"Ready\""]).await, [0.0, 1.0, 0.0]);
    assert_eq!(series("gotk_reconcile_duration_seconds_count", &[]).await, [1.0]);
    let page = world.engine.metrics().await;
    assert_eq!(page.values("controller_runtime_reconcile_total", &["/main/"]), [0.0, 0.0, 0.0, 1.0]);
    assert_eq!(
        ["workqueue_adds_total", "processed_event_duration_seconds_count"].map(|name| page.sum(name, &["/main/"])),
        [1.0; 2]
    );
    crate::reference::assert_documented(&page);
    world.api.edit("Probe", "a", json!({"metadata": {"annotations": {"trimtab.dev/paused": "true"}}})).await;
    until!(series("gotk_suspend_status", &[]).await, [1.0]);
    world.api.delete("Probe", "a").await;
    until!(series("gotk_reconcile_condition", &[]).await.is_empty());
}

#[tokio::test]
async fn secure_metrics_review_the_token_and_reload_the_certificate() {
    let folder = tempfile::TempDir::new().unwrap();
    let issue = || {
        let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        std::fs::write(folder.path().join("tls.crt"), made.cert.pem()).unwrap();
        std::fs::write(folder.path().join("tls.key"), made.signing_key.serialize_pem()).unwrap();
        made.cert.der().to_vec()
    };
    issue();
    let world = World::with(&["--metrics-secure", &format!("--metrics-cert-dir={}", folder.path().display())]).await;
    world.grant("scraper", "", json!([{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}])).await;
    world.grant("stranger", "", json!([])).await;
    let url = format!("https://{}/metrics", world.engine.metrics_address);
    for (token, code) in [
        (String::new(), 401),
        ("nonsense".into(), 401),
        (world.api.token("stranger").await, 403),
        (world.api.token("scraper").await, 200),
    ] {
        assert_eq!(fetch(url.clone(), &token).await.status(), code);
    }
    let renewed = issue();
    let reply = fetch(url, "").await;
    assert_eq!(reply.extensions().get::<reqwest::tls::TlsInfo>().unwrap().peer_certificate(), Some(renewed.as_slice()));
}

#[tokio::test]
async fn events_are_counted_and_forwarded_from_a_queue_that_retries() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let world = World::with(&[&format!("--events-addr=http://{}/", listener.local_addr().unwrap())]).await;
    world.start_probe("main", json!({}), json!({})).await;
    let passed_on = json!({"event.toolkit.fluxcd.io/team": "a"});
    let elsewhere = json!({"emit": ["normal", "Elsewhere", ""], "options": {"regarding": named("ConfigMap", "other")}});
    let script = json!([{"emit": ["trace", "Traced", ""]}, {"repeat": 2, "do": [{"emit": ["warning", "Twice", "again"]}]}, elsewhere]);
    world.api.put("Probe", "a", json!({"metadata": {"annotations": passed_on}, "spec": {"script": script}})).await;
    // Nobody has answered yet, and no run waits for that.
    until!(
        world.api.events("Elsewhere").await.first().map(|event| event["involvedObject"]["name"].clone()),
        Some(json!("other"))
    );
    assert_eq!(
        (&world.api.events("Twice").await[0]["count"], &world.api.events("Traced").await[0]["type"]),
        (&json!(2), &json!("Normal"))
    );

    let received = Arc::new(Mutex::new(Vec::<Value>::new()));
    let inbox = received.clone();
    let receive = hyper::service::service_fn(move |request: http::Request<hyper::body::Incoming>| {
        let inbox = inbox.clone();
        async move {
            let event: Value = serde_json::from_slice(&request.collect().await.unwrap().to_bytes()).unwrap();
            let refuse = event["reason"] == "Elsewhere" && !inbox.lock().contains(&event);
            inbox.lock().push(event);
            Ok::<_, Infallible>(
                http::Response::builder()
                    .status(if refuse { 500 } else { 202 })
                    .body(Empty::<bytes::Bytes>::new())
                    .unwrap(),
            )
        }
    });
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(
                hyper::server::conn::http1::Builder::new()
                    .serve_connection(hyper_util::rt::TokioIo::new(stream), receive.clone()),
            );
        }
    });
    let with_reason =
        |reason: &str| received.lock().iter().filter(|event| event["reason"] == reason).cloned().collect::<Vec<_>>();
    until!(with_reason("Elsewhere").len(), 2);
    let twice = with_reason("Twice").remove(0);
    assert_eq!(
        (&twice["severity"], &twice["metadata"], &twice["involvedObject"]["kind"]),
        (&json!("error"), &passed_on, &json!("Probe"))
    );
    assert!(with_reason("Traced").is_empty());
}

#[tokio::test]
async fn the_clients_rate_limit_applies_only_where_the_server_has_none_and_requeues_are_jittered() {
    let mut world = World::with(&["--kube-api-qps=20", "--kube-api-burst=1", "--interval-jitter-percentage=90"]).await;
    world.start_probe("main", owning_config_maps(), json!({})).await;
    let waits =
        async |world: &World| world.engine.metric("rest_client_rate_limiter_duration_seconds_count", &["PATCH"]).await;
    assert_eq!(waits(&world).await, 0.0);
    let _no_fairness = world.proxy.inject(Fault::Answer(404), |seen| seen.path == "/livez/ping");
    world.restart().await;
    world.script("a", json!([{"repeat": 21, "do": [apply("child-$i", "")]}])).await;
    let writes = world.proxy.seen(|seen| seen.writes("configmaps"));
    assert!(waits(&world).await >= 21.0 && (writes[20].at - writes[0].at).as_millis() >= 800);

    // Without jitter no run could come sooner than it asked.
    world.probe("periodic", json!({"script": [{"get": named("Secret", "tick"), "options": {"live": true}}], "scriptEnds": {"afterMs": 1000}})).await;
    until!(
        world
            .proxy
            .seen(|seen| seen.on("secrets/tick"))
            .windows(2)
            .any(|pair| (pair[1].at - pair[0].at).as_millis() < 950)
    );
}
