//! What hosted registries demand and offer, and Debian's does not.

use std::{collections::HashMap, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::Method;
use parking_lot::Mutex;
use rcgen::{KeyPair, SigningKey};
use trimtab_tests::{
    engine::run_command,
    program,
    web::{Answer, Asked, reply_with},
};

use super::sources::{digest, install};
use crate::prelude::*;

type StatusAndBody = (u16, Vec<u8>);

/// The reply for each path in the repository `note`.
#[derive(Clone, Default)]
struct Repository(Arc<Mutex<HashMap<String, StatusAndBody>>>);

impl Repository {
    async fn serve(&self) -> Web {
        let own = self.clone();
        Web::start(move |asked| {
            let found = own.0.lock().get(asked.uri().path().trim_start_matches("/v2/note/")).cloned();
            found.map_or(reply(404, ""), |(status, body)| reply(status, body))
        })
        .await
    }

    fn set(&self, path: &str, status: u16, body: impl Into<Vec<u8>>) {
        self.0.lock().insert(path.into(), (status, body.into()));
    }

    /// Stores it under its digest, which it returns.
    fn store(&self, folder: &str, bytes: &[u8]) -> String {
        let digest = digest(bytes);
        self.set(&format!("{folder}/{digest}"), 200, bytes);
        digest
    }

    /// Stores an artifact of one layer, and returns its manifest's digest.
    fn push(&self, tag: &str, layer: Value, bytes: &[u8]) -> String {
        let layer = merged(layer, json!({"digest": self.store("blobs", bytes), "size": bytes.len()}));
        let manifest = json!({"schemaVersion": 2, "layers": [layer]}).to_string();
        self.set(&format!("manifests/{tag}"), 200, manifest.clone());
        self.store("manifests", manifest.as_bytes())
    }

    fn push_module(&self, bytes: &[u8]) -> String {
        self.push("stable", json!({"mediaType": "application/wasm"}), bytes)
    }

    /// Returns an index that lists the signature.
    fn sign(&self, digest: &str, key: &KeyPair) -> String {
        let claim = json!({"type": "cosign container image signature", "image": {"docker-manifest-digest": digest}});
        let payload = json!({"critical": claim}).to_string();
        let layer = json!({
            "mediaType": "application/vnd.dev.cosign.simplesigning.v1+json",
            "annotations": {"dev.cosignproject.cosign/signature": BASE64_STANDARD.encode(key.sign(payload.as_bytes()).unwrap())},
        });
        json!({"manifests": [{"digest": self.push("unlisted", layer, payload.as_bytes())}]}).to_string()
    }
}

/// Takes only a token that may push, and only requests that state their length.
fn strict(origin: &str, asked: &Asked) -> Answer {
    let challenge = format!("Bearer realm=\"{origin}/token\",scope=\"repository:note:pull,push\"");
    let may_push = asked.headers().get("authorization").is_some_and(|token| token == "Bearer pusher");
    match *asked.method() {
        _ if asked.uri() == "/token?scope=repository%3Anote%3Apull%2Cpush" => {
            reply(200, r#"{"access_token": "pusher"}"#)
        }
        _ if !may_push => reply_with(401, "www-authenticate", &challenge),
        _ if !asked.headers().contains_key("content-length") => reply(411, ""),
        Method::POST => reply_with(202, "location", "/uploads/1?state=opened"),
        _ => reply(201, ""),
    }
}

#[tokio::test]
async fn push_asks_for_the_scope_that_it_is_told_and_states_every_length() {
    let (web, home) = (Web::start(|_| None).await, tempfile::TempDir::new().unwrap());
    let origin = web.origin.clone();
    web.answer(move |asked| strict(&origin, asked));
    let mut push = tokio::process::Command::new(program("trimtab"));
    push.arg("push").arg(guest("note")).args([&format!("{}/note:1", web.host()), "--insecure"]);
    push.env("DOCKER_CONFIG", home.path()).env("HOME", home.path());
    run_command(push, "none".as_ref(), "").await.ok();

    let (module, asked) = (guest_bytes("note"), web.asked());
    let upload = asked.iter().find(|asked| *asked.body() == module).unwrap();
    assert_eq!(
        upload.uri().to_string(),
        format!("/uploads/1?state=opened&digest={}", digest(&module).replace(':', "%3A"))
    );
    assert_eq!(asked.last().unwrap().uri(), "/v2/note/manifests/1");
}

#[tokio::test]
async fn a_signature_is_found_among_the_referrers_or_however_that_route_is_refused() {
    let (world, repository) = (World::with(&["--allowed-hosts=127.0.0.1"]).await, Repository::default());
    let (web, key) = (repository.serve().await, KeyPair::generate().unwrap());
    world.api.put("Secret", "cosign", json!({"stringData": {"cosign.pub": key.public_key_pem()}})).await;
    let refusals = [None, Some((400, "")), Some((406, "")), Some((200, "<html></html>"))];
    for (round, refusal) in refusals.into_iter().enumerate() {
        let layer = json!({"mediaType": "application/wasm", "annotations": {"round": round.to_string()}});
        let digest = repository.push("stable", layer, &guest_bytes("note"));
        let (index, route) = (repository.sign(&digest, &key), format!("referrers/{digest}"));
        match refusal {
            None => repository.set(&route, 200, index),
            Some((status, body)) => {
                repository.set(&route, status, body);
                repository.set(&format!("manifests/{}", digest.replace(':', "-")), 200, index);
            }
        }
        install(&world, web.host(), &["--public-key-secret", "cosign"]).await.ok();
        assert_says(&world.api.get("WasmController", "note").await["status"]["active"].to_string(), &digest);
    }
}

#[tokio::test]
async fn rollback_of_a_tag_undoes_one_step_whether_the_tag_is_refused_or_out_of_reach() {
    let (world, repository) = (World::with(&["--allowed-hosts=127.0.0.1"]).await, Repository::default());
    let (web, [first, second]) = (repository.serve().await, ["note", "note-v2"].map(guest_bytes));
    let rolled_back = async |reason: &str| {
        world.request_run("WasmController", "note").await;
        world.api.complaint("WasmController", "note", reason).await;
        world.trimtab(&["rollback", "note", "-n", world.namespace()]).await.ok();
        world.api.get("WasmController", "note").await["spec"]["module"]["oci"]["ref"].to_string()
    };
    let first = repository.push_module(&first);
    install(&world, web.host(), &[]).await.ok();
    let latest = repository.push_module(&second);
    install(&world, web.host(), &[]).await.ok();
    repository.push_module(b"\0asm broken");
    assert_says(&rolled_back("InvalidModule").await, &latest);

    repository.push_module(&second);
    install(&world, web.host(), &[]).await.ok();
    repository.set("manifests/stable", 503, "");
    assert_says(&rolled_back("SourceUnavailable").await, &first);
}
