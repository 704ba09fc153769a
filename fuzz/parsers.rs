//! Hands one input to every parser of ours. Any panic is a finding.

use crate::clouds::cloudstack::ini;
use crate::config::Config;
use crate::model::{Amount, Quantity};
use crate::settings::{ConfigEnvironment, Inputs, decode_text};

pub fn feed_parsers(input: &[u8]) {
    let _ = crate::migrate::import_bytes(input);
    let Ok(text) = decode_text(input) else { return };
    let _ = ini::parse(&text);
    for word in text.split_whitespace().take(8) {
        if let Ok(amount) = word.parse::<Amount>() {
            assert_eq!(amount.to_string().parse(), Ok(amount));
            amount.of(Quantity::units(u64::MAX));
        }
    }
    let variables = [
        ("HCLOUD_TOKEN", "token"),
        ("HCLOUD_ENDPOINT", "http://127.0.0.1:9/v1"),
    ];
    let surroundings = ConfigEnvironment {
        directory: "sim/simulation/files".into(),
        variables: variables
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .into(),
    };
    // No backend is built, so no endpoint in the input is ever called.
    let Ok(config) = Config::parse(&text, &surroundings, &Inputs::default()) else {
        return;
    };
    for cloud in config.clouds.values() {
        text.split_whitespace()
            .for_each(|word| drop((cloud.account.dialect().claim)(word)));
    }
}
