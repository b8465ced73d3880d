use crate::prelude::*;

#[tokio::test]
async fn a_webapp_mirrors_its_deployment_leaves_replicas_alone_and_prunes() {
    let world = World::new().await;
    world.install("webapp", &[]).await.ok();
    world.apply_samples("webapp").await;
    assert_eq!(world.api.complaint("WebApp", "shop", "Progressing").await, "the Deployment is not ready");
    assert_eq!(world.api.get("Ingress", "shop").await["spec"]["rules"][0]["host"], "shop.example.com");

    let status = json!({"observedGeneration": 1, "replicas": 2, "updatedReplicas": 2, "readyReplicas": 2});
    world.api.edit("Deployment", "shop/status", json!({"status": status})).await;
    assert_eq!(world.api.ready("WebApp", "shop").await["status"]["readyReplicas"], 2);

    world.api.edit("WebApp", "shop", json!({"spec": {"host": null, "replicas": null}})).await;
    until!(!world.api.exists("Ingress", "shop").await);
    world.kubectl(&["scale", "deployment/shop", "--replicas=7", "-n", world.namespace()], "").await.ok();
    world.engine.idle().await;
    world.proxy.forget();
    world.request_run("WebApp", "shop").await;
    assert_eq!(world.api.get("Deployment", "shop").await["spec"]["replicas"], 7);
    assert_eq!(world.proxy.count(|seen| seen.writes("deployments") || seen.writes("services")), 0);
}
