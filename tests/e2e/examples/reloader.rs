use crate::prelude::*;

#[tokio::test]
async fn a_deployment_rolls_once_for_each_change_to_what_it_uses() {
    let mut world = World::new().await;
    world.install("reloader", &[]).await.ok();
    world.apply_samples("reloader").await;
    let rolled_for = async |world: &World| {
        world.api.get("Deployment", "api").await["spec"]["template"]["metadata"]["annotations"].clone()
    };
    until!(
        world.api.get("Deployment", "api").await["metadata"]["annotations"]["reloader.example.com/seen"].is_string()
    );
    assert_eq!(rolled_for(&world).await, Value::Null);

    world.api.edit("ConfigMap", "api-settings", json!({"data": {"LEVEL": "debug"}})).await;
    until!(rolled_for(&world).await.is_object());
    let first = rolled_for(&world).await;

    world.engine.kill().await;
    world.api.edit("Secret", "api-token", json!({"stringData": {"token": "changed while it was down"}})).await;
    world.restart().await;
    until!(rolled_for(&world).await != first);
    world.engine.idle().await;
    assert_eq!(world.proxy.count(|seen| seen.writes("deployments") && seen.body.contains("rolled-for")), 2);
}
