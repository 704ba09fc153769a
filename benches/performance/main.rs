//! The figures of `docs/reference/performance.md`: `cargo bench --bench performance [-- PART SIZE]`.
//! `PART` is `calls`, `load`, `watch`, `month` or `cluster`, and `SIZE` a number of machines.
//! Without them, all run. `cluster` takes its sizes from the environment.
//!
//! It needs Linux, since it reads CPU time and memory from `/proc`.

mod calls;
mod cloud;
mod cluster;
mod load;
mod process;
mod watch;

use davit::testing::cloudstack::CloudStack;
use davit::testing::hetzner::Hetzner;
use tokio::runtime::{Builder, Runtime};

use cloud::Cloud;

const SIZES: [usize; 3] = [100, 500, 5000];

fn main() {
    let words = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'));
    let (sizes, parts): (Vec<String>, Vec<String>) =
        words.partition(|word| word.parse::<usize>().is_ok());
    let mut sizes: Vec<usize> = sizes.iter().flat_map(|word| word.parse()).collect();
    if sizes.is_empty() {
        sizes = SIZES.into();
    }
    let is_chosen = |part: &str| parts.is_empty() || parts.iter().any(|word| word == part);
    let table = |part: &str, header: &str, clouds: &[fn(usize)]| {
        if is_chosen(part) {
            println!("\n{header}");
            for row in clouds {
                sizes.iter().copied().for_each(row);
            }
        }
    };
    table(
        "calls",
        calls::HEADER,
        &[calls::<Hetzner>, calls::<CloudStack>],
    );
    table("load", load::HEADER, &[load::<Hetzner>, load::<CloudStack>]);
    table("watch", watch::HEADER, &[watch]);
    table(
        "month",
        calls::MONTH_HEADER,
        &[month::<Hetzner>, month::<CloudStack>],
    );
    if is_chosen("cluster") {
        Runtime::new().unwrap().block_on(cluster::measure());
    }
}

fn calls<C: Cloud>(size: usize) {
    paused().block_on(calls::measure::<C>(size));
}

fn month<C: Cloud>(size: usize) {
    paused().block_on(calls::month::<C>(size));
}

fn load<C: Cloud>(size: usize) {
    // The simulator gets a thread of its own, so that it does not hold up the timed client.
    let runtime = Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .unwrap();
    let client = Builder::new_current_thread().enable_all().build().unwrap();
    client.block_on(load::measure::<C>(size, runtime.handle()));
}

fn watch(size: usize) {
    Runtime::new().unwrap().block_on(watch::measure(size));
}

fn paused() -> Runtime {
    Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap()
}
