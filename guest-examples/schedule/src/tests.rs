use trimtab_sdk::{
    HostError,
    testing::{Access, Cluster},
};

use super::*;

const DAY: Duration = Duration::from_secs(24 * 3600);

fn nightly() -> (Cluster, ObjectRef) {
    let mut cluster = Cluster::new(TrimtabModule);
    let schedule = cluster.apply_yaml(include_str!("../samples/nightly.yaml"));
    (cluster, schedule)
}

fn jobs(cluster: &Cluster) -> Vec<ObjectRef> {
    cluster.list::<Job>().iter().map(reference_to).collect()
}

#[test]
fn a_job_is_made_when_it_is_due_and_not_again_when_it_is_deleted() {
    let (mut cluster, schedule) = nightly();
    let wait = cluster.run(schedule).after.unwrap();
    assert_eq!((wait, jobs(&cluster).len()), (Duration::from_secs(150 * 60), 0));

    cluster.advance(wait);
    cluster.settle();
    let [job] = &jobs(&cluster)[..] else { panic!("one Job is due") };
    cluster.delete(job.clone());
    cluster.settle();
    assert_eq!(jobs(&cluster), []);
}

#[test]
fn neither_a_lost_status_write_nor_a_long_outage_makes_a_second_job() {
    let (mut cluster, schedule) = nightly();
    cluster.advance(DAY * 30);
    cluster.fail_next(Access::Write, schedule.kind.clone(), HostError::new(503, "Unavailable", "cut off"));
    assert_eq!(cluster.run(schedule).verdict, Verdict::Failed);
    cluster.settle();
    assert_eq!(cluster.writes().iter().filter(|written| written.kind == kind_of::<Job>()).count(), 1);
}

#[test]
fn only_the_latest_finished_jobs_are_kept() {
    let (mut cluster, _) = nightly();
    for _ in 0..5 {
        cluster.advance(DAY);
        cluster.settle();
    }
    let all = jobs(&cluster);
    all.iter().for_each(|job| {
        cluster.edit_status(job.clone(), json!({"conditions": [{"type": "Complete", "status": "True"}]}))
    });
    cluster.settle();
    assert_eq!(jobs(&cluster), all[2..]);
}

#[test]
fn a_v1_object_is_defaulted_validated_and_read_as_v2() {
    let mut cluster = Cluster::new(TrimtabModule);
    let v1 = |when: &str| {
        api::v1::Schedule::new(
            "old",
            api::v1::ScheduleSpec { when: when.into(), image: "backup:1".into(), command: None, keep: None },
        )
    };
    assert!(cluster.try_apply(&v1("nightly")).unwrap_err().message.contains("write five fields"));
    assert_eq!(cluster.try_apply(&v1("0 0 30 2 *")).unwrap_err().message, "that date never comes");

    cluster.apply(&v1("0 * * * * Asia/Kolkata"));
    cluster.settle();
    let stored = cluster.get::<Schedule>("old").unwrap().spec;
    assert_eq!((stored.job.image.as_str(), stored.history_limit), ("backup:1", Some(3)));
    let as_v1 = cluster.object(kind_of::<api::v1::Schedule>().named("old"));
    assert_eq!(as_v1["status"]["conditions"][0]["message"], "The next Job is due at 2030-01-01T00:30:00Z");
}
