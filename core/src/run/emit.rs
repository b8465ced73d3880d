//! Events, log lines and metric samples: bounded, masked, and left in the report.

use serde_json::{Map, Value};

use super::Run;
use crate::{
    HostError, Outcome, Result, Verdict,
    conditions::{self, READY},
    limits,
    manifest::MetricForm,
    options::EventOptions,
    report::{Action, Event, Level, LogLine, Sample, Severity},
    selector::is_qualified_name,
    text::cut,
};

/// An object's annotations under this prefix go onto its events.
const EVENT_ANNOTATION_PREFIX: &str = "event.toolkit.fluxcd.io/";

impl Run {
    /// Records a Kubernetes event when the run ends. Those past the run's limit are dropped.
    pub async fn emit(&self, severity: Severity, reason: &str, message: &str, options: EventOptions) -> Result<()> {
        if !self.0.writable {
            return self.spend_on_write();
        }
        if self.state().emitted.events.len() >= limits::EVENTS {
            return Ok(());
        }
        let size: usize = options.annotations.iter().map(|(key, value)| key.len() + value.len()).sum();
        if reason.is_empty()
            || size > limits::EVENT_ANNOTATION_BYTES
            || !options.annotations.keys().all(|key| is_qualified_name(key))
        {
            let limit = limits::EVENT_ANNOTATION_BYTES;
            return Err(HostError::bad_request(format!(
                "an event needs a reason, and up to {limit} bytes of annotations with valid keys"
            )));
        }
        let mut event = self.event(severity, reason, message);
        if let Some(other) = options.regarding {
            self.spend()?;
            event.regarding = self.locate(other, true).await?;
            let seen = self.seen(&event.regarding);
            (event.uid, event.resource_version) =
                seen.map(|seen| (seen.uid().into(), seen.resource_version().into())).unwrap_or_default();
        }
        for (key, value) in options.annotations {
            event.annotations.entry(key).or_insert_with(|| self.mask(value));
        }
        self.state().emitted.events.push(event);
        Ok(())
    }

    /// Writes a line to the engine's log when the run ends, with the object's name and `reconcileID`.
    pub fn log(&self, level: Level, message: &str, fields: Map<String, Value>) {
        let mut state = self.state();
        if state.emitted.logs.len() >= limits::LOG_LINES {
            state.emitted.dropped_logs += 1;
            return;
        }
        let message = cut(&state.secrets.mask(message.into()), limits::LOG_BYTES).into();
        let mut fields = Value::Object(fields);
        state.secrets.mask_tree(&mut fields);
        let small = fields.to_string().len() <= limits::LOG_BYTES;
        let fields = match fields {
            Value::Object(fields) if small => fields,
            _ => Map::from_iter([("fieldsDropped".into(), true.into())]),
        };
        state.emitted.logs.push(LogLine { level, message, fields });
    }

    /// Adds to a counter, sets a gauge or feeds a histogram that the manifest declares.
    #[doc(hidden)]
    pub fn metric(&self, name: &str, value: f64, labels: &[(String, String)]) -> Result<()> {
        self.spend()?;
        let bad = |fault: String| HostError::bad_request(format!("the metric {:?} {fault}", cut(name, 100)));
        let metric = self.setup().metrics.iter().find(|metric| metric.name == name);
        let metric = metric.ok_or_else(|| bad("is not in the manifest's `metrics`".into()))?;
        if !value.is_finite() || (metric.form == MetricForm::Counter && value < 0.0) {
            return Err(bad(format!("cannot take {value}")));
        }
        let value_of = |name: &String| {
            let (_, value) = labels.iter().find(|(given, _)| given == name)?;
            Some(cut(&self.mask(value), limits::LABEL_BYTES).into_owned())
        };
        let values = metric
            .labels
            .iter()
            .map(value_of)
            .collect::<Option<Vec<_>>>()
            .filter(|values| values.len() == labels.len());
        let labels = values.ok_or_else(|| bad(format!("needs exactly the labels {:?}", metric.labels)))?;
        let samples = &mut self.state().emitted.samples;
        if samples.len() >= limits::SAMPLES {
            return Err(HostError::limit(format!("a run may give {} metric samples", limits::SAMPLES)));
        }
        samples.push(Sample { name: name.into(), value, labels });
        Ok(())
    }

    /// Reports every failure, and a wait or a stall when it is news.
    pub(crate) fn emit_outcome(&self, outcome: &Outcome) {
        let (reason, message) = (outcome.shown_reason(), outcome.shown_message());
        let severity = match outcome.verdict {
            Verdict::Done => return,
            Verdict::Waiting => Severity::Normal,
            Verdict::Failed | Verdict::Stalled => Severity::Warning,
        };
        let wrote_status = self.state().steps.iter().any(|step| step.action == Action::Status);
        let ready = |object: &crate::Object| {
            let ready = conditions::read(&object.status()).into_iter().find(|condition| condition.name == READY);
            ready.map(|ready| (ready.status, ready.reason, ready.message))
        };
        let latest = self.state().latest.clone();
        let is_news =
            !self.setup().manifest.keeps_status() || (wrote_status && ready(self.subject()) != ready(&latest));
        if is_news || outcome.verdict == Verdict::Failed {
            let event = self.event(severity, reason, message);
            self.state().emitted.events.push(event);
        }
    }

    fn event(&self, severity: Severity, reason: &str, message: &str) -> Event {
        let subject = self.subject();
        let mut event = Event::new(self.subject_ref(), severity, &self.mask(reason), &self.mask(message));
        event.uid = subject.uid().into();
        event.resource_version = subject.resource_version().into();
        let passed_on = subject.annotations().into_iter().filter(|(key, _)| key.starts_with(EVENT_ANNOTATION_PREFIX));
        event.annotations =
            passed_on.take(16).map(|(key, value)| (key.into(), cut(&value, limits::EVENT_BYTES).into())).collect();
        event
    }
}
