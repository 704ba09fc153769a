//! Runs the tutorial's commands on the practice cluster, and compares their output with the page.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::ensure;
use regex_lite::Regex;
use support::{eventually_within, run};
use tokio::runtime::Handle;

use crate::harness::Practice;

const TUTORIAL: &str = include_str!("../../../docs/tutorial.md");
/// These change nothing, so a reader repeats them until the cluster has caught up.
const QUERIES: [&str; 4] = ["kubectl get", "davit status", "davit nodes", "davit why"];
const LONGEST_WAIT: Duration = Duration::from_mins(3);

#[derive(Default)]
struct Step {
    command: String,
    /// The lines that the page shows. It may leave others out.
    shown: Vec<&'static str>,
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the autoscaler in CLUSTER_AUTOSCALER_BIN, helm and a control plane"]
async fn the_tutorial_works_as_written_and_leaves_no_machine() {
    let practice = Practice::start("tutorial").await;
    let setup_script = practice.setup_script();
    let steps = steps();
    assert!(steps.len() > 10, "the page's commands were not found");

    // A command may wait for davit's pod, so the two cannot share a thread.
    let reader = tokio::task::spawn_blocking(move || {
        for step in steps {
            Handle::current().block_on(follow(&step, &setup_script));
        }
    });
    tokio::select! {
        () = practice.run_pods() => unreachable!(),
        finished = reader => finished.unwrap(),
    }

    assert_eq!(practice.machine_count(), 1, "only the first worker remains");
}

/// The commands of the page's `console` blocks.
fn steps() -> Vec<Step> {
    let mut steps = Vec::<Step>::new();

    for block in TUTORIAL.split("```console\n").skip(1) {
        let (block, _) = block.split_once("```").unwrap();
        for line in block.lines() {
            if let Some(command) = line.strip_prefix("$ ") {
                steps.push(Step::default());
                steps.last_mut().unwrap().command = command.to_owned();
                continue;
            }

            let step = steps.last_mut().unwrap();
            if step.command.ends_with('\\') {
                step.command += &format!("\n{line}");
            } else if !matches!(line.trim(), "" | "...") {
                step.shown.push(line);
            }
        }
    }
    steps
}

async fn follow(step: &Step, setup_script: &Path) {
    let is_query = QUERIES.iter().any(|query| step.command.starts_with(query));
    if !is_query {
        return run_and_compare(step, setup_script).unwrap();
    }

    eventually_within(LONGEST_WAIT, &step.command, async || {
        tokio::time::sleep(Duration::from_secs(1)).await;
        run_and_compare(step, setup_script)
    })
    .await;
}

fn run_and_compare(step: &Step, setup_script: &Path) -> anyhow::Result<()> {
    // Each command has a shell of its own, so the variable that the page sets is kept in a file.
    let command = &step.command;
    let script = format!(
        "source \"$0\"; touch .node; NODE=$(<.node)\n\
         {{ {command}\n}} 2>&1 && echo \"$NODE\" >.node"
    );
    let mut bash = Command::new("bash");
    bash.args(["-c", &script]).arg(setup_script);
    let output = run(&mut bash);

    let printed = &output.stdout;
    ensure!(output.status.success(), "`{command}` failed:\n{printed}");

    let mut remaining = printed.lines().map(without_particulars);
    for line in &step.shown {
        let expected = without_particulars(line);
        ensure!(
            remaining.any(|printed| printed == expected),
            "`{command}` did not print {line:?}:\n{printed}"
        );
    }
    println!("$ {command}\n{printed}");
    Ok(())
}

/// Removes what differs from run to run: generated names, ages, times and the padding of columns.
fn without_particulars(line: &str) -> String {
    let generated_suffix = r"-[0-9a-f]{12}\b|-[0-9a-z]{8,10}-[0-9a-z]{5}\b";
    let time = r"\d{4}-\d\d-\d\d\S*|\d\d:\d\d(:\d\d)?|\b(\d+(\.\d+)? ?(ms|s|min|m|h|d)\b ?)+";
    let particulars = Regex::new(&format!("{generated_suffix}|{time}")).unwrap();

    let general = particulars.replace_all(line, "");
    Vec::from_iter(general.split_whitespace()).join(" ")
}
