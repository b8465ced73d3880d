//! Servers that misbehave, as no real registry can be told to.

use trimtab_tests::web::{Answer, Asked, reply_with};

use super::sources::{assert_works, digest};
use crate::prelude::*;

/// A registry whose manifest names one module, and whose blob is `served`.
fn registry(named: &str, served: &str) -> impl Fn(&Asked) -> Answer + use<> {
    let [named, served] = [named, served].map(guest_bytes);
    let manifest = json!({"schemaVersion": 2, "layers": [{"mediaType": "application/wasm", "digest": digest(&named), "size": named.len()}]});
    move |asked| {
        if asked.uri().path().contains("/manifests/") {
            reply(200, manifest.to_string())
        } else {
            reply(200, served.clone())
        }
    }
}

async fn offer(world: &World, source: Value) {
    let module = merged(json!({"configMap": null, "sha256": null, "http": null, "oci": null}), source);
    world.api.edit("WasmController", "note", json!({"spec": {"module": module}})).await;
}

fn in_registry(web: &Web, tag: &str) -> Value {
    json!({"oci": {"ref": format!("{}/note:{tag}", web.host()), "insecure": true}})
}

#[tokio::test]
async fn a_registry_that_serves_other_bytes_or_hangs_stops_nothing_even_across_a_restart() {
    let (mut world, web) =
        (World::with(&["--allowed-hosts=127.0.0.1"]).await, Web::start(registry("note", "note")).await);
    world.install("note", &[]).await.ok();
    offer(&world, in_registry(&web, "1")).await;
    world.api.ready("WasmController", "note").await;

    web.answer(registry("webapp-v2", "note-v2"));
    offer(&world, in_registry(&web, "2")).await;
    assert_says(&world.api.complaint("WasmController", "note", "DigestMismatch").await, "served other bytes");
    world.restart().await;
    assert_works(&world, "after other bytes", "after other bytes").await;

    web.answer(|_| None);
    world.restart().await;
    assert_works(&world, "while it hangs", "while it hangs").await;
}

#[tokio::test]
async fn allowed_hosts_hold_across_redirects_and_token_realms() {
    let (outsider, web) = (Web::start(registry("note-v2", "note-v2")).await, Web::start(|_| None).await);
    let world = World::with(&[&format!("--allowed-hosts={}", web.host())]).await;
    world.install("note", &[]).await.ok();
    let (elsewhere, wanted) = (outsider.origin.clone(), digest(&guest_bytes("note-v2")));
    let assert_refused = async |source: Value| {
        offer(&world, source).await;
        assert_says(&world.api.complaint("WasmController", "note", "HostNotAllowed").await, outsider.host());
    };
    assert_refused(in_registry(&outsider, "1")).await;
    let target = elsewhere.clone();
    web.answer(move |_| reply_with(307, "location", &target));
    assert_refused(in_registry(&web, "1")).await;
    assert_refused(json!({"http": {"url": web.origin}, "sha256": wanted})).await;
    web.answer(move |_| reply_with(401, "www-authenticate", &format!("Bearer realm=\"{elsewhere}/token\"")));
    assert_refused(in_registry(&web, "2")).await;
    assert!(outsider.asked().is_empty());

    let (realm, serve) =
        (format!("Bearer realm=\"{}/token\",service=\"test\"", web.origin), registry("note-v2", "note-v2"));
    web.answer(move |asked| match asked.headers().get("authorization") {
        _ if asked.uri() == "/token?service=test&scope=repository%3Anote%3Apull" => {
            reply(200, r#"{"token": "granted"}"#)
        }
        Some(token) if token == "Bearer granted" => serve(asked),
        _ => reply_with(401, "www-authenticate", &realm),
    });
    offer(&world, in_registry(&web, "3")).await;
    assert_works(&world, "loud", "LOUD").await;
}

#[tokio::test]
async fn an_http_source_needs_the_right_digest() {
    let (world, web) =
        (World::with(&["--allowed-hosts=127.0.0.1"]).await, Web::start(registry("note-v2", "note-v2")).await);
    world.install("note", &[]).await.ok();
    let patch =
        json!({"spec": {"module": {"configMap": null, "sha256": null, "http": {"url": web.origin}}}}).to_string();
    world
        .kubectl(&["patch", "wc/note", "-n", world.namespace(), "--type=merge", "-p", &patch], "")
        .await
        .fails_with("needs sha256");

    offer(&world, json!({"http": {"url": web.origin}, "sha256": digest(b"other")})).await;
    world.api.complaint("WasmController", "note", "DigestMismatch").await;
    offer(&world, json!({"http": {"url": web.origin}, "sha256": digest(&guest_bytes("note-v2"))})).await;
    assert_works(&world, "loud", "LOUD").await;
}
