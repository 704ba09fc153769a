//! The rights that an autoscaler's flags call for beyond the chart's own.

use serde_json::json;

use super::{Builder, push};
use crate::migrate::flags::Flags;
use crate::migrate::parse_bool;

const OWN_GROUP: &str = "autoscaling.x-k8s.io";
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
        OWN_GROUP,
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
const BY_FLAG: [(&str, &[Rule]); 4] = [
    (
        "enable-provisioning-requests",
        &[
            (
                OWN_GROUP,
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
            OWN_GROUP,
            &["capacityquotas", "capacityquotas/status"],
            WRITE,
        )],
    ),
];

impl Builder<'_> {
    pub(super) fn rights(&mut self, flags: &Flags) {
        for (flag, rules) in BY_FLAG {
            if flags.last(flag).and_then(parse_bool) != Some(true) {
                continue;
            }
            for (group, resources, verbs) in rules {
                let rule = json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
                push(&mut self.values["rbac"]["extraRules"], rule);
            }
            let message =
                "`rbac.extraRules` grants its usual rights; compare them with the old role";
            self.warnings.add(&format!("--{flag}"), message);
        }
    }
}
