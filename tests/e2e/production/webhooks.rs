use std::{cell::Cell, fs};

use trimtab_tests::{engine::http_client, misbehave};

use crate::prelude::*;

async fn registration(world: &World) -> Value {
    world.api.list("ValidatingWebhookConfiguration").await.pop().unwrap_or_default()["webhooks"][0]["clientConfig"]
        .clone()
}

async fn served_certificate(url: &str) -> Vec<u8> {
    let reply = http_client().get(url).send().await.unwrap();
    reply.extensions().get::<reqwest::tls::TlsInfo>().unwrap().peer_certificate().unwrap().into()
}

#[tokio::test]
async fn a_thousand_admissions_see_no_failure_during_ten_reloads_and_a_rotation() {
    let cluster = prepared_cluster(false).await;
    let world = World::on(&cluster, |launch| launch.with_webhooks().with(&["--webhook-cert-validity=60s"])).await;
    world.install("schedule", &[]).await.ok();
    world.wait_for_schedule_webhooks().await;
    let source = json!({"configMap": null, "sha256": null, "file": {"path": "schedule.wasm"}});
    world.trimtab(&["inspect", &world.put_module("schedule.wasm", &variant("schedule", 1))]).await.ok();
    let url = registration(&world).await["url"].as_str().unwrap().to_owned();
    let (first_certificate, admitted, disturbed) = (served_certificate(&url).await, Cell::new(0), Cell::new(false));

    let admit = async || {
        while admitted.get() < 1000 || !disturbed.get() {
            let (code, text) = world.try_schedule("0 0 1 1 *").await;
            assert!(code == 201 && text.contains("\"keep\":3"), "admission {}: {code} {text}", admitted.get());
            admitted.set(admitted.get() + 1);
            tokio::time::sleep(std::time::Duration::from_millis(if admitted.get() < 1000 { 20 } else { 100 })).await;
        }
    };
    let disturb = async {
        let active = async || world.api.get("WasmController", "schedule").await["status"]["active"]["digest"].clone();
        for reload in 0..10 {
            let before = active().await;
            world.put_module(
                "schedule.wasm",
                &if reload % 2 == 0 { variant("schedule", 1) } else { guest_bytes("schedule") },
            );
            world.api.edit("WasmController", "schedule", json!({"spec": {"module": source}})).await;
            until!(active().await != before);
        }
        until!(served_certificate(&url).await != first_certificate);
        let so_far = admitted.get();
        until!(admitted.get() > so_far + 20);
        disturbed.set(true);
    };
    tokio::join!(admit(), admit(), disturb);
}

#[tokio::test]
async fn webhooks_need_a_port_and_a_token_outrun_busy_reconcilers_and_go_with_their_controller() {
    let cluster = prepared_cluster(false).await;
    let mut world = World::on(&cluster, |launch| launch).await;
    world.install("schedule", &[]).await.fails_with("--webhook-addr");

    let (certificate, folder) =
        (rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap(), world.folder.path().display().to_string());
    world.file("tls.crt", &certificate.cert.pem());
    world.file("tls.key", &certificate.signing_key.serialize_pem());
    world.launch = world
        .launch
        .clone()
        .with_webhooks()
        .with(&[&format!("--webhook-cert-dir={folder}"), "--enable-leader-election"]);
    world.restart().await;
    world.wait_for_schedule_webhooks().await;
    let url = registration(&world).await["url"].as_str().unwrap().to_owned();
    assert_eq!(served_certificate(&url).await, certificate.cert.der().to_vec());

    let schedule = object("Schedule", "a", json!({"spec": {"cron": "never", "job": {"image": "a:1"}}}));
    let review = json!({"request": {"uid": "1", "operation": "CREATE", "object": schedule}});
    let post = async |url: String| http_client().post(url).json(&review).send().await.unwrap();
    assert_eq!(post(format!("{}/guess", url.rsplit_once('/').unwrap().0)).await.status(), 404);

    let (standby, _proxy) = world.replica(&["--webhook-addr=127.0.0.1:0"]).await;
    until!(http_client().get(format!("http://{}/readyz", standby.health_address)).send().await.unwrap().status(), 200);
    let path = url.splitn(4, '/').last().unwrap();
    let answer: Value =
        post(format!("https://{}/{path}", standby.address("webhook").await)).await.json().await.unwrap();
    assert_says(answer["response"]["status"]["message"].as_str().unwrap(), "write five fields");
    drop(standby);

    misbehave::unleash(&world, json!({})).await;
    for _ in 0..20 {
        assert_eq!(world.try_schedule("0 0 1 1 *").await.0, 201);
    }

    world.trimtab(&["uninstall", "schedule", "-n", world.namespace()]).await.ok();
    assert_eq!(
        (registration(&world).await, world.api.list("MutatingWebhookConfiguration").await.len()),
        (Value::Null, 0)
    );
    assert_ne!(
        world.api.get("CustomResourceDefinition", "schedules.example.com").await["spec"]["conversion"]["strategy"],
        "Webhook"
    );
}

