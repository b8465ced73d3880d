//! `spec.upgradeGate`: a dry run of a new module over the live objects, before it replaces the old one.

use std::time::{Duration, Instant};

use trimtab_core::Outcome;

use super::{
    Supervisor,
    api::{Active, Held, UpgradeGate},
    hosting::{Release, Slot, Step, Subject},
};
use crate::controller::{Consequence, Forecast, Tally, preview};

/// The objects change, so a module that is held is tried again this often.
const RETRIAL: Duration = Duration::from_secs(600);
const MAX_EXAMPLES: usize = 10;

pub(super) struct Trial {
    of: Active,
    at: Instant,
    found: Held,
}

impl UpgradeGate {
    fn approves(&self, digest: &str) -> bool {
        let bare = |digest: &str| digest.trim().trim_start_matches("sha256:").to_lowercase();
        self.approve.as_deref().is_some_and(|approved| bare(approved) == bare(digest))
    }

    fn objections(&self, found: &Held) -> Vec<String> {
        let over = |count: i32, limit: Option<i32>, verb: &str, field: &str| {
            limit.filter(|limit| count > *limit).map(|limit| format!("{verb} {count} objects ({field} is {limit})"))
        };
        let failing = (found.failing > 0).then(|| format!("fail on {} objects that are Ready", found.failing));
        [
            over(found.changed, self.max_changed, "change", "maxChanged"),
            over(found.deleted, self.max_deleted, "delete", "maxDeleted"),
            failing,
        ]
        .into_iter()
        .flatten()
        .collect()
    }
}

impl Supervisor {
    /// Fills in `status.held`.
    pub(super) async fn check_gate(&self, subject: &mut Subject, release: &Release, slot: &mut Slot) -> Step<()> {
        let (record, before) = (&release.record, subject.status.active.as_ref());
        let replaces = before.is_some_and(|before| before.digest != record.digest);
        let Some(gate) =
            subject.spec.options.upgrade_gate.clone().filter(|gate| replaces && !gate.approves(&record.digest))
        else {
            return Ok(());
        };
        let found = match slot.trial.as_ref().filter(|trial| trial.of == *record && trial.at.elapsed() < RETRIAL / 2) {
            Some(trial) => trial.found.clone(),
            None => {
                let found = self.try_out(subject, release).await?;
                slot.trial = Some(Trial { of: record.clone(), at: Instant::now(), found: found.clone() });
                found
            }
        };
        let objections = gate.objections(&found);
        if objections.is_empty() {
            return Ok(());
        }
        subject.status.held = Some(found);
        let message = format!(
            "{} is held, because it would {}; see status.held, and to take it set spec.upgradeGate.approve to {}",
            record.title(),
            objections.join(" and "),
            record.digest
        );
        Err(Outcome::stalled(message).reason("UpgradeHeld").after(RETRIAL))
    }

    async fn try_out(&self, subject: &Subject, release: &Release) -> Step<Held> {
        let (hub, backend) = (self.engine.hub(), self.direct(&subject.key, release)?);
        let (mut tally, mut examples) = (Tally::default(), Vec::new());
        for mut spec in release.controllers(&subject.key) {
            (spec.setup.feature_gates, spec.setup.confined) =
                (hub.options.feature_gates.clone(), hub.options.no_cross_namespace_refs);
            let mut note = |forecast: Forecast| {
                tally.count(&forecast);
                let broken = forecast
                    .breaks
                    .then(|| (0, format!("fail {}: {}", forecast.subject, forecast.outcome.shown_message())));
                let undecided = forecast.undecided.then(|| (1, format!("call outside for {}", forecast.subject)));
                let changes = forecast.changes.iter().filter(|change| change.consequence != Consequence::Status);
                let rank = |consequence| if consequence == Consequence::Delete { 1 } else { 2 };
                examples.extend(
                    broken
                        .into_iter()
                        .chain(undecided)
                        .chain(changes.map(|change| (rank(change.consequence), change.to_string()))),
                );
                examples.sort();
                examples.truncate(MAX_EXAMPLES);
            };
            let tried = preview(&spec, &backend, &mut note).await;
            tried.map_err(|error| {
                Outcome::failed(format!("cannot try the new module out: {error}")).reason("DryRunFailed")
            })?;
        }
        let count = |number: usize| i32::try_from(number).unwrap_or(i32::MAX);
        Ok(Held {
            digest: release.record.digest.clone(),
            changed: count(tally.created + tally.changed + tally.undecided),
            deleted: count(tally.deleted),
            failing: count(tally.failing),
            examples: examples.into_iter().map(|(_, text)| trimtab_core::text::cut(&text, 512).into()).collect(),
        })
    }
}
