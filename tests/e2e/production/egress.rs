use trimtab_tests::web::reply_with;

use crate::prelude::*;

#[tokio::test]
async fn a_module_reaches_only_its_origins_within_the_limits() {
    let (world, other) = (World::with(&["--allowed-hosts=127.0.0.1"]).await, Web::start(|_| reply(200, "")).await);
    let elsewhere = other.origin.clone();
    let web = Web::start(move |asked| match asked.uri().path() {
        "/moved" => reply_with(302, "location", &elsewhere),
        "/huge" => reply(200, vec![0; (8 << 20) + 1]),
        "/silent" => None,
        _ => reply(204, ""),
    })
    .await;
    world.start_probe("main", json!({}), json!({"egress": [{"origin": web.origin}]})).await;
    let send = |path: &str| json!({"send": format!("{}{path}", web.origin)});
    let script = json!([
        send("/"),
        send("/moved"),
        attempt(json!({"send": other.origin})),
        attempt(json!({"send": format!("{}@{}", web.origin, other.host())})),
        attempt(send("/huge")),
        attempt(merged(send("/silent"), json!({"options": {"timeoutMs": 100}}))),
        attempt(json!({"repeat": 100, "do": [send("/")]})),
    ]);
    assert_eq!(
        world.script("one", script).await,
        json!([204, 302, "Forbidden", "BadRequest", "LimitExceeded", "Unavailable", "LimitExceeded"])
    );
    assert!(other.asked().is_empty());

    let refusals = [
        (json!({"origin": "https://api.example.com"}), "HostNotAllowed"),
        (json!({"origin": format!("{}/path", web.origin)}), "InvalidSpec"),
        (json!({"origin": web.origin, "headersSecret": "absent"}), "SecretNotFound"),
    ];
    for (origin, reason) in refusals {
        world.api.edit("WasmController", "main", json!({"spec": {"egress": [origin]}})).await;
        assert_says(&world.api.complaint("WasmController", "main", reason).await, "keeps running");
    }
}
