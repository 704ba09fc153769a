//! Combines the prices that are configured for a cloud and for a group.

use std::collections::BTreeMap;

use super::file::{CloudFile, PriceFile};
use crate::model::Prices;

pub fn of_cloud(file: &CloudFile) -> Prices {
    Prices {
        hourly: with_lower_case_keys(&file.prices),
        factor: file.price_factor.unwrap_or(1.0),
    }
}

/// The cloud's prices, overridden by the group's `price`.
pub fn of_group(file: Option<&PriceFile>, cloud_prices: Option<&Prices>) -> Prices {
    let mut prices = cloud_prices.cloned().unwrap_or_default();

    match file {
        Some(PriceFile::One(price)) => prices.hourly = [("*".to_owned(), *price)].into(),
        Some(PriceFile::Keyed(keyed)) => {
            let group_prices = with_lower_case_keys(keyed);

            // The group's price for a type also overrides the cloud's for that type in one location.
            prices.hourly.retain(|key, _| match key.rsplit_once('/') {
                Some((machine_type, _)) => !group_prices.contains_key(machine_type),
                None => true,
            });
            prices.hourly.extend(group_prices);
        }
        None => {}
    }
    prices
}

fn with_lower_case_keys(prices: &BTreeMap<String, f64>) -> BTreeMap<String, f64> {
    prices
        .iter()
        .map(|(key, price)| (key.to_lowercase(), *price))
        .collect()
}
