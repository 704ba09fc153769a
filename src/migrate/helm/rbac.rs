//! Adds the RBAC permissions that some of the autoscaler's flags need beyond those in the chart.

use serde_json::json;

use super::{Builder, push};
use crate::migrate::flags::Flags;

const AUTOSCALING_GROUP: &str = "autoscaling.x-k8s.io";
const READ: &[&str] = &["get", "list", "watch"];
const WRITE: &[&str] = &[
    "get", "list", "watch", "create", "update", "patch", "delete",
];

/// An API group, resources and verbs.
type Rule = (
    &'static str,
    &'static [&'static str],
    &'static [&'static str],
);

const BUFFERS: &[Rule] = &[
    (
        AUTOSCALING_GROUP,
        &["capacitybuffers", "capacitybuffers/status"],
        WRITE,
    ),
    ("", &["podtemplates"], WRITE),
    ("", &["resourcequotas"], READ),
    (
        "apps",
        &[
            "deployments",
            "deployments/scale",
            "replicasets/scale",
            "statefulsets/scale",
        ],
        READ,
    ),
];
const RULES_BY_FLAG: [(&str, &[Rule]); 4] = [
    (
        "enable-provisioning-requests",
        &[
            (
                AUTOSCALING_GROUP,
                &["provisioningrequests", "provisioningrequests/status"],
                WRITE,
            ),
            ("", &["podtemplates"], READ),
        ],
    ),
    ("capacity-buffer-controller-enabled", BUFFERS),
    ("capacity-buffer-pod-injection-enabled", BUFFERS),
    (
        "capacity-quotas-enabled",
        &[(
            AUTOSCALING_GROUP,
            &["capacityquotas", "capacityquotas/status"],
            WRITE,
        )],
    ),
];

impl Builder<'_> {
    pub(super) fn add_rbac_rules(&mut self, flags: &Flags) {
        for (flag, rules) in RULES_BY_FLAG {
            if flags.boolean(flag) != Some(true) {
                continue;
            }

            for (group, resources, verbs) in rules {
                let rule = json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
                push(&mut self.values["rbac"]["extraRules"], rule);
            }

            let message = "`rbac.extraRules` grants the RBAC permissions that this flag usually needs; \
                 compare them with the old autoscaler's role";
            self.warnings.add(&format!("--{flag}"), message);
        }
    }
}
