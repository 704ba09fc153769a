//! What pods use up on the target: resources, host ports and its number of pods.

use serde_json::{Value, json};

use super::super::case::{
    Case, EXPENDABLE_CLASS, NON_PREEMPTING_CLASS, RUNTIME_CLASS, TARGET, items, owned_by,
};
use super::super::dice::Dice;
use super::{Role, add_container};

/// An eighth of a Node's CPU. With such coarse steps, pods often fill a Node exactly.
const STEP_MILLICORES: usize = 250;

pub fn requests(case: &mut Case, dice: &Dice) {
    shape_pod_and_neighbor(case, dice, |pod| {
        let memory = dice.pick(&["0", "512Mi", "1Gi", "1Gi", "1073741825", "1.1G"]);
        let amounts = json!({"cpu": cpu(dice.number(0..=6)), "memory": memory});

        // The API server takes a limit as the request if there is no other.
        let field = dice.pick(&["requests", "requests", "limits"]);
        add_container(pod, Role::App)["resources"][field] = amounts;
    });
}

pub fn init_containers(case: &mut Case, dice: &Dice) {
    shape_pod_and_neighbor(case, dice, |pod| {
        request_cpu(pod, Role::App, dice.number(0..=2));
        for _ in 0..dice.number(1..=3) {
            if dice.percent(50) {
                request_cpu(pod, Role::Sidecar, dice.number(1..=2));
            } else {
                request_cpu(pod, Role::Init, dice.number(2..=5));
            }
        }
    });
}

pub fn overhead(case: &mut Case, dice: &Dice) {
    shape_pod_and_neighbor(case, dice, |pod| {
        request_cpu(pod, Role::App, dice.number(2..=4));
        if dice.percent(60) {
            pod["spec"]["runtimeClassName"] = json!(RUNTIME_CLASS);
        }
    });
}

pub fn ephemeral_storage(case: &mut Case, dice: &Dice) {
    shape_pod_and_neighbor(case, dice, |pod| {
        let amount = dice.pick(&["5Gi", "10Gi", "10Gi", "11G", "15Gi"]);
        let container = add_container(pod, dice.pick(&[Role::App, Role::Init]));
        container["resources"]["requests"]["ephemeral-storage"] = json!(amount);
    });
}

pub fn pod_level(case: &mut Case, dice: &Dice) {
    shape_pod_and_neighbor(case, dice, |pod| {
        request_cpu(pod, Role::App, dice.number(0..=2));

        // The API server refuses less than the containers request.
        let steps = cpu_steps_of(pod) + dice.number(1..=5);
        pod["spec"]["resources"]["requests"]["cpu"] = json!(cpu(steps));
    });
}

pub fn resize(case: &mut Case, dice: &Dice) {
    request_cpu(&mut case.pod, Role::App, dice.number(2..=5));

    let (role, statuses) = dice.pick(&[
        (Role::App, "containerStatuses"),
        (Role::Sidecar, "initContainerStatuses"),
    ]);
    let neighbor = case.add_neighbor(TARGET, dice);
    let container = request_cpu(&mut neighbor.pod, role, dice.number(1..=6));

    let mut status = json!({statuses: [{
        "name": container["name"],
        "resources": {"requests": {"cpu": cpu(dice.number(1..=6))}},
        "allocatedResources": {"cpu": cpu(dice.number(1..=6))},
    }]});
    if dice.percent(40) {
        let reason = dice.pick(&["Deferred", "Infeasible"]);
        status["conditions"] =
            json!([{"type": "PodResizePending", "status": "True", "reason": reason}]);
    }
    neighbor.status = Some(status);
}

pub fn daemon_sets(case: &mut Case, dice: &Dice) {
    request_cpu(&mut case.pod, Role::App, dice.number(3..=6));

    let steps = dice.number(2..=6);
    for node in 0..case.nodes.len() {
        let daemon = &mut case.add_neighbor(node, dice).pod;
        daemon["metadata"]["ownerReferences"] = owned_by("DaemonSet");
        request_cpu(daemon, Role::App, steps);
    }
}

/// The pod may not preempt, since the scheduler would refuse it first and bind it later.
pub fn expendable_pods(case: &mut Case, dice: &Dice) {
    request_cpu(&mut case.pod, Role::App, dice.number(3..=6));
    case.pod["spec"]["priorityClassName"] = json!(NON_PREEMPTING_CLASS);

    let expendable = &mut case.add_neighbor(TARGET, dice).pod;
    request_cpu(expendable, Role::App, dice.number(2..=6));
    expendable["spec"]["priorityClassName"] = json!(EXPENDABLE_CLASS);
}

pub fn pod_count(case: &mut Case, dice: &Dice) {
    for _ in 0..dice.number(1..=2) {
        case.add_neighbor(TARGET, dice).is_terminating = dice.percent(30);
    }

    let target = case.node_name(TARGET);
    let neighbors = case.neighbors.iter();
    let on_target = neighbors.filter(|neighbor| neighbor.pod["spec"]["nodeName"] == target);
    let limit = on_target.count() + dice.number(0..=1);
    case.nodes[TARGET]["status"]["allocatable"]["pods"] = json!(limit.to_string());
}

pub fn host_ports(case: &mut Case, dice: &Dice) {
    let open_port = |pod: &mut Value| {
        let number = dice.pick(&[80, 80, 80, 80, 80, 443]);
        let mut port = json!({
            "containerPort": number,
            "protocol": dice.pick(&["TCP", "TCP", "TCP", "TCP", "TCP", "UDP"]),
            "hostIP": dice.pick(&["", "0.0.0.0", "127.0.0.1", "127.0.0.2"]),
        });
        if dice.percent(20) {
            pod["spec"]["hostNetwork"] = json!(true);
        } else {
            port["hostPort"] = json!(number);
        }

        let role = dice.pick(&[
            Role::App,
            Role::App,
            Role::App,
            Role::Sidecar,
            Role::Sidecar,
            Role::Init,
        ]);
        add_container(pod, role)["ports"] = json!([port]);
    };

    open_port(&mut case.pod);
    for node in [TARGET, case.any_node(dice)] {
        open_port(&mut case.add_neighbor(node, dice).pod);
    }
}

/// A rule about requests has to hold for the pod in question and for one that is already there.
fn shape_pod_and_neighbor(case: &mut Case, dice: &Dice, shape: impl Fn(&mut Value)) {
    shape(&mut case.pod);

    let neighbor = case.add_neighbor(TARGET, dice);
    neighbor.is_terminating = dice.percent(15);
    shape(&mut neighbor.pod);
}

fn request_cpu(pod: &mut Value, role: Role, steps: usize) -> &mut Value {
    let container = add_container(pod, role);
    container["resources"]["requests"]["cpu"] = json!(cpu(steps));
    container
}

fn cpu(steps: usize) -> String {
    format!("{}m", steps * STEP_MILLICORES)
}

/// The sum over all of its containers.
fn cpu_steps_of(pod: &Value) -> usize {
    let spec = &pod["spec"];
    let mut millicores = 0;
    for container in items(&spec["containers"])
        .iter()
        .chain(items(&spec["initContainers"]))
    {
        for field in ["requests", "limits"] {
            if let Some(amount) = container["resources"][field]["cpu"].as_str() {
                millicores += amount.trim_end_matches('m').parse::<usize>().unwrap();
            }
        }
    }
    millicores / STEP_MILLICORES
}
