# Alerts on gpudash's metrics. List this file under `rule_files` in prometheus.yml.
# `promtool test rules alerts_test.yml` checks them. Each alert has the labels run, host and rank.
groups:
  - name: gpudash
    rules:
      # Reserved memory is near the capacity in many healthy runs, so this goes by what tensors took.
      # The room is the capacity, less the CUDA context and what other processes use.
      - alert: GpudashOomNear
        expr: |
          gpudash_allocator_peak_allocated_bytes
            / (gpudash_gpu_memory_capacity_bytes - gpudash_gpu_memory_used_bytes + gpudash_allocator_reserved_bytes)
            * on (job, instance, rank) group_left (run, host) gpudash_rank_info
          > 0.95
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Rank {{ $labels.rank }} of {{ $labels.run }} has peaked at {{ $value | humanizePercentage }} of its room.
          description: A slightly larger batch would run out of memory. gpudash.module_memory() says what takes it.

      - alert: GpudashAllocatorRetries
        expr: |
          increase(gpudash_allocator_retries_total[10m])
            * on (job, instance, rank) group_left (run, host) gpudash_rank_info
          > 2
        labels:
          severity: warning
        annotations:
          summary: Rank {{ $labels.rank }} of {{ $labels.run }} keeps freeing its cache to find memory.
          description: Each retry stalls the GPU. `gpudash inspect --what-if` on a snapshot says which setting helps.

      # A level that rises once, as in the first steps or after an evaluation, is no leak. It must rise twice in a row.
      - alert: GpudashLeak
        expr: |
          (
            min_over_time(gpudash_step_floor_bytes[20m]) - min_over_time(gpudash_step_floor_bytes[20m] offset 20m)
              > 64 * 2^20
            and
            min_over_time(gpudash_step_floor_bytes[20m] offset 20m) - min_over_time(gpudash_step_floor_bytes[20m] offset 40m)
              > 64 * 2^20
          ) * on (job, instance, rank) group_left (run, host) gpudash_rank_info
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Rank {{ $labels.rank }} of {{ $labels.run }} keeps {{ $value | humanize1024 }}B more every 20 minutes.
          description: Run `gpudash serve` on {{ $labels.host }}, open the job, and press "Find holders".

      # The time in which a rank leaves its GPU idle for work of its own. The others spend that time waiting.
      - record: rank:gpudash_own_work:ratio
        expr: |
          sum by (job, instance, rank) (gpudash_step_phase_gpu_idle_ratio{phase!~"communication|backward"})
            * on (job, instance, rank) group_left (run, host) gpudash_rank_info

      - alert: GpudashStraggler
        expr: |
          rank:gpudash_own_work:ratio - on (run) group_left () quantile by (run) (0.25, rank:gpudash_own_work:ratio)
          > 0.15
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The other ranks of {{ $labels.run }} wait for rank {{ $labels.rank }}, on {{ $labels.host }}.
          description: Open it in `gpudash serve --prometheus`. Its Steps tab shows the phase in which it loses time.

      # A run whose ranks all stop has probably ended, so this needs some that still report.
      - alert: GpudashRankSilent
        expr: |
          max by (run, host, rank) (last_over_time(gpudash_rank_info[1h]))
            unless on (run, rank) gpudash_rank_info
            and on (run) gpudash_rank_info
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Rank {{ $labels.rank }} of {{ $labels.run }}, on {{ $labels.host }}, has stopped reporting.
          description: It has died or hangs, or cannot be reached. If it records, `gpudash inspect` says how it ended.
