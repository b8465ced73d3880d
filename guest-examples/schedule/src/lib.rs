//! Creates Jobs on a cron schedule, and never one twice.

mod api;

use std::time::Duration;

use api::{Schedule, ScheduleStatus};
use cronexpr::{Crontab, FallbackTimezoneOption, ParseOptions};
use k8s_openapi::api::batch::v1::Job;
use trimtab_sdk::{Timestamp, prelude::*};

const USUAL_HISTORY: u16 = 3;
/// A Job's name has 63 characters, of which its time takes 11.
const LONGEST_NAME: usize = 52;
/// After an outage, a time that is longer ago than this is passed over.
const LATEST_START: Duration = Duration::from_secs(24 * 3600);

fn crontab(schedule: &Schedule) -> Result<Crontab> {
    let mut options = ParseOptions::default();
    options.fallback_timezone_option = FallbackTimezoneOption::UTC;
    let advice = |_| {
        Error::stalled(format!("{:?} is no schedule; write five fields, such as \"30 2 * * *\"", schedule.spec.cron))
    };
    cronexpr::parse_crontab_with(&schedule.spec.cron, options).map_err(advice)
}

fn fill_defaults(schedule: &mut Schedule, _: &Admission<Schedule>, _: &Context) -> Result<()> {
    schedule.spec.history_limit.get_or_insert(USUAL_HISTORY);
    Ok(())
}

fn validate(schedule: &Schedule, admission: &Admission<Schedule>, ctx: &Context) -> Result<()> {
    if schedule.name_any().len() > LONGEST_NAME {
        return Err(format!("the name may have {LONGEST_NAME} characters, since its Jobs are named after it").into());
    }
    if !schedule.spec.job.image.contains([':', '@']) {
        admission.warn("the image has no tag, so each Job may run other code");
    }
    crontab(schedule)?.find_next(ctx.now()).map(drop).map_err(|_| "that date never comes".into())
}

/// Its name follows from its time, so a run that is repeated after a crash finds it there.
fn job(schedule: &Schedule, time: Timestamp) -> Value {
    let container = json!({"name": "job", "image": schedule.spec.job.image, "command": schedule.spec.job.command});
    json!({
        "apiVersion": "batch/v1", "kind": "Job",
        "metadata": {"name": format!("{}-{}", schedule.name_any(), time.as_second())},
        "spec": {"template": {"spec": {"restartPolicy": "Never", "containers": [container]}}},
    })
}

fn is_finished(job: &DynamicObject) -> bool {
    let mut conditions = job.data["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|it| it["status"] == "True" && (it["type"] == "Complete" || it["type"] == "Failed"))
}

fn reconcile(schedule: &Schedule, ctx: &Context) -> Result<Action> {
    let (crontab, now) = (crontab(schedule)?, ctx.now());
    let last = schedule.status.as_ref().and_then(|status| status.last_schedule_time.as_ref()?.parse().ok());
    let since = last.or(schedule.creation_timestamp().map(|time| time.0)).unwrap_or(now).max(now - LATEST_START);
    let (mut due, mut next) = (None, crontab.find_next(since)?.timestamp());
    while next <= now {
        (due, next) = (Some(next), crontab.find_next(next)?.timestamp());
    }
    if let Some(time) = due {
        ctx.apply_with(&job(schedule, time), ApplyOptions::new().update(Update::Never))?;
        // Until this is stored, the Job itself is the record, so none may be deleted before.
        ctx.set_status(&ScheduleStatus { last_schedule_time: Some(time.to_string()) })?;
        ctx.flush_status()?;
    }

    let jobs: Vec<DynamicObject> = ctx.children_with(ChildrenOptions::new())?;
    let kept = schedule.spec.history_limit.unwrap_or(USUAL_HISTORY).into();
    for old in jobs.iter().rev().filter(|job| is_finished(job)).skip(kept) {
        ctx.delete(kind_of::<Job>().named(old.name_any()), DeleteOptions::new())?;
    }
    Ok(Action::done()
        .message(format!("The next Job is due at {next}"))
        .after_exactly(next.duration_since(now).unsigned_abs()))
}

export_controllers!(
    Controller::new(reconcile).with_crd().converts(api::from_v1, api::to_v1).owns::<Job>(),
    Webhook::mutating("defaults", fill_defaults),
    Webhook::validating("rules", validate),
);

#[cfg(test)]
mod tests;
