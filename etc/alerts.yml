# Prometheus alert rules for schedsvc. They expect the scrape job to be named schedsvc.
groups:
  - name: schedsvc
    rules:
      - alert: SchedsvcDown
        expr: up{job="schedsvc"} == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "The scheduler at {{ $labels.instance }} does not answer."
          description: "Requests wait in the broker, or go to another replica."

      - alert: SchedsvcNotReady
        expr: schedsvc_ready == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "The scheduler at {{ $labels.instance }} is not ready: {{ $labels.condition }}."
          description: "Its log says what holds up requests. Run `schedsvc check` on that host."

      - alert: SchedsvcManyRefusals
        expr: |
          sum by (job, operation) (increase(schedsvc_decisions_total{outcome="refused"}[15m])) > 5
          and
          sum by (job, operation) (increase(schedsvc_decisions_total{outcome="refused"}[15m]))
            / sum by (job, operation) (increase(schedsvc_decisions_total[15m])) > 0.1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "More than a tenth of {{ $labels.operation }} requests are refused."
          description: "`schedsvc explain --since 1h` groups them by cause."

      - alert: SchedsvcFaults
        expr: |
          (
            schedsvc_decisions_total{cause=~"error|plugin_error|placement_unreachable"}
            unless schedsvc_decisions_total offset 15m
          ) and on (job, instance) up offset 15m
          or increase(schedsvc_decisions_total{cause=~"error|plugin_error|placement_unreachable"}[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.operation }} failed for a fault, not for want of room: {{ $labels.cause }}."
          description: "`schedsvc explain --since 1h` names the latest such request."

      - alert: SchedsvcSlow
        expr: |
          histogram_quantile(0.95,
            sum by (job, instance, le) (rate(schedsvc_phase_seconds_bucket{phase="total"}[10m]))) > 5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "One request in twenty takes over 5 s at {{ $labels.instance }}."
          description: "The other phases of schedsvc_phase_seconds show where the time goes."

      - alert: SchedsvcStaleReport
        expr: min by (job, kind, backend) (schedsvc_report_age_seconds) > 600
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.backend }} has not reported for {{ $value | humanizeDuration }}."
          description: "Its capacity is out of date and its claims cannot settle. Try `schedsvc refresh`."

      - alert: SchedsvcOldClaim
        expr: max by (job) (schedsvc_oldest_claim_seconds) > 3600
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "A claim has held capacity for {{ $value | humanizeDuration }}."
          description: "Its work is slow or lost. `schedsvc claims --older-than 3600` shows which it is."

      - alert: SchedsvcOverdueVolumes
        expr: max by (job) (schedsvc_overdue_volumes) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} new volumes have not been taken by a scheduler or a backend."
          description: "The log names them. Their messages may be held up in the broker, or lost."

      - alert: SchedsvcAllocationsKept
        expr: max by (job) (schedsvc_allocations_kept) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} allocations in Placement may be unused."
          description: "They were kept for want of proof. `schedsvc fleet` lists them."

      - alert: SchedsvcCellDown
        expr: schedsvc_cell_up == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The scheduler at {{ $labels.instance }} cannot read the database of {{ $labels.cell }}."
          description: "Nothing is placed in that cell. The other cells go on."

      - alert: SchedsvcLoadIsStale
        expr: schedsvc_load_stale == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The scheduler at {{ $labels.instance }} has no recent figures of the hosts' load."
          description: "It places servers without regard to load. `schedsvc check` shows why the query fails."

      - alert: SchedsvcReloadRefused
        expr: schedsvc_last_reload_successful == 0
        labels:
          severity: warning
        annotations:
          summary: "The scheduler at {{ $labels.instance }} refused its new configuration."
          description: "It runs on the old one, and would not restart. `schedsvc check --offline` shows why."

      - alert: SchedsvcLosingWork
        expr: increase(schedsvc_lost_total[15m]) > 0
        labels:
          severity: info
        annotations:
          summary: "The scheduler at {{ $labels.instance }} is dropping {{ $labels.what }}."
          description: "Requests are not affected. The log has the cause."

  # These need `schedsvc console` to be scraped. Choose the limits that suit how long you wait for new hardware.
  - name: schedsvc-capacity
    rules:
      - alert: SchedsvcLowRoom
        expr: schedsvc_room > 0 and schedsvc_room < 10
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "Only {{ $value }} more of {{ $labels.flavor }} fit in zone {{ $labels.zone }}."
          description: "The console's Capacity page shows what runs out first. `schedsvc plan make-room` may help."

      - alert: SchedsvcNoRoom
        expr: schedsvc_room == 0
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "No more of {{ $labels.flavor }} fit in zone {{ $labels.zone }}."
          description: "Requests for it are refused there. Add hosts, or try `schedsvc plan make-room`."

      - alert: SchedsvcHostsCannotBeLost
        expr: schedsvc_unsafe_hosts > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} {{ $labels.kind }} hosts could not be lost."
          description: "What they hold would not all fit elsewhere (N+1). The console's Capacity page lists them."

      - alert: SchedsvcCapacityIsStale
        expr: schedsvc_capacity_stale == 1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "The console at {{ $labels.instance }} cannot refresh its {{ $labels.kind }} figures."
          description: "The alerts for room and N+1 go by old figures, or none. Its overview gives the cause."
