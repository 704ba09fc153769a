//! The status page in a real browser. `docs/status.png` is made from `target/tmp/3-desktop.png`.

use anyhow::ensure;
use serde_json::{Value, json};

use crate::browser::Browser;
use crate::demo;
use crate::serving::Serving;
use crate::world::{BATCH, GENERAL, HOSTILE, World, assert_has};
use support::eventually;

const DESKTOP: [u32; 2] = [1180, 870];
const PHONE: [u32; 2] = [360, 1400];

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs chromium"]
async fn reads_well_on_any_screen_and_runs_nothing() {
    let world = World::new().await;
    world.configure(&[GENERAL, BATCH].concat());
    let mut browser = Browser::start(world.dir()).await;
    let mut davit = Serving::start(&world).await;
    davit.fail_over(&world).await;
    davit.increase("batch", 1).await.unwrap();
    browser.open(&davit.url, DESKTOP, "light").await;
    let headline = browser
        .evaluate("document.querySelector('h1').innerText")
        .await;
    assert_has(headline.as_str().unwrap(), "Active: the autoscaler called");
    browser.photograph("status").await;

    let long = format!("{HOSTILE} {}", "W".repeat(300));
    world.refuse("POST /servers", &long);
    davit.increase("general-cpx32-nbg1", 1).await.unwrap();
    world.add_own_server(&long, "general", ["cx33", "fsn1"]);
    world.add_own_server(HOSTILE, "old", ["cx33", "fsn1"]);
    davit.process.signal("HUP");
    davit
        .wait_for("/metrics", r#"result="ok",what="config"} 1"#)
        .await;
    davit.refresh().await;
    davit.wait_for("/", "Leftovers").await;

    for (name, screen, scheme, background) in [
        ("status-dark", DESKTOP, "dark", "rgb(18, 22, 28)"),
        ("status-narrow", PHONE, "light", "rgb(255, 255, 255)"),
    ] {
        browser.open(&davit.url, screen, scheme).await;
        browser.photograph(name).await;
        let facts = "({
            title: document.title,
            strangers: document.querySelectorAll('script, img').length,
            width: document.documentElement.scrollWidth,
            background: getComputedStyle(document.body).backgroundColor,
        })";
        assert_eq!(
            browser.evaluate(facts).await,
            json!({"title": "davit: prod", "strangers": 0, "width": screen[0], "background": background})
        );
        let text = browser.evaluate("document.body.innerText").await;
        assert_has(
            text.as_str().unwrap(),
            "</td><script>document.title='run'</script><img src=x> \"&amp;",
        );
    }
    assert_eq!(browser.complaints, [Value::Null; 0]);
    browser.close().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs chromium"]
async fn the_demo_shows_3_and_300_machines_with_their_pods_on_a_screen_or_two() {
    let world = World::new().await;
    let mut browser = Browser::start(world.dir()).await;

    for (machines, rows) in [(3, 3), (300, 11)] {
        let (_demo, directions) = demo::serve(&world, machines).await;
        let mut words = directions.split_whitespace();
        let url = words.find(|word| word.starts_with("http://")).unwrap();
        eventually("the nodes", async || {
            let text = world.davit(&format!("nodes --url {url}")).success();
            ensure!(text.matches("% ").count() == 2 * machines, "{text}");
            Ok(())
        })
        .await;

        for (name, screen, scheme) in [("desktop", DESKTOP, "light"), ("phone", PHONE, "dark")] {
            browser.open(url, screen, scheme).await;
            browser.photograph(&format!("{machines}-{name}")).await;
            let facts = "({
                bars: document.querySelectorAll('progress').length,
                width: document.documentElement.scrollWidth,
                hasBacktick: document.body.innerText.includes('`'),
            })";
            let expected = json!({"bars": 2 * rows, "width": screen[0], "hasBacktick": false});
            assert_eq!(browser.evaluate(facts).await, expected);
        }
    }
    assert_eq!(browser.complaints, [Value::Null; 0]);
    browser.close().await;
}
