//! Where conditions differ from Flux's on purpose, and the names that are stored in clusters.

use serde_json::{Value, json};
use trimtab_core::{
    Key, Kind, Outcome,
    conditions::{Conditions, Readiness, Source, State},
    drift,
    names::Names,
    options::FoldOptions,
};

use crate::support;

fn stored(name: &str, status: &str, reason: &str) -> Value {
    json!({"type": name, "status": status, "reason": reason, "message": reason, "observedGeneration": 1, "lastTransitionTime": "2020-01-01T00:00:00Z"})
}

fn object(name: &str, conditions: &[Value]) -> Value {
    json!({"kind": "Part", "metadata": {"name": name, "generation": 2}, "status": {"conditions": conditions}})
}

#[test]
fn done_clears_what_an_earlier_failure_left() {
    let earlier = object(
        "a",
        &[
            stored("Stalled", "True", "Broken"),
            stored("Ready", "False", "Broken"),
            stored("Fetched", "True", "Fetched"),
        ],
    );
    let (_, after) = support::run(earlier.clone(), |_| Ok(Outcome::done()));
    assert_eq!(
        (Readiness::of(&after), &after["status"]["conditions"][0]["reason"]),
        (Readiness::Current, &json!("Succeeded"))
    );
    let (_, after) = support::run(earlier, |run| run.summarize("Ready", FoldOptions::new()).map(|()| Outcome::done()));
    assert_eq!(
        (Readiness::of(&after), &after["status"]["conditions"][0]["reason"]),
        (Readiness::Current, &json!("Fetched"))
    );
}

#[test]
fn a_requeue_without_an_error_is_a_wait_and_says_so() {
    let (_, after) =
        support::run(object("a", &[stored("Stalled", "True", "Broken")]), |_| Ok(Outcome::waiting("soon")));
    let types: Vec<_> = after["status"]["conditions"]
        .as_array()
        .unwrap()
        .iter()
        .map(|condition| json!([condition["type"], condition["status"]]))
        .collect();
    assert_eq!(
        (json!(types), Readiness::of(&after)),
        (json!([["Reconciling", "True"], ["Ready", "False"]]), Readiness::InProgress)
    );
}

#[test]
fn the_transition_time_moves_only_with_the_status_and_messages_are_cut_between_characters() {
    let mut conditions =
        Conditions::new(Source::of(&object("a", &[stored("Ready", "True", "Old")])).conditions, Some(2), 1000);
    conditions.set("Ready", State::True, "New", &"é".repeat(20_000));
    assert_eq!(
        (conditions.list()[0].last_transition_time.as_deref(), conditions.list()[0].message.len()),
        (Some("2020-01-01T00:00:00Z"), 32_767)
    );
    conditions.set("Ready", State::False, "New", "");
    assert_eq!(conditions.list()[0].last_transition_time.as_deref(), Some("1970-01-01T00:00:01Z"));
}

#[test]
fn an_aggregate_names_the_object_that_a_condition_came_from_at_the_start_of_its_message() {
    let many = object(
        "a",
        &[stored("One", "True", "Fine"), stored("Two", "True", "Fine"), stored("Three", "False", "Broken")],
    );
    let mut conditions = Conditions::new(Vec::new(), Some(1), 0);
    conditions.aggregate(
        "Parts",
        &[Source::of(&object("b", &[])), Source::of(&many)],
        &FoldOptions::new().source_ref(),
    );
    assert_eq!(
        (conditions.list()[0].reason.as_str(), conditions.list()[0].message.as_str()),
        ("Broken", "Part/a: Broken")
    );
}

#[test]
fn workloads_are_read_by_their_own_fields() {
    let deployment = |status: Value| json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"generation": 1}, "spec": {"replicas": 2}, "status": status});
    assert_eq!(Readiness::of(&deployment(json!({}))), Readiness::InProgress);
    assert_eq!(
        Readiness::of(&deployment(json!({"observedGeneration": 1, "readyReplicas": 2, "updatedReplicas": 2}))),
        Readiness::Current
    );
    assert_eq!(Readiness::of(&json!({"metadata": {"deletionTimestamp": "now"}})), Readiness::Terminating);
    assert_eq!(Readiness::of(&object("a", &[stored("Stalled", "True", "Broken")])), Readiness::Failed);
}

/// A change here strands finalizers, children and fields in users' clusters.
#[test]
fn stored_names_and_hashes_never_change() {
    let names = Names::new(&Key::parse("trimtab-system/note"), "note");
    let expected = [
        "note-86e8f3929a8a",
        "trimtab.dev/note-86e8f3929a8a",
        "trimtab-note-86e8f3929a8a",
        "trimtab.dev/kinds.note-86e8f3929a8a",
    ];
    assert_eq!([&names.label, &names.finalizer, &names.manager, &names.kinds_annotation], expected);
    assert_eq!(
        names.child_manager(&Key::parse("default/hello")),
        "trimtab/note-86e8f3929a8a/default.hello-a159efe03071"
    );

    let hash = |kind: &str, value: &str| {
        let mut body = json!({"metadata": {"name": "a"}, "data": {"key": value}}).as_object().unwrap().clone();
        drift::seal(&mut body, &Kind::new("v1", kind));
        body["metadata"]["annotations"]["trimtab.dev/hash"].clone()
    };
    assert_eq!(hash("ConfigMap", "1"), "365604ae7349416d4f9357e0");
    assert_eq!(hash("Secret", "1"), hash("Secret", "2"), "a Secret's values must not be guessable from its hash");
}
