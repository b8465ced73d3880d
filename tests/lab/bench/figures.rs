//! The samples of each measure, and how they stand against the targets.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::contest::NOTES;

pub fn median(samples: &[f64]) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

/// By measure, then by contender.
#[derive(Default)]
pub struct Figures(BTreeMap<String, BTreeMap<String, Vec<f64>>>);

impl Figures {
    pub fn add(&mut self, contender: &str, measure: &str, sample: f64) {
        eprintln!("  {contender}: {measure} {sample:.3}");
        self.0.entry(measure.into()).or_default().entry(contender.into()).or_default().push(sample);
    }

    pub fn get(&self, contender: &str, measure: &str) -> Option<f64> {
        Some(median(self.0.get(measure)?.get(contender)?))
    }

    /// Each with its value, where it was measured, and the most that it should be.
    fn targets(&self) -> Vec<(&'static str, f64, f64)> {
        let ours = |measure| self.get("trimtab", measure);
        let against = |peer, measure| Some(ours(measure)? / self.get(peer, measure)?);
        let added = |contender, idle| Some(self.get(contender, "loaded MiB")? - self.get(idle, "idle MiB")?);
        let growth = |large: Option<f64>, small: Option<f64>| Some(large? / small? / 10.0);
        let ratio = |a: Option<f64>, b: Option<f64>| Some(a? / b?);
        let rows = [
            ("CPU a Note / tuned", against("tuned", "CPU ms a Note"), 1.0),
            ("CPU a Note / plain", against("plain", "CPU ms a Note"), 1.0),
            ("time to converge / tuned", against("tuned", "converge s"), 1.05),
            ("edit to Ready / tuned", against("tuned", "edit to Ready ms"), 1.05),
            ("memory added / tuned", ratio(added("trimtab", "trimtab"), added("tuned", "tuned")), 0.7),
            ("writes a Note", ours("writes a Note"), 2.0),
            ("writes on restart", ours("writes on restart"), 0.0),
            ("writes on reload", ours("writes on reload"), 0.0),
            ("100 modules / 100 tuned", against("tuned", "100 controllers MiB"), 0.2),
            ("idle memory / tuned", against("tuned", "idle MiB"), 4.0),
            (
                "reload / (1.5 compile + 0.2 s)",
                ratio(ours("reload s"), ours("compile s").map(|compile| 1.5 * compile + 0.2)),
                1.0,
            ),
            (
                "CPU a Note, at ten times as many",
                ratio(self.get("tenfold", "CPU ms a Note"), ours("CPU ms a Note")),
                1.2,
            ),
            (
                "memory a Note, at ten times as many",
                growth(added("tenfold", "trimtab"), added("trimtab", "trimtab")),
                1.2,
            ),
            (
                "CPU a reader, at ten times as many",
                growth(ours("CPU ms for 5000 readers"), ours("CPU ms for 500 readers")),
                1.2,
            ),
            (
                "CPU a child, at ten times as many",
                growth(ours("CPU ms for 1000 children"), ours("CPU ms for 100 children")),
                1.2,
            ),
        ];
        rows.into_iter().filter_map(|(name, value, most)| Some((name, value?, most))).collect()
    }

    pub fn table(&self) -> String {
        let mut table = format!("{:28}{:10}{:>10}{:>10}{:>10}\n", "measure", "contender", "median", "least", "most");
        for (measure, contenders) in &self.0 {
            for (contender, samples) in contenders {
                let [least, most] = [f64::min, f64::max].map(|pick| samples.iter().copied().fold(samples[0], pick));
                table += &format!("{measure:28}{contender:10}{:10.3}{least:10.3}{most:10.3}\n", median(samples));
            }
        }
        table += &format!("\n{:38}{:>10}{:>10}\n", "target", "value", "at most");
        for (name, value, most) in self.targets() {
            table += &format!("{name:38}{value:10.2}{most:10.2}  {}\n", if value <= most { "holds" } else { "MISSED" });
        }
        table
    }

    pub fn json(&self) -> Value {
        let targets: Vec<Value> = self
            .targets()
            .iter()
            .map(|(name, value, most)| json!({"name": name, "value": value, "atMost": most}))
            .collect();
        json!({"notes": NOTES, "samples": self.0, "targets": targets})
    }

    /// Bars for the contenders, in a panel for each of three measures.
    pub fn chart(&self) -> String {
        let mut svg = String::from(
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="840" height="140" font-family="sans-serif" font-size="13"><rect width="840" height="140" fill="#fff"/>"##,
        );
        for (panel, measure) in ["CPU ms a Note", "loaded MiB", "converge s"].into_iter().enumerate() {
            let values: Vec<_> = super::contest::CONTENDERS
                .iter()
                .filter_map(|(name, _)| Some((name, self.get(name, measure)?)))
                .collect();
            let (left, most) = (10 + 280 * panel, values.iter().fold(0.0, |most, (_, value)| value.max(most)));
            svg += &format!("\n<text x=\"{left}\" y=\"22\" font-weight=\"bold\">{measure}</text>");
            for (row, (name, value)) in values.into_iter().enumerate() {
                let (top, width, fill) =
                    (34 + 25 * row, (150.0 * value / most) as usize, if row == 0 { "#1f6feb" } else { "#8b949e" });
                svg += &format!(
                    "\n<text x=\"{left}\" y=\"{}\">{name}</text><rect x=\"{}\" y=\"{top}\" width=\"{width}\" height=\"18\" fill=\"{fill}\"/>",
                    top + 14,
                    left + 60
                );
                svg += &format!(
                    "<text x=\"{}\" y=\"{}\">{value:.*}</text>",
                    left + 66 + width,
                    top + 14,
                    if value < 10.0 { 2 } else { 1 }
                );
            }
        }
        svg + "\n</svg>\n"
    }
}
