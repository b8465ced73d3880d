use trimtab_sdk::testing::Cluster;

use super::*;

fn fetched() -> (Cluster, ObjectRef) {
    let mut cluster = Cluster::new(TrimtabModule);
    let external = cluster.apply_yaml(include_str!("../samples/database.yaml"));
    cluster.serve(|_| Response::new(200, "first"));
    assert_eq!(cluster.run(external.clone()).after, Some(Duration::from_secs(600)));
    (cluster, external)
}

fn value(cluster: &Cluster) -> Vec<u8> {
    cluster.get::<Secret>("database").unwrap().data.unwrap()["value"].0.clone()
}

#[test]
fn the_secret_follows_the_vault_and_outlasts_an_outage() {
    let (mut cluster, external) = fetched();
    assert_eq!(cluster.requests()[0].url, "https://vault.example.com/secrets/default/database-password");

    for (status, verdict) in [(503, Verdict::Failed), (404, Verdict::Waiting)] {
        cluster.serve(move |_| Response::new(status, "sorry"));
        assert_eq!((cluster.run(external.clone()).verdict, value(&cluster)), (verdict, b"first".into()));
    }
    cluster.serve(|_| Response::new(200, "second"));
    cluster.settle();
    assert_eq!(value(&cluster), b"second");
}

#[test]
fn it_stays_until_its_lease_is_given_up() {
    let (mut cluster, external) = fetched();
    cluster.delete(external.clone());
    cluster.serve(|_| Response::new(503, ""));
    cluster.settle();
    assert!(cluster.object(external.clone()).is_object());

    cluster.serve(|_| Response::new(204, ""));
    cluster.settle();
    assert!(cluster.object(external).is_null() && cluster.get::<Secret>("database").is_none());
    assert_eq!(cluster.requests().pop().unwrap().method, "DELETE");
}
