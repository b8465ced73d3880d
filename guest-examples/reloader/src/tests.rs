use trimtab_sdk::testing::Cluster;

use super::*;

/// The Deployment's generation after `change`. Each rollout adds one.
fn generation_after(change: impl FnOnce(&mut Cluster)) -> Value {
    let mut cluster = Cluster::new(TrimtabModule);
    let deployment = cluster.apply_yaml(include_str!("../samples/api.yaml"));
    cluster.settle();
    change(&mut cluster);
    cluster.settle();
    cluster.object(deployment)["metadata"]["generation"].clone()
}

#[test]
fn it_rolls_once_for_a_change_to_either_kind() {
    let (settings, token) = (kind_of::<ConfigMap>().named("api-settings"), kind_of::<Secret>().named("api-token"));
    assert_eq!(generation_after(|cluster| cluster.edit(settings, json!({"data": {"LEVEL": "debug"}}))), 2);
    assert_eq!(generation_after(|cluster| cluster.edit(token.clone(), json!({"stringData": {"token": "another"}}))), 2);
    assert_eq!(generation_after(|cluster| cluster.delete(token)), 2);
}

#[test]
fn it_does_not_roll_at_first_sight_or_for_metadata() {
    assert_eq!(generation_after(|_| ()), 1);
    let relabel = json!({"metadata": {"labels": {"owner": "shop"}}});
    assert_eq!(generation_after(|cluster| cluster.edit(kind_of::<ConfigMap>().named("api-settings"), relabel)), 1);
}
