//! Takes in a config's clouds, and recognises the ones that have only been renamed.

use std::time::Duration;

use super::{Cloud, CloudInfo, Clouds, RetryBudget, StockWatch};
use crate::fleet::{Context, Groups, Layout};
use crate::model::CloudName;

/// How long a Refresh waits for the look-ups of a new config.
const WAIT_AFTER_RELOAD: Duration = Duration::from_secs(2);

impl Clouds {
    /// Takes a config's clouds. Their backends are new, so they have to look everything up again.
    pub fn configure(&mut self, layout: &Layout, old_groups: &Groups, cx: &mut Context) {
        self.configured_at = cx.next_stamp();
        self.refresh_waits_until = self.refresh_waits_until.max(cx.now + WAIT_AFTER_RELOAD);
        self.follow_renames(layout, old_groups);

        let mut old_clouds = std::mem::take(&mut self.clouds);
        for (name, info) in &layout.clouds {
            let kept = old_clouds.remove(name).map(|old| (old.view, old.tasks));
            let (view, tasks) = kept.unwrap_or_default();

            let mut cloud = Cloud {
                info: info.clone(),
                view,
                tasks,
                retries: RetryBudget::full(cx.now),
                stock: StockWatch::default(),
            };
            cloud.start_over(cx.now);
            self.clouds.insert(name.clone(), cloud);
        }
    }

    /// Moves each renamed cloud to its new name.
    fn follow_renames(&mut self, layout: &Layout, old_groups: &Groups) {
        self.renamed
            .retain(|old_name, _| !layout.clouds.contains_key(old_name));

        for (new_name, info) in &layout.clouds {
            let Some(old_name) = self.former_name(new_name, info, layout, old_groups) else {
                continue;
            };
            let Some(cloud) = self.clouds.remove(&old_name) else {
                continue;
            };
            self.clouds.insert(new_name.clone(), cloud);

            for current_name in self.renamed.values_mut() {
                if *current_name == old_name {
                    current_name.clone_from(new_name);
                }
            }
            self.renamed.insert(old_name, new_name.clone());
        }
    }

    /// A cloud that the new config adds counts as one that it drops if both are of the same kind,
    /// and have the same credentials or a group in common.
    fn former_name(
        &self,
        new_name: &CloudName,
        info: &CloudInfo,
        layout: &Layout,
        old_groups: &Groups,
    ) -> Option<CloudName> {
        if self.clouds.contains_key(new_name) {
            return None;
        }

        let shares_a_group = |old_name: &CloudName| {
            layout
                .groups
                .iter()
                .filter(|group| group.cloud == *new_name)
                .filter_map(|group| old_groups.get(&group.name))
                .any(|old_group| old_group.spec.cloud == *old_name)
        };

        let (old_name, _) = self.iter().find(|(old_name, old)| {
            !layout.clouds.contains_key(*old_name)
                && old.info.dialect.kind == info.dialect.kind
                && (old.info.credentials == info.credentials || shares_a_group(old_name))
        })?;
        Some(old_name.clone())
    }
}
