use std::time::Duration;

use anyhow::Result;
use clap::Args;
use comfy_table::{Table, presets::NOTHING};
use trimtab_core::text::printable;

use super::{engine_flags::EngineFlags, output::say};
use crate::{
    cluster::with_causes,
    controller::Figures,
    workbench::{Overview, Session, status},
};

const REFRESH: Duration = Duration::from_secs(2);
const HEADINGS: [&str; 11] =
    ["CONTROLLER", "MODULE", "READY", "OBJECTS", "QUEUE", "RUNS/S", "WRITES/S", "ERRORS/S", "ERRORS", "CPU", "MEMORY"];

const EXAMPLES: &str = "Examples:
  trimtab status --watch
  trimtab status -n team-a --engine http://127.0.0.1:9441 -o json

Rates and CPU are over about the last minute. MEMORY is the most that one run has taken.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Status {
    /// Only the WasmControllers in this namespace [default: every one]
    #[arg(short, long)]
    namespace: Option<String>,
    /// Every namespace, which is the default
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Show it anew every two seconds
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    engine: EngineFlags,
}

impl Status {
    pub async fn execute(self) -> Result<()> {
        self.namespace.as_deref().map(trimtab_core::check_namespace).transpose()?;
        let session = self.engine.session().await?;
        self.show(&session).await?;
        if !self.watch {
            return Ok(());
        }
        loop {
            tokio::time::sleep(REFRESH).await;
            // The leader may be changing.
            self.show(&session).await.unwrap_or_else(|error| eprintln!("{}", printable(&with_causes(&*error))));
        }
    }

    async fn show(&self, session: &Session) -> Result<()> {
        let namespace = self.namespace.as_deref().filter(|_| !self.all_namespaces);
        let all = status(session, &self.engine.link(session).await?, namespace).await?;
        if let Some(format) = self.engine.output {
            return format.print(&serde_json::to_value(&all)?);
        }
        if self.watch && console::user_attended() {
            console::Term::stdout().clear_screen()?;
        }
        if all.is_empty() {
            return say("There is no WasmController; `trimtab install MODULE` makes one.");
        }
        say(&table(&all))?;
        all.iter().filter(|it| !it.ready).try_for_each(|it| say(&format!("{}: {}", it.wasm_controller, it.message)))
    }
}

fn cells(figures: &Figures) -> [String; 8] {
    let states =
        figures.objects.iter().filter(|(_, count)| **count > 0).map(|(state, count)| format!("{count} {state}"));
    [
        Some(states.collect::<Vec<_>>().join(", ")).filter(|states| !states.is_empty()).unwrap_or("0".into()),
        figures.queued.to_string(),
        format!("{:.1}", figures.runs_per_second),
        format!("{:.1}", figures.writes_per_second),
        format!("{:.1}", figures.errors_per_second),
        figures.errors.to_string(),
        format!("{:.0}m", figures.cpu_cores * 1000.0),
        format!("{:.1}Mi", figures.memory_bytes as f64 / f64::from(1 << 20)),
    ]
}

fn table(all: &[Overview]) -> String {
    let mut table = Table::new();
    table.load_preset(NOTHING).set_header(HEADINGS);
    for Overview { wasm_controller, module, reason, controllers, .. } in all {
        let ready = if reason == "Succeeded" { "True" } else { reason };
        let start = |name: String| [name, module.clone().unwrap_or_default(), ready.into()];
        table.add_rows(controllers.is_empty().then(|| start(wasm_controller.to_string())));
        table.add_rows(
            controllers
                .iter()
                .map(|it| [&start(format!("{wasm_controller}/{}", it.controller))[..], &cells(it)].concat()),
        );
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}
