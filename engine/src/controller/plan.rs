//! A checked [`ControllerSpec`], ready to run. An update swaps the plan and nothing else.

use std::{collections::HashMap, sync::Arc};

use trimtab_core::{Kind, Setup};

use super::{ControllerSpec, Error, Hub};
use crate::{
    cache::Index,
    cluster::{Identity, Leadership},
    telemetry::{GuestMetrics, Scraped},
};

pub(super) struct Plan {
    pub spec: ControllerSpec,
    pub setup: Arc<Setup>,
    pub kind: Kind,
    pub identity: Arc<Identity>,
    /// What each write checks first, unless the controller runs on every replica.
    pub leadership: Option<Arc<Leadership>>,
    pub indexes: HashMap<(Kind, String), Index>,
    pub guest_metrics: Arc<GuestMetrics>,
}

impl Plan {
    /// What `before` has that is still right is kept, with its state.
    pub fn new(hub: &Hub, spec: ControllerSpec, before: Option<&Plan>) -> Result<Arc<Self>, Error> {
        let invalid = |cause: String| Error::Invalid(format!("controller {}: {cause}", spec.name));
        spec.fault
            .clone()
            .map_or_else(|| spec.setup.manifest.validate(), Err)
            .and_then(|()| spec.scope.validate())
            .map_err(invalid)?;
        if spec.workers == 0 {
            return Err(invalid("it needs at least one worker".into()));
        }
        let mut setup = spec.setup.clone();
        setup.feature_gates.clone_from(&hub.options.feature_gates);
        setup.confined = hub.options.no_cross_namespace_refs && !spec.unconfined;

        let identity = match before.filter(|before| before.spec.user == spec.user) {
            Some(before) => before.identity.clone(),
            None => hub.identity.api.identity(spec.user.as_deref())?,
        };
        let guest_metrics = match before.filter(|before| before.setup.metrics == setup.metrics) {
            Some(before) => before.guest_metrics.clone(),
            None => {
                let declared = GuestMetrics::new(&hub.metrics, &spec.name, &setup.metrics);
                let declared = Arc::new(declared.map_err(|error| invalid(error.to_string()))?);
                hub.metrics.scrape(Arc::downgrade(&declared) as std::sync::Weak<dyn Scraped>);
                declared
            }
        };
        Ok(Arc::new(Self {
            kind: setup.manifest.subject.kind(),
            indexes: setup
                .manifest
                .indexes
                .iter()
                .map(|index| ((index.kind(), index.name.clone()), Index::field(&index.field)))
                .collect(),
            leadership: spec.needs_leadership.then(|| hub.leadership.clone()),
            setup: Arc::new(setup),
            identity,
            guest_metrics,
            spec,
        }))
    }
}
