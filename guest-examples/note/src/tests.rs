use trimtab_sdk::testing::Cluster;

use super::*;

#[test]
fn the_config_map_holds_the_text_and_goes_with_the_note() {
    let mut cluster = Cluster::new(TrimtabModule);
    let note = cluster.apply_yaml(include_str!("../samples/hello.yaml"));
    cluster.settle();
    assert_eq!(cluster.get::<ConfigMap>("hello").unwrap().data.unwrap()["text"], "Hello, cluster");
    assert_eq!(cluster.writes().len(), 2);

    cluster.delete(note);
    assert!(cluster.list::<ConfigMap>().is_empty());
}
