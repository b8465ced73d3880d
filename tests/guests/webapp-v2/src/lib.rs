//! A bad release of `webapp`: it changes a label of the Deployment, and drops the Service.

#[allow(dead_code, reason = "the Service is dropped")]
mod objects;

use k8s_openapi::api::{apps::v1::Deployment, core::v1::Service, networking::v1::Ingress};
use objects::{WebApp, WebAppStatus, deployment, ingress};
use trimtab_sdk::prelude::*;

fn reconcile(app: &WebApp, ctx: &Context) -> Result<Action> {
    let mut relabelled = deployment(app);
    relabelled["metadata"]["labels"]["app.kubernetes.io/name"] = format!("{}-web", app.name_any()).into();
    let mut children = vec![ctx.apply(&relabelled)?];
    if let Some(host) = &app.spec.host {
        children.push(ctx.apply(&ingress(app, host))?);
    }
    ctx.prune_with(PruneOptions::new().when_waiting())?;
    ctx.set_status(&WebAppStatus {
        ready_replicas: children[0]["status"]["readyReplicas"].as_i64().unwrap_or(0),
        url: app.spec.host.as_ref().map(|host| format!("http://{host}")),
    })?;
    Ok(if Readiness::of(&children[0]) == Readiness::Current {
        Action::done()
    } else {
        Action::waiting("the Deployment is not ready")
    })
}

export_controllers!(Controller::new(reconcile).with_crd().owns::<Deployment>().owns::<Service>().owns::<Ingress>());
