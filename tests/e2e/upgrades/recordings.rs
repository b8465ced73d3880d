use std::fs;

use crate::prelude::*;

#[tokio::test]
async fn replay_shows_where_another_module_departs() {
    let world = World::new().await;
    world.install("note", &[]).await.ok();
    world.api.put("Note", "hello", json!({"spec": {"text": "quiet"}})).await;
    world.api.ready("Note", "hello").await;
    let recording = world.file("run.json", "");
    world.ask(&["explain", "note/hello", "--record", &recording]).await.ok();

    let replay =
        async |file: &str, module: &str| world.trimtab(&["replay", file, guest(module).to_str().unwrap()]).await;
    assert_eq!(replay(&recording, "note").await.code, Some(0));
    let departed = replay(&recording, "note-v2").await;
    assert_eq!(departed.code, Some(1));
    ["the recorded run would end, and this one would apply ConfigMap", "QUIET"]
        .iter()
        .for_each(|it| assert_says(&departed.stdout, it));
    replay(&recording, "webapp").await.fails_with("a controller named note");

    let text = fs::read_to_string(&recording).unwrap();
    replay(&world.file("cut.json", &text[..200]), "note").await.fails_with("damaged");
    replay(&world.file("newer.json", &text.replace("\"version\": 1", "\"version\": 2")), "note")
        .await
        .fails_with("upgrade Trimtab");
}

#[tokio::test]
async fn secret_values_are_left_out_unless_asked_for_and_a_unit_test_replays_the_run() {
    let world = World::new().await;
    world.install("twin", &[]).await.ok();
    world.api.put("Secret", "token", json!({"stringData": {"key": "a secret value"}})).await;
    world.probe("one", json!({"mark": "absent", "steps": [{"do": "get", "kind": "Secret", "name": "token"}]})).await;
    world.api.reaches("Probe", "one", "Progressing").await;
    world.api.edit("WasmController", "twin", json!({"spec": {"config": {"early": true}}})).await;
    world.api.ready("WasmController", "twin").await;

    let (path, value) = (world.file("run.json", ""), encoded("a secret value"));
    for (flags, holds_it) in [(&[][..], false), (&["--with-secrets"], true)] {
        world.ask(&[&["explain", "probe/one", "--record", &path], flags].concat()).await.ok();
        let text = fs::read_to_string(&path).unwrap();
        assert_eq!(text.contains(value.as_str().unwrap()), holds_it);
        let run = trimtab_sdk::testing::replay(twin::TrimtabModule, &text);
        assert_eq!((run.departure, run.action), (None, run.recorded));
    }
}
