# Each case lists everything that fires, so an alert that fires needlessly fails it too.
rule_files: [../../charts/davit/files/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a healthy pair is quiet, whatever the standby last saw
    interval: 1m
    input_series:
      - {series: 'davit_active{job="davit", instance="a"}', values: 1x120}
      - {series: 'davit_cloud_up{job="davit", instance="a", cloud="c"}', values: 1x115 0x4}
      - {series: 'davit_inventory_age_seconds{job="davit", instance="a", cloud="c"}', values: 75x120}
      - {series: 'davit_api_budget_remaining{job="davit", instance="a", cloud="c", budget="b"}', values: 400x120}
      - {series: 'davit_api_budget_limit{job="davit", instance="a", cloud="c", budget="b"}', values: 3600x120}
      - {series: 'davit_reload_ok{job="davit", instance="a", what="config"}', values: 1x120}
      - {series: 'davit_tls_certificate_expiry_timestamp_seconds{job="davit", instance="a"}', values: 0x120}
      - {series: 'davit_retirement_timestamp_seconds{job="davit", instance="a", group="g", member="m", what="image"}', values: 9000000x120}
      - {series: 'davit_leftovers{job="davit", instance="a", cloud="c", kind="machine"}', values: 0x120}
      # One member is closed for two reasons, and the other is open.
      - {series: 'davit_member_room{job="davit", instance="a", group="g", member="m"}', values: 0x120}
      - {series: 'davit_member_room{job="davit", instance="a", group="g", member="n"}', values: 1x120}
      - {series: 'davit_member_closed{job="davit", instance="a", group="g", member="m", reason="quota"}', values: 1x120}
      - {series: 'davit_member_closed{job="davit", instance="a", group="g", member="m", reason="retired"}', values: 1x120}
      - {series: 'davit_member_closed{job="davit", instance="a", group="g", member="n", reason="quota"}', values: 0x120}
      # Machines on their way out do not fill a group, and a group of fixed size is meant to be full.
      - {series: 'davit_machines{job="davit", instance="a", group="g", member="m", state="running"}', values: 2x120}
      - {series: 'davit_machines{job="davit", instance="a", group="g", member="m", state="deleting"}', values: 1x120}
      - {series: 'davit_group_min_size{job="davit", instance="a", group="g"}', values: 0x120}
      - {series: 'davit_group_max_size{job="davit", instance="a", group="g"}', values: 3x120}
      - {series: 'davit_machines{job="davit", instance="a", group="f", member="f", state="running"}', values: 2x120}
      - {series: 'davit_group_min_size{job="davit", instance="a", group="f"}', values: 2x120}
      - {series: 'davit_group_max_size{job="davit", instance="a", group="f"}', values: 2x120}
      # Stock-outs are routine, and old failures are over, also after a gap in scraping.
      - {series: 'davit_failures_total{job="davit", instance="a", group="g", member="m", class="out-of-stock"}', values: 0+1x120}
      - {series: 'davit_failures_total{job="davit", instance="a", group="g", member="m", class="quota"}', values: 4x70 _x30 4x19}
      - {series: 'davit_never_joined_total{job="davit", instance="a", group="g"}', values: 1x120}
      - {series: 'davit_delete_failures_total{job="davit", instance="a", group="g"}', values: _x100 0x20}
      - {series: 'davit_active{job="davit", instance="b"}', values: 0x120}
      - {series: 'davit_cloud_up{job="davit", instance="b", cloud="c"}', values: 0x120}
      - {series: 'davit_inventory_age_seconds{job="davit", instance="b", cloud="d"}', values: 0+60x120}
      - {series: 'davit_api_budget_remaining{job="davit", instance="b", cloud="c", budget="b"}', values: 0x120}
      - {series: 'davit_api_budget_limit{job="davit", instance="b", cloud="c", budget="b"}', values: 3600x120}
      - {series: 'davit_leftovers{job="davit", instance="b", cloud="c", kind="machine"}', values: 1x120}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 2h, exp_samples: []}

  - name: nothing is scraped
    interval: 1m
    input_series:
      - {series: 'davit_active{job="davit", instance="a"}', values: 1x10}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{alertname="DavitDown"}', value: 1}]

  - name: no replica is called, and later both are
    interval: 1m
    input_series:
      - {series: 'davit_active{job="davit", instance="a"}', values: 0x10 1x10}
      - {series: 'davit_active{job="davit", instance="b"}', values: 0x10 1x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="DavitNotCalled"}', value: 1}]}
      - {expr: *firing, eval_time: 20m, exp_samples: [{labels: '{alertname="DavitSeveralActive"}', value: 1}]}

  - name: the autoscaler stays connected and stops its loops after five minutes
    interval: 1m
    input_series:
      - {series: 'davit_active{job="davit", instance="a"}', values: 1x30}
      - {series: 'davit_last_refresh_timestamp_seconds{job="davit", instance="a"}', values: 0+60x5 300x25}
    promql_expr_test:
      - {expr: *firing, eval_time: 18m, exp_samples: []}
      - {expr: *firing, eval_time: 22m, exp_samples: [{labels: '{alertname="DavitNotCalled"}', value: 1}]}

  - name: one cloud is down and another is throttled
    interval: 1m
    input_series:
      - {series: 'davit_active{job="davit", instance="a"}', values: 1x30}
      - {series: 'davit_cloud_up{job="davit", instance="a", cloud="c"}', values: 0x30}
      - {series: 'davit_cloud_up{job="davit", instance="a", cloud="d"}', values: 1x30}
      - {series: 'davit_inventory_age_seconds{job="davit", instance="a", cloud="c"}', values: 0+60x30}
      - {series: 'davit_inventory_age_seconds{job="davit", instance="a", cloud="d"}', values: 0+60x30}
      - {series: 'davit_api_budget_remaining{job="davit", instance="a", cloud="d", budget="b"}', values: 300x30}
      - {series: 'davit_api_budget_limit{job="davit", instance="a", cloud="d", budget="b"}', values: 3600x30}
    promql_expr_test:
      - expr: count by (alertname, cloud) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="DavitCloudDown", cloud="c"}', value: 1}
          - {labels: '{alertname="DavitInventoryStale", cloud="d"}', value: 1}
          - {labels: '{alertname="DavitApiBudgetLow", cloud="d"}', value: 1}

  - name: one group is closed and another is full
    interval: 1m
    input_series:
      - {series: 'davit_active{job="davit", instance="a"}', values: 1x40}
      - {series: 'davit_member_room{job="davit", instance="a", group="g", member="m"}', values: 0x40}
      - {series: 'davit_member_room{job="davit", instance="a", group="g", member="n"}', values: 0x40}
      - {series: 'davit_member_closed{job="davit", instance="a", group="g", member="m", reason="retired"}', values: 1x40}
      - {series: 'davit_member_closed{job="davit", instance="a", group="g", member="n", reason="quota"}', values: 1x40}
      - {series: 'davit_machines{job="davit", instance="a", group="f", member="f", state="running"}', values: 2x40}
      - {series: 'davit_machines{job="davit", instance="a", group="f", member="f", state="creating"}', values: 1x40}
      - {series: 'davit_group_min_size{job="davit", instance="a", group="f"}', values: 0x40}
      - {series: 'davit_group_max_size{job="davit", instance="a", group="f"}', values: 3x40}
    promql_expr_test:
      - expr: count by (alertname, group) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="DavitGroupCannotGrow", group="g"}', value: 1}
          - {labels: '{alertname="DavitGroupAtMaximum", group="f"}', value: 1}

  - name: one failure is seen, whether its counter is new or old, and then ends
    interval: 1m
    input_series:
      - {series: 'davit_active{job="davit", instance="a"}', values: 1x200}
      - {series: 'davit_failures_total{job="davit", instance="a", group="new", member="m", class="denied"}', values: _x100 1x100}
      - {series: 'davit_failures_total{job="davit", instance="a", group="old", member="m", class="quota"}', values: 1x100 2x100}
      - {series: 'davit_never_joined_total{job="davit", instance="a", group="new"}', values: _x100 1x100}
      - {series: 'davit_never_joined_total{job="davit", instance="a", group="old"}', values: 1x100 2x100}
      - {series: 'davit_delete_failures_total{job="davit", instance="a", group="new"}', values: _x100 1x100}
      - {series: 'davit_delete_failures_total{job="davit", instance="a", group="old"}', values: 1x100 2x100}
      - {series: 'davit_id_mismatches_total{job="davit", instance="a", group="new"}', values: _x100 1x100}
      - {series: 'davit_id_mismatches_total{job="davit", instance="a", group="old"}', values: 1x100 2x100}
    promql_expr_test:
      - expr: *firing
        eval_time: 105m
        exp_samples:
          - {labels: '{alertname="DavitOrdersRefused"}', value: 2}
          - {labels: '{alertname="DavitMachinesNeverJoin"}', value: 2}
          - {labels: '{alertname="DavitDeletesFailing"}', value: 2}
          - {labels: '{alertname="DavitProviderIdMismatch"}', value: 2}
      - {expr: *firing, eval_time: 200m, exp_samples: []}

  - name: maintenance is due
    interval: 1m
    input_series:
      - {series: 'davit_active{job="davit", instance="a"}', values: 1x70}
      - {series: 'davit_reload_ok{job="davit", instance="a", what="config"}', values: 0x70}
      - {series: 'davit_tls_certificate_expiry_timestamp_seconds{job="davit", instance="a"}', values: 1000000x70}
      - {series: 'davit_retirement_timestamp_seconds{job="davit", instance="a", group="g", member="m", what="image"}', values: 2000000x70}
      - {series: 'davit_leftovers{job="davit", instance="a", cloud="c", kind="address"}', values: 2x70}
    promql_expr_test:
      - expr: *firing
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="DavitReloadFailing"}', value: 1}
          - {labels: '{alertname="DavitCertificateExpiring"}', value: 1}
          - {labels: '{alertname="DavitRetirementNear"}', value: 1}
          - {labels: '{alertname="DavitLeftovers"}', value: 1}

  - name: money holds pods back
    interval: 1m
    input_series:
      - {series: 'davit_active{job="davit", instance="a"}', values: 1x40}
      - {series: 'davit_group_capped{job="davit", instance="a", group="g", members="all"}', values: 1x40}
      - {series: 'davit_group_capped{job="davit", instance="a", group="g", members="some"}', values: 0x40}
      - {series: 'davit_group_capped{job="davit", instance="a", group="h", members="all"}', values: 0x40}
      - {series: 'davit_group_capped{job="davit", instance="a", group="h", members="some"}', values: 1x40}
      - {series: 'davit_group_members{job="davit", instance="a", group="g"}', values: 12x40}
      - {series: 'davit_group_members{job="davit", instance="a", group="f"}', values: 0x40}
      - {series: 'davit_priorities_ok{job="davit", instance="a"}', values: 0x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="DavitSpendCapReached"}', value: 1}
          - {labels: '{alertname="DavitSpendCapNear"}', value: 1}
          - {labels: '{alertname="DavitGroupHasNoMembers"}', value: 1}
          - {labels: '{alertname="DavitPrioritiesStale"}', value: 1}

  - name: a roll is stuck
    interval: 1m
    input_series:
      - {series: 'davit_active{job="davit", instance="a"}', values: 1x70}
      - {series: 'davit_replacement_stuck{job="davit", instance="a", group="g"}', values: 1x70}
      - {series: 'davit_replacement_stuck{job="davit", instance="a", group="h"}', values: 1x30 0x5 1x34}
    promql_expr_test:
      - {expr: *firing, eval_time: 55m, exp_samples: []}
      - expr: *firing
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="DavitReplacementStuck"}', value: 1}

  - name: pods are stranded in a paused group
    interval: 1m
    input_series:
      - {series: 'davit_active{job="davit", instance="a"}', values: 1x40}
      - {series: 'davit_active{job="davit", instance="b"}', values: 0x40}
      - {series: 'davit_pending_pods{job="davit", instance="a", state="waiting"}', values: 9x40}
      - {series: 'davit_pending_pods{job="davit", instance="a", state="held-back"}', values: 0x20 2x6 0 2x6 0 2x3}
      - {series: 'davit_paused_since_timestamp_seconds{job="davit", instance="a", group="g", by="ops"}', values: 1798761600x40}
      - {series: 'davit_paused_since_timestamp_seconds{job="davit", instance="b", group="g", by="ops"}', values: 1798761600x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="DavitPaused"}', value: 1}]
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="DavitPaused"}', value: 1}
          - {labels: '{alertname="DavitPodsStranded"}', value: 1}
    alert_rule_test:
      - alertname: DavitPaused
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: davit, instance: a, group: g, by: ops}
            exp_annotations:
              summary: The group g was paused by ops at 2027-01-01 00:00:00 +0000 UTC.
              description: davit adds, removes and replaces none of its machines until someone runs `davit resume`.
              runbook_url: docs/troubleshooting.md#a-group-is-paused
