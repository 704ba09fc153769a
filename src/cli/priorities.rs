//! `davit priorities`. The chart's `davit.priorities` template gives the same text.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde_json::json;

use super::ConfigSource;
use crate::config::Config;
use crate::settings::Inputs;

const HIGHEST: usize = 1000;
/// Of every id that is not configured, which the expander would otherwise never choose.
const LOWEST: usize = 1;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: ConfigSource,
    /// The autoscaler's --namespace, where it looks for the ConfigMap
    #[arg(long, short, default_value = "kube-system", value_parser = namespace)]
    namespace: String,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let config = args.source.load(&Inputs::default())?;
    let mut text = format!(
        "apiVersion: v1
kind: ConfigMap
metadata:
  name: cluster-autoscaler-priority-expander
  namespace: {}
data:
  priorities: |
",
        json!(args.namespace)
    );
    for (priority, patterns) in priorities(&config).iter().rev() {
        writeln!(text, "    {priority}:")?;
        for pattern in patterns {
            writeln!(text, "      - {}", json!(pattern))?;
        }
    }
    super::print(&text)
}

/// The first choices of all groups tie, so that the next expander decides between groups.
fn priorities(config: &Config) -> BTreeMap<usize, Vec<String>> {
    let mut priorities = BTreeMap::from([(LOWEST, vec![".*".to_owned()])]);
    for group in &config.groups {
        for (rank, pair) in group.pairs.iter().enumerate() {
            let priority = HIGHEST.saturating_sub(rank).max(LOWEST);
            let patterns = priorities.entry(priority).or_default();
            patterns.push(exactly(&pair.member));
        }
    }
    priorities
}

/// A Go regular expression for this id alone.
fn exactly(id: &str) -> String {
    let escaped = id.chars().flat_map(|c| {
        let backslash = r"\.+*?()|[]{}^$".contains(c).then_some('\\');
        backslash.into_iter().chain([c])
    });
    format!("^{}$", escaped.collect::<String>())
}

fn namespace(name: &str) -> Result<String, &'static str> {
    let is_allowed = |c| matches!(c, 'a'..='z' | '0'..='9' | '-');
    let is_valid = (1..=63).contains(&name.len())
        && name.chars().all(is_allowed)
        && name.trim_matches('-') == name;
    (is_valid.then(|| name.to_owned()))
        .ok_or("a namespace has up to 63 lower-case letters, digits and inner hyphens")
}
