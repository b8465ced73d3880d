use trimtab_sdk::{
    HostError,
    testing::{Access, Cluster},
};

use super::*;

fn shop() -> (Cluster, ObjectRef) {
    let mut cluster = Cluster::new(TrimtabModule);
    let app = cluster.apply_yaml(include_str!("../samples/shop.yaml"));
    (cluster, app)
}

#[test]
fn it_is_ready_when_its_deployment_is() {
    let (mut cluster, app) = shop();
    assert_eq!(cluster.run(app.clone()).message, "the Deployment is not ready");

    let available = json!([{"type": "Available", "status": "True"}]);
    cluster.edit_status(
        kind_of::<Deployment>().named("shop"),
        json!({"observedGeneration": 1, "replicas": 2, "updatedReplicas": 2, "readyReplicas": 2, "availableReplicas": 2, "conditions": available}),
    );
    assert_eq!(cluster.run(app.clone()).verdict, Verdict::Done);
    assert_eq!(cluster.object(app.clone())["status"]["readyReplicas"], 2);

    let overdue = json!([{"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}]);
    cluster.edit_status(kind_of::<Deployment>().named("shop"), json!({"conditions": overdue}));
    assert_eq!(cluster.run(app).reason, "RolloutFailed");
}

#[test]
fn the_ingress_goes_with_the_host() {
    let (mut cluster, app) = shop();
    cluster.settle();
    assert_eq!(cluster.list::<Ingress>().len(), 1);

    cluster.edit(app, json!({"spec": {"host": null}}));
    cluster.settle();
    assert_eq!((cluster.list::<Ingress>().len(), cluster.list::<Service>().len()), (0, 1));
}

#[test]
fn unset_replicas_are_left_to_an_autoscaler() {
    let (mut cluster, app) = shop();
    let deployment = kind_of::<Deployment>().named("shop");
    cluster.settle();
    cluster.edit(deployment.clone(), json!({"spec": {"replicas": 7}}));
    cluster.settle();
    assert_eq!(cluster.object(deployment.clone())["spec"]["replicas"], 2);

    cluster.edit(app, json!({"spec": {"replicas": null}}));
    cluster.edit(deployment.clone(), json!({"spec": {"replicas": 7}}));
    cluster.settle();
    assert_eq!(cluster.object(deployment)["spec"]["replicas"], 7);
}

#[test]
fn a_failed_write_is_reported_and_made_up_for() {
    let (mut cluster, app) = shop();
    cluster.fail_next(Access::Write, kind_of::<Service>(), HostError::new(500, "InternalError", "etcd is away"));
    assert_eq!(cluster.run(app).verdict, Verdict::Failed);
    assert_eq!(cluster.events()[0].message, "etcd is away");

    cluster.settle();
    assert!(cluster.get::<Service>("shop").is_some());
}
