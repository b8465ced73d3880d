use trimtab_sdk::testing::Cluster;

use super::*;

#[test]
fn a_part_is_applied_when_the_one_that_it_depends_on_is_ready() {
    let mut cluster = Cluster::new(TrimtabModule);
    let shop = cluster.apply_yaml(include_str!("../samples/shop.yaml"));
    let (greeting, settings) = (
        Kind::new("example.com/v1", "Note").named("shop-greeting"),
        Kind::new("v1", "ConfigMap").named("shop-settings"),
    );
    cluster.edit(shop.clone(), json!({"spec": {"parts": [cluster.object(shop.clone())["spec"]["parts"][1]]}}));
    cluster.settle();
    cluster.edit_status(greeting.clone(), json!({"observedGeneration": -1}));
    cluster.apply_yaml(include_str!("../samples/shop.yaml"));
    assert_eq!(cluster.run(shop.clone()).reason, "PartNotReady");
    assert!(cluster.object(settings.clone()).is_null());

    cluster.edit_status(greeting, json!({"observedGeneration": 1}));
    assert_eq!(cluster.run(shop).verdict, Verdict::Done);
    assert_eq!(cluster.object(settings)["data"]["currency"], "EUR");
}
