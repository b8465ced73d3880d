//! The two versions of a Schedule. v2 is stored.

use trimtab_sdk::prelude::*;

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "example.com", version = "v2", kind = "Schedule", namespaced, status = "ScheduleStatus")]
#[serde(rename_all = "camelCase")]
pub struct ScheduleSpec {
    /// Five fields, in UTC unless a time zone follows, as in `30 2 * * * Europe/Paris`.
    pub cron: String,
    pub job: JobTemplate,
    /// How many finished Jobs are kept. The default is 3.
    pub history_limit: Option<u16>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobTemplate {
    pub image: String,
    pub command: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScheduleStatus {
    /// The latest time that has had its Job.
    #[schemars(extend("format" = "date-time"))]
    pub last_schedule_time: Option<String>,
}

pub mod v1 {
    use super::*;

    #[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
    #[kube(group = "example.com", version = "v1", kind = "Schedule", namespaced, status = "ScheduleStatus")]
    pub struct ScheduleSpec {
        pub when: String,
        pub image: String,
        pub command: Option<Vec<String>>,
        pub keep: Option<u16>,
    }
}

pub fn from_v1(v1::Schedule { metadata, spec, status }: v1::Schedule) -> Result<Schedule> {
    let job = JobTemplate { image: spec.image, command: spec.command };
    Ok(Schedule { metadata, status, spec: ScheduleSpec { cron: spec.when, job, history_limit: spec.keep } })
}

pub fn to_v1(Schedule { metadata, spec, status }: Schedule) -> Result<v1::Schedule> {
    let JobTemplate { image, command } = spec.job;
    Ok(v1::Schedule {
        metadata,
        status,
        spec: v1::ScheduleSpec { when: spec.cron, image, command, keep: spec.history_limit },
    })
}
