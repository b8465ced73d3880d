//! `note` in each language. They have clusters of their own, since their CRDs are not the same to the letter.

use crate::prelude::*;

/// With characters that YAML refuses, or takes for line breaks.
const ODD_TEXT: &str = "Grüße, 世界 🚀 \u{7f}\u{80}\u{85}\u{2028} \u{ffff}";

async fn keeps_notes(module: &str, exception: Option<&str>) {
    let cluster = prepared_cluster(false).await;
    let world = World::on(&cluster, |launch| launch).await;
    let path = world.put_module("note.wasm", &guest_bytes(module));
    // This compiles it into the cache folder, however long that takes.
    assert_says(&world.trimtab(&["inspect", &path]).await.ok(), "owns       ConfigMap (v1)");
    world.install("note", &[]).await.ok();
    let source = json!({"configMap": null, "sha256": null, "file": {"path": "note.wasm"}});
    world.api.edit("WasmController", "note", json!({"spec": {"module": source}})).await;
    world.api.ready("WasmController", "note").await;

    world.apply_samples("note").await;
    world.api.ready("Note", "hello").await;
    assert_eq!(text_of(&world, "hello").await, "Hello, cluster");
    world.api.edit("Note", "hello", json!({"spec": {"text": ODD_TEXT}})).await;
    until!(text_of(&world, "hello").await, ODD_TEXT);
    world.api.edit("ConfigMap", "hello", json!({"data": {"text": "edited"}})).await;
    until!(text_of(&world, "hello").await, ODD_TEXT);

    world.api.apply(&config_map("taken", "theirs")).await;
    world.api.put("Note", "taken", json!({"spec": {"text": "mine"}})).await;
    assert_says(&world.api.complaint("Note", "taken", "NotOwned").await, "was not made for this object");

    let recording = world.file("run.json", "");
    world.ask(&["explain", "note/taken", "--record", &recording]).await.ok();
    assert_says(&world.trimtab(&["replay", &recording, &path]).await.ok(), "the same outcome: failed (NotOwned)");

    let Some(exception) = exception else { return };
    let loosened = r#"[{"op": "remove", "path": "/spec/versions/0/schema/openAPIV3Schema/required"}]"#;
    world.kubectl(&["patch", "crd/notes.example.com", "--type=json", "-p", loosened], "").await.ok();
    until!(
        world
            .kubectl(&["apply", "-n", world.namespace(), "-f", "-"], &object("Note", "bare", json!({})).to_string())
            .await
            .success
    );
    assert_says(&world.api.complaint("Note", "bare", "Exception").await, exception);
    until!(!world.engine.lines("stderr").is_empty());

    world.install(&path, &[]).await.fails_with("push it to a registry");
    assert_says(&world.trimtab(&["verify", &path, "-f", &samples("note")]).await.ok(), "ok      permissions");
}

#[tokio::test]
async fn rust_keeps_notes_and_replays() {
    keeps_notes("note", None).await;
}

#[tokio::test]
async fn python_keeps_notes_replays_and_shows_an_exception() {
    keeps_notes("note-python", Some("KeyError: 'spec'")).await;
}

#[tokio::test]
async fn javascript_keeps_notes_replays_and_shows_an_exception() {
    keeps_notes("note-js", Some("TypeError")).await;
}
