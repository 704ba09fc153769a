# The chart replaces the job selector with its ServiceMonitor's. To use this file as it is, scrape
# port 8087 of every replica in a job named davit, and put the URL of davit's repository before each
# runbook_url.
#
# A standby replica does not poll the clouds, so its gauges go stale. The rules leave it out with
# `and on (instance) davit_active == 1`.
# increase() misses the first step of a counter, so the rules catch a new series with `unless ... offset`.
groups:
  - name: davit
    rules:
      - alert: DavitDown
        expr: absent(davit_active{job="davit"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus cannot scrape any davit replica.
          description: The cluster cannot scale while davit is down. Read the events and the log of davit's pod.
          runbook_url: docs/troubleshooting.md#davit-is-down-or-not-called

      - alert: DavitNotCalled
        # An autoscaler that hangs stays connected, which keeps its davit active.
        expr: |
          max by (namespace, job) (davit_active{job="davit"}) == 0
          or time() - max by (namespace, job) (davit_last_refresh_timestamp_seconds{job="davit"}) > 600
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No autoscaler is calling davit, or the autoscaler has begun no loop for 10 minutes.
          description: The cluster cannot scale. Check the autoscaler's log, its Lease and its certificates.
          runbook_url: docs/troubleshooting.md#davit-is-down-or-not-called

      - alert: DavitSeveralActive
        expr: sum by (namespace, job) (davit_active{job="davit"}) > 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Several davit replicas are active at the same time.
          description: Each of them may order machines. Make sure that all autoscalers share one Lease.
          runbook_url: docs/troubleshooting.md#davit-is-down-or-not-called

      - alert: DavitCloudDown
        expr: davit_cloud_up{job="davit"} == 0 and on (instance) davit_active{job="davit"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Calls to the cloud {{ $labels.cloud }} are failing.
          description: The groups in this cloud cannot scale. Run `davit status` to see the error.
          runbook_url: docs/troubleshooting.md#the-cloud-fails-or-is-slow

      - alert: DavitInventoryStale
        expr: |
          davit_inventory_age_seconds{job="davit"} > 600
          and on (instance) davit_active{job="davit"} == 1
          unless on (instance, cloud) davit_cloud_up{job="davit"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: davit has not confirmed its list of machines in the cloud {{ $labels.cloud }} for 10 minutes.
          description: The cloud answers, but listings fail or are rate-limited. Read davit's log.
          runbook_url: docs/troubleshooting.md#the-cloud-fails-or-is-slow

      - alert: DavitApiBudgetLow
        expr: |
          davit_api_budget_remaining{job="davit"} / davit_api_budget_limit{job="davit"} < 0.1
          and on (instance) davit_active{job="davit"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Less than 10% of the {{ $labels.budget }} rate limit of the cloud {{ $labels.cloud }} is left.
          description: >-
            All clients of the cloud project share the limit. Compare `davit_api_calls_total` with it to see
            davit's share.
          runbook_url: docs/troubleshooting.md#the-cloud-fails-or-is-slow

      - alert: DavitPodsStranded
        expr: |
          sum by (namespace, job, instance) (max_over_time(davit_pending_pods{job="davit", state=~"unfit|held-back"}[2m])) > 0
          and on (instance) davit_active{job="davit"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Pods are pending, and no group can add a node for them.
          description: Run `davit why pod` to see which pods they are and what to change in each group.
          runbook_url: docs/troubleshooting.md#pods-stay-pending

      - alert: DavitPaused
        expr: |
          davit_paused_since_timestamp_seconds{job="davit"}
          and on (instance) davit_active{job="davit"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The group {{ $labels.group }} was paused by {{ $labels.by }} at {{ $value | humanizeTimestamp }}.
          description: davit adds, removes and replaces none of its machines until someone runs `davit resume`.
          runbook_url: docs/troubleshooting.md#a-group-is-paused

      - alert: DavitGroupCannotGrow
        # davit retries a sold-out member every three minutes, so a stock-out shows as repeated failed orders.
        expr: |
          (
            count by (namespace, job, instance, group) (
              max by (namespace, job, instance, group, member) (
                davit_member_closed{job="davit"} or davit_member_avoided{job="davit"}
              ) == 1
            )
            >= count by (namespace, job, instance, group) (davit_member_room{job="davit"})
            or max by (namespace, job, instance, group) (davit_group_failing_seconds{job="davit"}) > 600
          )
          and on (instance) davit_active{job="davit"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The group {{ $labels.group }} cannot get a machine of any type in any location.
          description: >-
            All its members are unavailable or avoided by the autoscaler, or its orders have been failing for
            over 10 minutes. Run `davit status` to see why. More types or locations may help.
          runbook_url: docs/troubleshooting.md#orders-fail

      - alert: DavitGroupBelowMinimum
        expr: |
          sum by (namespace, job, instance, group) (davit_machines{job="davit", state=~"running|stopped"})
          < on (instance, group) davit_group_min_size{job="davit"}
          and on (instance) davit_active{job="davit"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The group {{ $labels.group }} has fewer machines than its minimum.
          description: Run `davit status` to see whether its orders fail or the autoscaler has not asked for machines.
          runbook_url: docs/troubleshooting.md#pods-stay-pending

      - alert: DavitGroupAtMaximum
        expr: |
          sum by (namespace, job, instance, group) (davit_machines{job="davit", state!~"deleting|failed"})
          >= on (instance, group) (davit_group_max_size{job="davit"} > davit_group_min_size{job="davit"})
          and on (instance) davit_active{job="davit"} == 1
        for: 30m
        labels: {severity: info}
        annotations:
          summary: The group {{ $labels.group }} is at its maxSize.
          description: >-
            Pods that need another node in this group will stay pending. Raise `maxSize` if that is not
            intended.
          runbook_url: docs/troubleshooting.md#pods-stay-pending

      - alert: DavitGroupHasNoMembers
        expr: davit_group_members{job="davit"} == 0 and on (instance) davit_active{job="davit"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No machine type meets the requirements of the group {{ $labels.group }}.
          description: Run `davit status` to see which requirement rules out which types.
          runbook_url: docs/troubleshooting.md#pods-stay-pending

      - alert: DavitSpendCapReached
        expr: |
          davit_group_capped{job="davit", members="all"} == 1
          and on (instance) davit_active{job="davit"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A spend cap keeps the group {{ $labels.group }} from buying any machine.
          description: >-
            The rest of `maxHourlyCost` is less than the price of a machine. Raise the cap if that is not
            intended.
          runbook_url: docs/troubleshooting.md#pods-stay-pending

      - alert: DavitSpendCapNear
        expr: |
          davit_group_capped{job="davit", members="some"} == 1
          and on (instance) davit_active{job="davit"} == 1
        for: 30m
        labels: {severity: info}
        annotations:
          summary: A spend cap keeps the group {{ $labels.group }} from buying its larger machine types.
          description: >-
            The rest of `maxHourlyCost` buys only small machines. Run `davit status` to see which types are
            capped.
          runbook_url: docs/troubleshooting.md#pods-stay-pending

      - alert: DavitReplacementStuck
        expr: |
          davit_replacement_stuck{job="davit"} == 1
          and on (instance) davit_active{job="davit"} == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The replacement of machines in the group {{ $labels.group }} is blocked or failing.
          description: Run `davit status` to see what each replacement is waiting for.
          runbook_url: docs/troubleshooting.md#a-roll-is-stuck

      - alert: DavitPrioritiesStale
        expr: davit_priorities_ok{job="davit"} == 0 and on (instance) davit_active{job="davit"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: davit cannot write its ranking to the priority expander's ConfigMap.
          description: >-
            The autoscaler may choose machine types without regard to price. Run `davit status` to see the
            cause.
          runbook_url: docs/troubleshooting.md#pods-stay-pending

      - alert: DavitOrdersRefused
        expr: |
          sum by (namespace, job, group, class) (
            increase(davit_failures_total{job="davit", class!="out-of-stock"}[30m]) > 0
            or (davit_failures_total{job="davit", class!="out-of-stock"} > 0
                unless last_over_time(davit_failures_total{job="davit"}[1d] offset 30m))
          )
        labels: {severity: warning}
        annotations:
          summary: >-
            An order for the group {{ $labels.group }} failed with the error class {{ $labels.class }} in the
            last 30 minutes.
          description: Run `davit status` to see the cloud's error message. Stock-outs do not raise this alert.
          runbook_url: docs/troubleshooting.md#orders-fail

      - alert: DavitMachinesNeverJoin
        expr: |
          sum by (namespace, job, group) (
            increase(davit_never_joined_total{job="davit"}[1h]) > 0
            or (davit_never_joined_total{job="davit"} > 0
                unless last_over_time(davit_never_joined_total{job="davit"}[1d] offset 1h))
          )
        labels: {severity: warning}
        annotations:
          summary: A machine of the group {{ $labels.group }} started but did not become a node in the last hour.
          description: Check the user data, the join token, and that the machine can reach the API server.
          runbook_url: docs/troubleshooting.md#machines-start-but-never-become-nodes

      - alert: DavitDeletesFailing
        expr: |
          sum by (namespace, job, group) (
            increase(davit_delete_failures_total{job="davit"}[1h]) > 0
            or (davit_delete_failures_total{job="davit"} > 0
                unless last_over_time(davit_delete_failures_total{job="davit"}[1d] offset 1h))
          )
        labels: {severity: warning}
        annotations:
          summary: davit could not delete a machine of the group {{ $labels.group }} in the last hour.
          description: The cloud still bills for the machine. Run `davit status` to see which one it is.
          runbook_url: docs/troubleshooting.md#machines-are-not-removed

      - alert: DavitProviderIdMismatch
        expr: |
          sum by (namespace, job, group) (
            increase(davit_id_mismatches_total{job="davit"}[1h]) > 0
            or (davit_id_mismatches_total{job="davit"} > 0
                unless last_over_time(davit_id_mismatches_total{job="davit"}[1d] offset 1h))
          )
        labels: {severity: warning}
        annotations:
          summary: davit could not match a Node of the group {{ $labels.group }} to its machine in the last hour.
          description: Give the Node a providerID that contains its machine's id, or delete the Node if it is stale.
          runbook_url: docs/troubleshooting.md#machines-are-not-removed

      - alert: DavitReloadFailing
        expr: davit_reload_ok{job="davit"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: davit refused its new {{ $labels.what }}.
          description: davit is using the last good version, which a restart would lose. Read davit's log for the error.
          runbook_url: docs/troubleshooting.md#a-config-change-has-no-effect

      - alert: DavitCertificateExpiring
        expr: (davit_tls_certificate_expiry_timestamp_seconds{job="davit"} > 0) - time() < 14 * 86400
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: davit's TLS certificate expires within 14 days.
          description: Renew davit's certificate and the autoscaler's, and then restart the autoscaler.
          runbook_url: docs/troubleshooting.md#davit-is-down-or-not-called

      - alert: DavitRetirementNear
        expr: |
          (davit_retirement_timestamp_seconds{job="davit"} > 0) - time() < 30 * 86400
          and on (instance) davit_active{job="davit"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The cloud retires the {{ $labels.what }} of the member {{ $labels.member }} within 30 days.
          description: >-
            davit cannot order such machines after that date. Choose another type or image in the group's
            config.
          runbook_url: docs/troubleshooting.md#orders-fail

      - alert: DavitLeftovers
        expr: davit_leftovers{job="davit"} > 0 and on (instance) davit_active{job="davit"} == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: >-
            The cloud {{ $labels.cloud }} has {{ $labels.kind }} resources of this cluster that belong to no
            group.
          description: The cloud may bill for them. Run `davit status` to list them and see what to do.
          runbook_url: docs/troubleshooting.md#machines-are-not-removed
