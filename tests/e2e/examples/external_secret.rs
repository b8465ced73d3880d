use crate::prelude::*;

#[tokio::test]
async fn a_value_is_fetched_over_tls_with_hidden_credentials_refreshed_and_given_up() {
    let world = World::with(&["--allowed-hosts=127.0.0.1"]).await;
    let vault = Web::start_tls(|_| reply(200, "the first value")).await;
    let config = world.file("config.yaml", &format!("vault: {}", vault.origin));
    world.install("external-secret", &["--config", &config, "--egress", &vault.origin]).await.ok();
    world.api.put("ExternalSecret", "database", json!({"spec": {"key": "password", "refreshSeconds": 1}})).await;
    assert_says(&world.api.complaint("ExternalSecret", "database", "Unavailable").await, "certificate");

    world.api.put("Secret", "authority", json!({"stringData": {"ca.crt": vault.authority}})).await;
    world.api.put("Secret", "login", json!({"stringData": {"authorization": "Bearer first-token\n"}})).await;
    let egress = json!([{"origin": vault.origin, "caSecret": "authority", "headersSecret": "login"}]);
    world.api.edit("WasmController", "external-secret", json!({"spec": {"egress": egress}})).await;
    let value = async || world.api.get("Secret", "database").await["data"]["value"].clone();
    until!(value().await, encoded("the first value"));
    assert_eq!(vault.asked()[0].headers()["authorization"], "Bearer first-token");

    // A server that echoes the credential does not hand it to the module.
    vault.answer(|asked| reply(200, format!("got {}", asked.headers()["authorization"].to_str().unwrap())));
    world.api.edit("Secret", "login", json!({"stringData": {"authorization": "Bearer other"}})).await;
    until!(value().await, encoded("got ************"));

    vault.answer(|_| reply(503, ""));
    let uid = world.api.get("ExternalSecret", "database").await["metadata"]["uid"].clone();
    world.api.delete("ExternalSecret", "database").await;
    world.api.complaint("ExternalSecret", "database", "HTTPError").await;
    vault.answer(|_| reply(204, ""));
    until!(!world.api.exists("ExternalSecret", "database").await);
    let last = vault.asked().pop().unwrap();
    assert_eq!(format!("{} {}", last.method(), last.uri()), format!("DELETE /leases/{}", uid.as_str().unwrap()));
    assert!(!world.engine.log().contains("first-token") && !world.engine.log().contains("the first value"));
}
