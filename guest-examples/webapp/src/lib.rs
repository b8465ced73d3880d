//! A WebApp becomes a Deployment, a Service and, if it has a host, an Ingress.

mod objects;

use k8s_openapi::api::{apps::v1::Deployment, core::v1::Service, networking::v1::Ingress};
use objects::{WebApp, WebAppStatus, deployment, ingress, service};
use trimtab_sdk::prelude::*;

fn reconcile(app: &WebApp, ctx: &Context) -> Result<Action> {
    let mut children = vec![ctx.apply(&deployment(app))?, ctx.apply(&service(app))?];
    if let Some(host) = &app.spec.host {
        children.push(ctx.apply(&ingress(app, host))?);
    }
    ctx.prune_with(PruneOptions::new().when_waiting())?;
    ctx.set_status(&WebAppStatus {
        ready_replicas: children[0]["status"]["readyReplicas"].as_i64().unwrap_or(0),
        url: app.spec.host.as_ref().map(|host| format!("http://{host}")),
    })?;
    Ok(
        match children
            .iter()
            .map(|child| (child["kind"].as_str().unwrap_or_default(), Readiness::of(child)))
            .find(|(_, state)| *state != Readiness::Current)
        {
            None => Action::done(),
            Some((kind, Readiness::Failed)) => {
                Action::stalled(format!("the {kind} has failed; see its events")).reason("RolloutFailed")
            }
            Some((kind, _)) => Action::waiting(format!("the {kind} is not ready")),
        },
    )
}

export_controllers!(Controller::new(reconcile).with_crd().owns::<Deployment>().owns::<Service>().owns::<Ingress>());

#[cfg(test)]
mod tests;
