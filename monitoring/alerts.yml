# Alerts on gpudash's metrics. List this file under `rule_files` in prometheus.yml.
# `promtool test rules alerts_test.yml` checks them. An alert about one rank has the labels run, host and rank.
groups:
  - name: gpudash
    rules:
      # After a restart, or with two replicas of Prometheus, a rank can have two info series. A join needs just one.
      - record: rank:gpudash_rank_info:one
        expr: topk by (job, instance, rank) (1, max by (job, instance, rank, run, host) (gpudash_rank_info))

      # Reserved memory is near the capacity in many healthy runs, so this goes by what tensors took.
      # The room is the capacity, less the CUDA context and what other processes use. Torch's peak never falls, so
      # the allocator must also still hold that much.
      - alert: GpudashOomNear
        expr: |
          gpudash_allocator_peak_allocated_bytes
            / (gpudash_gpu_memory_capacity_bytes - gpudash_gpu_memory_used_bytes + gpudash_allocator_reserved_bytes)
            * on (job, instance, rank) group_left (run, host) rank:gpudash_rank_info:one
          > 0.95
          and on (job, instance, rank, gpu_uuid)
            gpudash_allocator_reserved_bytes >= gpudash_allocator_peak_allocated_bytes
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Rank {{ $labels.rank }} of {{ $labels.run }} has peaked at {{ $value | humanizePercentage }} of its room.
          description: A slightly larger batch would run out of memory. gpudash.module_memory() says what takes it.

      - alert: GpudashAllocatorRetries
        expr: |
          increase(gpudash_allocator_retries_total[10m])
            * on (job, instance, rank) group_left (run, host) rank:gpudash_rank_info:one
          > 2
        labels:
          severity: warning
        annotations:
          summary: Rank {{ $labels.rank }} of {{ $labels.run }} keeps freeing its cache to find memory.
          description: Each retry stalls the GPU. `gpudash inspect --what-if` on a snapshot says which setting helps.

      # A level that rises once, as in the first steps or after an evaluation, is no leak. It must rise twice in a row,
      # in a process that has been running all that time.
      - alert: GpudashLeak
        expr: |
          (
            min_over_time(gpudash_step_floor_bytes[20m]) - min_over_time(gpudash_step_floor_bytes[20m] offset 20m)
              > 64 * 2^20
            and
            min_over_time(gpudash_step_floor_bytes[20m] offset 20m) - min_over_time(gpudash_step_floor_bytes[20m] offset 40m)
              > 64 * 2^20
            and on (job, instance, rank) (gpudash_rank_info and gpudash_rank_info offset 55m)
          ) * on (job, instance, rank) group_left (run, host) rank:gpudash_rank_info:one
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Rank {{ $labels.rank }} of {{ $labels.run }} keeps {{ $value | humanize1024 }}B more every 20 minutes.
          description: Run `gpudash serve` on {{ $labels.host }}, open the job, and press "Find holders".

      # The time in which a rank leaves its GPU idle for work of its own. The others spend that time waiting.
      - record: rank:gpudash_own_work:ratio
        expr: |
          sum by (job, instance, rank) (
            max by (job, instance, rank, phase) (gpudash_step_phase_gpu_idle_ratio{phase!~"communication|backward"})
            and on (job, instance, rank) increase(gpudash_steps_total[5m]) > 0
          )
            * on (job, instance, rank) group_left (run, host) rank:gpudash_rank_info:one

      # The tasks of one Slurm job can all have rank 0, and are then no run.
      - alert: GpudashStraggler
        expr: |
          rank:gpudash_own_work:ratio - on (run) group_left () quantile by (run) (0.25, rank:gpudash_own_work:ratio)
          > 0.15
          and on (run) count by (run) (count by (run, rank) (gpudash_rank_info)) > 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The other ranks of {{ $labels.run }} wait for rank {{ $labels.rank }}, on {{ $labels.host }}.
          description: Open it in `gpudash serve --prometheus`. Its Steps tab shows the phase in which it loses time.

      # A run whose ranks all stop has probably ended, so this needs some that still report. Those of a later run
      # with the same name and another size do not count.
      - alert: GpudashRankSilent
        expr: |
          max by (run, world_size, host, rank) (last_over_time(gpudash_rank_info[1h]))
            unless on (run, rank) gpudash_rank_info
            and on (run, world_size) gpudash_rank_info
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Rank {{ $labels.rank }} of {{ $labels.run }}, on {{ $labels.host }}, has stopped reporting.
          description: It has died or cannot be reached. If it records, `gpudash inspect` says how it ended.

      # A rank that hangs in a collective goes on reporting, and all the others stop with it.
      - alert: GpudashStepsStopped
        expr: |
          min by (run) (
            gpudash_step_last_end_age_seconds * on (job, instance, rank) group_left (run) rank:gpudash_rank_info:one
          ) > 15 * 60
        labels:
          severity: warning
        annotations:
          summary: No rank of {{ $labels.run }} has ended a step for {{ $value | humanizeDuration }}.
          description: Unless it is evaluating, it hangs. Under NCCL, the rank that the others wait for has the idle GPU.
