# The chart replaces the job selector with its ServiceMonitor's. To use this file as it is, scrape
# port 8087 of every replica in a job named davit, and put the manual's address before each runbook_url.
#
# A standby does not poll, so its gauges go stale: `and on (instance) davit_active == 1` leaves it out.
# increase() misses a counter's first step, so `unless ... offset` catches a series that is new.
groups:
  - name: davit
    rules:
      - alert: DavitDown
        expr: absent(davit_active{job="davit"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No davit replica can be scraped.
          description: The cluster cannot scale. Look at the pod's events and log.
          runbook_url: docs/troubleshooting.md#davit-is-down-or-not-called

      - alert: DavitNotCalled
        # An autoscaler that hangs stays connected, which keeps its davit active.
        expr: |
          max by (namespace, job) (davit_active{job="davit"}) == 0
          or time() - max by (namespace, job) (davit_last_refresh_timestamp_seconds{job="davit"}) > 600
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No autoscaler is calling any davit replica.
          description: The cluster cannot scale. Look at the autoscaler's log, its Lease and its certificates.
          runbook_url: docs/troubleshooting.md#davit-is-down-or-not-called

      - alert: DavitSeveralActive
        expr: sum by (namespace, job) (davit_active{job="davit"}) > 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Several davit replicas are being called.
          description: Each may order machines. Make sure that all autoscalers share one Lease.
          runbook_url: docs/troubleshooting.md#davit-is-down-or-not-called

      - alert: DavitCloudDown
        expr: davit_cloud_up{job="davit"} == 0 and on (instance) davit_active{job="davit"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Calls to the cloud {{ $labels.cloud }} fail.
          description: Its groups cannot change size. `davit status` shows the error.
          runbook_url: docs/troubleshooting.md#the-cloud-fails-or-is-slow

      - alert: DavitInventoryStale
        expr: |
          davit_inventory_age_seconds{job="davit"} > 600
          and on (instance) davit_active{job="davit"} == 1
          unless on (instance, cloud) davit_cloud_up{job="davit"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The list of machines in {{ $labels.cloud }} is out of date.
          description: The cloud answers, but listings fail or are throttled. Look at davit's log.
          runbook_url: docs/troubleshooting.md#the-cloud-fails-or-is-slow

      - alert: DavitApiBudgetLow
        expr: |
          davit_api_budget_remaining{job="davit"} / davit_api_budget_limit{job="davit"} < 0.1
          and on (instance) davit_active{job="davit"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.budget }} budget of {{ $labels.cloud }} is nearly spent.
          description: Every client of the project shares it. Compare davit_api_calls_total with the limit.
          runbook_url: docs/troubleshooting.md#the-cloud-fails-or-is-slow

      - alert: DavitPodsStranded
        expr: |
          sum by (namespace, job, instance) (max_over_time(davit_pending_pods{job="davit", state=~"unfit|held-back"}[2m])) > 0
          and on (instance) davit_active{job="davit"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Pods are pending that no group can take.
          description: '`davit why pod` names them, and says for each group what to change.'
          runbook_url: docs/troubleshooting.md#pods-stay-pending

      - alert: DavitPaused
        expr: |
          davit_paused_since_timestamp_seconds{job="davit"}
          and on (instance) davit_active{job="davit"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The group {{ $labels.group }} is paused by {{ $labels.by }} since {{ $value | humanizeTimestamp }}.
          description: It buys, scales down and replaces nothing until `davit resume`.
          runbook_url: docs/troubleshooting.md#a-group-is-paused

      - alert: DavitGroupCannotGrow
        # Sold-out members reopen every three minutes, so a stock-out shows as a run of failed orders.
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
          summary: The group {{ $labels.group }} gets no machine of any type or location.
          description: '`davit status` gives the reason for each. Another type or location may help.'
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
          description: '`davit status` says whether its orders fail or the autoscaler does not ask.'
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
          description: More pods for it will stay pending. Raise maxSize if that is not intended.
          runbook_url: docs/troubleshooting.md#pods-stay-pending

      - alert: DavitGroupHasNoMembers
        expr: davit_group_members{job="davit"} == 0 and on (instance) davit_active{job="davit"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No machine type meets the requirements of the group {{ $labels.group }}.
          description: '`davit status` says which requirement rules out what.'
          runbook_url: docs/troubleshooting.md#pods-stay-pending

      - alert: DavitSpendCapReached
        expr: |
          davit_group_capped{job="davit", members="all"} == 1
          and on (instance) davit_active{job="davit"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A spend cap holds back the pods of the group {{ $labels.group }}.
          description: What is left of maxHourlyCost buys no machine. Raise it if that is not intended.
          runbook_url: docs/troubleshooting.md#pods-stay-pending

      - alert: DavitSpendCapNear
        expr: |
          davit_group_capped{job="davit", members="some"} == 1
          and on (instance) davit_active{job="davit"} == 1
        for: 30m
        labels: {severity: info}
        annotations:
          summary: A spend cap holds back the larger pods of the group {{ $labels.group }}.
          description: What is left of maxHourlyCost buys only small machines. `davit status` names the others.
          runbook_url: docs/troubleshooting.md#pods-stay-pending

      - alert: DavitReplacementStuck
        expr: |
          davit_replacement_stuck{job="davit"} == 1
          and on (instance) davit_active{job="davit"} == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The group {{ $labels.group }} cannot replace its machines.
          description: "`davit status` says what each replacement waits for."
          runbook_url: docs/troubleshooting.md#a-roll-is-stuck

      - alert: DavitPrioritiesStale
        expr: davit_priorities_ok{job="davit"} == 0 and on (instance) davit_active{job="davit"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: davit cannot write its ranking for the autoscaler.
          description: Machines may be bought without regard to price. `davit status` gives the cause.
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
          summary: Orders for the group {{ $labels.group }} fail as {{ $labels.class }}.
          description: '`davit status` shows them in the words of the cloud.'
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
          summary: Machines of the group {{ $labels.group }} start but never become nodes.
          description: Check the user data, the join token and the way to the API server.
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
          summary: A machine of the group {{ $labels.group }} could not be deleted.
          description: It is still billed. `davit status` names it.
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
          summary: Nodes of the group {{ $labels.group }} cannot be tied to their machines.
          description: Give each Node a providerID with its machine's id, or delete it if it is stale.
          runbook_url: docs/troubleshooting.md#machines-are-not-removed

      - alert: DavitReloadFailing
        expr: davit_reload_ok{job="davit"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: davit refused its new {{ $labels.what }}.
          description: It runs on the last good version, which a restart would lose. The log names the fault.
          runbook_url: docs/troubleshooting.md#a-config-change-has-no-effect

      - alert: DavitCertificateExpiring
        expr: (davit_tls_certificate_expiry_timestamp_seconds{job="davit"} > 0) - time() < 14 * 86400
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: davit's certificate expires within two weeks.
          description: Renew it and the autoscaler's, then restart the autoscaler.
          runbook_url: docs/troubleshooting.md#davit-is-down-or-not-called

      - alert: DavitRetirementNear
        expr: |
          (davit_retirement_timestamp_seconds{job="davit"} > 0) - time() < 30 * 86400
          and on (instance) davit_active{job="davit"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The cloud retires the {{ $labels.what }} of {{ $labels.member }} within 30 days.
          description: No machine can be made from it afterwards. Change the group's config.
          runbook_url: docs/troubleshooting.md#orders-fail

      - alert: DavitLeftovers
        expr: davit_leftovers{job="davit"} > 0 and on (instance) davit_active{job="davit"} == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Resources of the kind {{ $labels.kind }} in {{ $labels.cloud }} belong to no group.
          description: They may be billed. `davit status` lists them, and says what to do.
          runbook_url: docs/troubleshooting.md#machines-are-not-removed
