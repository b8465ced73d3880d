use crate::prelude::*;

#[tokio::test]
async fn a_schedule_is_defaulted_denied_and_converted_and_makes_each_job_once() {
    let cluster = prepared_cluster(false).await;
    let mut world = World::on(&cluster, |launch| launch.with_webhooks()).await;
    world.install("schedule", &[]).await.ok();
    world.wait_for_schedule_webhooks().await;
    world.apply_samples("schedule").await;

    let report = world.api.ready("Schedule", "report").await;
    assert_eq!(
        report["spec"],
        json!({"cron": "0 6 1 1 *", "job": {"image": "registry.example.com/report:3"}, "historyLimit": 3})
    );
    world.api.ready("Schedule", "backup").await;
    let as_v1 = world.api.get("example.com/v1/Schedule", "backup").await;
    assert_eq!((&as_v1["spec"]["when"], &condition(&as_v1, "Ready")["status"]), (&json!("30 2 * * *"), &json!("True")));

    let apply = async |world: &World, cron: &str, image: &str| {
        let schedule = object("Schedule", "typed", json!({"spec": {"cron": cron, "job": {"image": image}}}));
        world.kubectl(&["apply", "-n", world.namespace(), "-f", "-"], &schedule.to_string()).await
    };
    apply(&world, "nightly", "a:1").await.fails_with("\"nightly\" is no schedule; write five fields");
    assert_says(&apply(&world, "0 0 1 1 *", "untagged").await.stderr, "Warning: the image has no tag");

    // A time was missed, and the engine dies between making its Job and noting that.
    let lost = world.proxy.inject(Fault::HoldReply, |seen| seen.writes("jobs"));
    world.api.edit("Schedule", "backup/status", json!({"status": {"lastScheduleTime": "2020-01-01T00:00:00Z"}})).await;
    world.api.edit("Schedule", "backup", json!({"metadata": {"labels": {"wake": "now"}}})).await;
    until!(world.api.list("Job").await.len(), 1);
    world.engine.kill().await;
    drop(lost);
    world.restart().await;
    world.wait_for_schedule_webhooks().await;
    until!(world.api.get("Schedule", "backup").await["status"]["lastScheduleTime"] != "2020-01-01T00:00:00Z");
    world.api.delete("Job", &format!("{}?propagationPolicy=Background", world.api.names("Job").await[0])).await;
    world.request_run("Schedule", "backup").await;
    assert_eq!((world.proxy.count(|seen| seen.writes("jobs")), world.api.list("Job").await.len()), (1, 0));
}