#[tokio::test]
async fn the_server_accepts_a_registration_by_service_and_a_scope_is_not_overstepped() {
    let cluster = prepared_cluster(false).await;
    let (mounted, certificate) = (tempfile::TempDir::new().unwrap(), rcgen::generate_simple_self_signed([]).unwrap());
    fs::write(mounted.path().join("tls.crt"), certificate.cert.pem()).unwrap();
    fs::write(mounted.path().join("tls.key"), certificate.signing_key.serialize_pem()).unwrap();
    let mounted = format!("--webhook-cert-dir={}", mounted.path().display());
    let flags = ["--webhook-addr=127.0.0.1:0", "--webhook-service=hooks", &mounted];
    let world = World::on(&cluster, |launch| launch.with(&flags)).await;
    let rule = json!({"apiGroups": [""], "resources": ["secrets"], "resourceNames": ["hooks"], "verbs": ["get", "create", "patch"]});
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "hooks"});
    let engine = json!({"kind": "ServiceAccount", "name": "trimtab", "namespace": "trimtab-system"});
    world.api.put("Role", "hooks", json!({"rules": [rule]})).await;
    world.api.put("RoleBinding", "hooks", json!({"roleRef": role, "subjects": [engine]})).await;
    world.install("schedule", &[]).await.ok();
    let service = registration(&world).await["service"].clone();
    assert_eq!(
        (&service["name"], &service["namespace"], &service["port"]),
        (&json!("hooks"), &json!(world.namespace()), &json!(443))
    );

    let webhook = json!({"name": "nodes", "type": "Mutating", "apiVersion": "v1", "kind": "Node"});
    world.grant("main", "", all_on(&["*"])).await;
    world.offer_probe("main", json!({}), json!({"config": {"manifest": {"webhooks": [webhook]}}})).await;
    assert_says(&world.api.complaint("WasmController", "main", "WebhooksRefused").await, "would see every Node");
    assert_eq!(world.api.list("MutatingWebhookConfiguration").await.len(), 1);

    let webhook = json!({"name": "pods", "type": "Mutating", "apiVersion": "v1", "kind": "Pod", "operations": ["DELETE"], "failurePolicy": "Ignore"});
    world.offer_probe("main", json!({}), json!({"config": {"manifest": {"webhooks": [webhook]}}})).await;
    world.api.ready("WasmController", "main").await;
    let all = world.api.list("MutatingWebhookConfiguration").await;
    let stored = all.iter().map(|it| &it["webhooks"][0]).find(|it| it["rules"][0]["resources"][0] == "pods").unwrap();
    assert_eq!((&stored["rules"][0]["operations"], &stored["failurePolicy"]), (&json!(["DELETE"]), &json!("Ignore")));
}
