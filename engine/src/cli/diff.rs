use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use super::{
    connection::Connection,
    module::ModuleArgument,
    output::{Format, Spinner, say, show_difference},
    target::Target,
};
use crate::{
    controller::{Change, Ending, Tally},
    outside::AllowedHosts,
    workbench::{Difference, Session, diff},
};

const EXAMPLES: &str = "Examples:
  trimtab diff target/webapp.wasm
  trimtab diff oci://registry.example.com/webapp:2 -n team-a -o json

It runs on this machine with your rights, and stores nothing.
It exits with 0 for no change, 1 for changes, and 2 for an error.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Diff {
    #[command(flatten)]
    module: ModuleArgument,
    #[command(flatten)]
    target: Target,
    /// The hosts in spec.egress that the module may call from this machine, with GET and HEAD
    #[arg(long, value_name = "HOSTS", default_value = "", hide_default_value = true)]
    allowed_hosts: AllowedHosts,
    /// Print for programs
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    connection: Connection,
}

impl Diff {
    pub async fn execute(self) -> Result<ExitCode> {
        let (wanted, spinner) = (self.target.installation()?, Spinner::new());
        let session = Session::open(self.connection.config().await?).await?;
        let module = self.module.load(&spinner).await?;
        let found = diff(&session, &wanted, &module, &self.allowed_hosts, &|step| spinner.show(step)).await?;
        drop(spinner);
        self.output.map_or_else(|| show(&found), |format| format.print(&serde_json::to_value(&found)?))?;
        Ok(u8::from(!found.is_empty()).into())
    }
}

fn show(found: &Difference) -> Result<()> {
    let changes = found.crds.iter().chain(found.objects.iter().flat_map(|object| &object.changes));
    changes
        .into_iter()
        .try_for_each(|change @ Change { before, after, .. }| show_difference(&change.to_string(), before, after))?;
    for object in found.objects.iter().filter(|object| object.breaks || object.undecided) {
        let fate = if object.breaks { "would no longer be Ready" } else { "cannot be tried to its end" };
        say(&format!("{} {fate}: {}", object.subject, Ending::from(&object.outcome)))?;
    }
    match &found.new_permissions {
        Some(rules) => rules.iter().try_for_each(|rule| say(&format!("New permission: {rule}")))?,
        None => say("New permissions are not shown, since you may not create SubjectAccessReviews")?,
    }
    let Tally { objects, created, changed, deleted, statuses, failing, undecided } = found.summary;
    let counts =
        [(created, "to create"), (changed, "to change"), (deleted, "to delete"), (statuses, "with a new status")];
    let counts =
        counts.into_iter().chain([(failing, "failing"), (undecided, "undecided"), (found.crds.len(), "CRD to apply")]);
    let counts: Vec<String> =
        counts.filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")).collect();
    let running = found.running.as_ref().map(|title| format!("{title} to ")).unwrap_or_default();
    let counts = if counts.is_empty() { "no change".into() } else { counts.join(", ") };
    say(&format!(
        "{running}{}, over {objects} object{}: {counts}",
        found.candidate,
        if objects == 1 { "" } else { "s" }
    ))
}
