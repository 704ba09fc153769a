//! A cluster on which to follow the manual with no cloud account: `cargo test --test practice`.

#[expect(
    dead_code,
    unused_imports,
    reason = "only the practice cluster is used"
)]
#[path = "e2e/harness/mod.rs"]
mod harness;
#[path = "cloudstack/live_cloud/mod.rs"]
pub mod live_cloud;

use harness::Practice;

#[tokio::main]
async fn main() {
    let practice = Practice::start("practice").await;

    println!("The practice cluster is ready. To use it, run this in another bash:\n");
    println!("    source {}\n", practice.setup_script().display());
    println!("The pods' logs go to {}.", practice.log_folder().display());
    println!("Press Ctrl-C to remove the cluster.");

    tokio::select! {
        () = practice.run_pods() => {}
        interrupted = tokio::signal::ctrl_c() => interrupted.unwrap(),
    }
}
