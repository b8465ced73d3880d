use crate::prelude::*;

#[tokio::test]
async fn copies_follow_the_source_and_the_namespaces_and_spare_what_is_someone_elses() {
    let cluster = prepared_cluster(false).await;
    let world = World::on(&cluster, |launch| launch).await;
    world.trimtab(&["install", guest("replicator").to_str().unwrap(), "-n", world.namespace()]).await.ok();
    world.apply_samples("replicator").await;
    let password = async |namespace: &str| {
        world.api.within(namespace).get("Secret", "registry-login").await["data"]["password"].clone()
    };
    until!(password("shop-prod").await, encoded("not-a-real-one"));

    world.api.put("Namespace", "shop-new", json!({})).await;
    world.api.within("shop-new").put("Secret", "registry-login", json!({"stringData": {"password": "theirs"}})).await;
    world.api.edit("Namespace", "shop-new", json!({"metadata": {"labels": {"team": "shop"}}})).await;
    world.api.edit("Namespace", "shop-test", json!({"metadata": {"labels": {"team": "billing"}}})).await;
    world.api.edit("Secret", "registry-login", json!({"stringData": {"password": "rotated"}})).await;
    until!((password("shop-prod").await, password("shop-test").await), (encoded("rotated"), Value::Null));
    until!(!world.api.events("NotOwned").await.is_empty());
    assert_eq!(password("shop-new").await, encoded("theirs"));

    world.api.within("shop-new").delete("Secret", "registry-login").await;
    until!(password("shop-new").await, encoded("rotated"));

    world.api.delete("Secret", "registry-login").await;
    until!(!world.api.exists("Secret", "registry-login").await);
    assert_eq!((password("shop-prod").await, password("shop-new").await), (Value::Null, Value::Null));
}
