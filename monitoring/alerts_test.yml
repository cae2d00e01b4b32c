# Run with `promtool test rules alerts_test.yml`. In most tests rank 1 has the fault, and the other ranks are healthy
# in a way that could be mistaken for it.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: OOM near
    interval: 1m
    input_series:
      - series: 'gpudash_rank_info{job="t",instance="n:0",rank="0",run="gpt",host="n"}'
        values: 1x90
      - series: 'gpudash_rank_info{job="t",instance="n:1",rank="1",run="gpt",host="n"}'
        values: 1x90
      - series: 'gpudash_rank_info{job="t",instance="n:2",rank="2",run="gpt",host="n"}'
        values: 1x9
      - series: 'gpudash_allocator_peak_allocated_bytes{job="t",instance="n:2",rank="2"}'
        values: 76x9 # once, long ago
      - series: 'gpudash_allocator_reserved_bytes{job="t",instance="n:2",rank="2"}'
        values: 20x9
      - series: 'gpudash_gpu_memory_used_bytes{job="t",instance="n:2",rank="2"}'
        values: 22x9
      - series: 'gpudash_gpu_memory_capacity_bytes{job="t",instance="n:2",rank="2"}'
        values: 80x9
      - series: 'gpudash_allocator_peak_allocated_bytes{job="t",instance="n:0",rank="0"}'
        values: 40x9 # its cache fills the GPU, but its tensors do not
      - series: 'gpudash_allocator_reserved_bytes{job="t",instance="n:0",rank="0"}'
        values: 77x9
      - series: 'gpudash_gpu_memory_used_bytes{job="t",instance="n:0",rank="0"}'
        values: 79x9
      - series: 'gpudash_gpu_memory_capacity_bytes{job="t",instance="n:0",rank="0"}'
        values: 80x9
      - series: 'gpudash_allocator_peak_allocated_bytes{job="t",instance="n:1",rank="1"}'
        values: 76x9
      - series: 'gpudash_allocator_reserved_bytes{job="t",instance="n:1",rank="1"}'
        values: 77x9
      - series: 'gpudash_gpu_memory_used_bytes{job="t",instance="n:1",rank="1"}'
        values: 79x9
      - series: 'gpudash_gpu_memory_capacity_bytes{job="t",instance="n:1",rank="1"}'
        values: 80x9
    alert_rule_test:
      - eval_time: 5m
        alertname: GpudashOomNear
        exp_alerts:
          - exp_labels: { job: t, instance: "n:1", run: gpt, host: n, rank: "1", severity: warning }
            exp_annotations:
              summary: Rank 1 of gpt has peaked at 97.44% of its room.
              description: A slightly larger batch would run out of memory. gpudash.module_memory() says what takes it.

  - name: retries
    interval: 1m
    input_series:
      - series: 'gpudash_rank_info{job="t",instance="n:0",rank="0",run="gpt",host="n"}'
        values: 1x90
      - series: 'gpudash_rank_info{job="t",instance="n:1",rank="1",run="gpt",host="n"}'
        values: 1x90
      - series: 'gpudash_rank_info{job="t",instance="n:0",rank="0",run="gpt",host="n",pid="2"}'
        values: 1x20 # left from before a restart
      - series: 'gpudash_allocator_retries_total{job="t",instance="n:0",rank="0"}'
        values: 0x10 1x10 # once
      - series: 'gpudash_allocator_retries_total{job="t",instance="n:1",rank="1"}'
        values: 0+1x20
    alert_rule_test:
      - eval_time: 15m
        alertname: GpudashAllocatorRetries
        exp_alerts:
          - exp_labels: { job: t, instance: "n:1", run: gpt, host: n, rank: "1", severity: warning }
            exp_annotations:
              summary: Rank 1 of gpt keeps freeing its cache to find memory.
              description: Each retry stalls the GPU. `gpudash inspect --what-if` on a snapshot says which setting helps.

  - name: a leak
    interval: 1m
    input_series:
      - series: 'gpudash_rank_info{job="t",instance="n:0",rank="0",run="gpt",host="n"}'
        values: 1x90
      - series: 'gpudash_rank_info{job="t",instance="n:1",rank="1",run="gpt",host="n"}'
        values: 1x90
      - series: 'gpudash_rank_info{job="t",instance="n:2",rank="2",run="gpt",host="n",pid="1"}'
        values: 1x39 stale
      - series: 'gpudash_rank_info{job="t",instance="n:2",rank="2",run="gpt",host="n",pid="2"}'
        values: _x40 1x19 stale
      - series: 'gpudash_rank_info{job="t",instance="n:2",rank="2",run="gpt",host="n",pid="3"}'
        values: _x60 1x30
      - series: 'gpudash_step_floor_bytes{job="t",instance="n:2",rank="2"}'
        values: 1e9x39 2e9x19 4e9x30 # three runs, one after another
      - series: 'gpudash_step_floor_bytes{job="t",instance="n:0",rank="0"}'
        values: 1e9 5e9x40 6e9x50 # it rises after its first step, and once more
      - series: 'gpudash_step_floor_bytes{job="t",instance="n:1",rank="1"}'
        values: 5e9+10485760x90
    alert_rule_test:
      - { eval_time: 30m, alertname: GpudashLeak, exp_alerts: [] }
      - eval_time: 80m
        alertname: GpudashLeak
        exp_alerts:
          - exp_labels: { job: t, instance: "n:1", run: gpt, host: n, rank: "1", severity: warning }
            exp_annotations:
              summary: Rank 1 of gpt keeps 200MiB more every 20 minutes.
              description: Run `gpudash serve` on n, open the job, and press "Find holders".

  - name: a straggler
    interval: 1m
    input_series:
      - series: 'gpudash_rank_info{job="t",instance="n:0",rank="0",run="gpt",host="n"}'
        values: 1x90
      - series: 'gpudash_rank_info{job="t",instance="n:1",rank="1",run="gpt",host="n"}'
        values: 1x90
      - series: 'gpudash_rank_info{job="t",instance="n:2",rank="2",run="other",host="n"}'
        values: 1x90
      - series: 'gpudash_step_phase_gpu_idle_ratio{job="t",instance="n:0",rank="0",phase="data"}'
        values: 0.05x20
      - series: 'gpudash_step_phase_gpu_idle_ratio{job="t",instance="n:0",rank="0",phase="communication"}'
        values: 0.4x20 # it waits
      - series: 'gpudash_step_phase_gpu_idle_ratio{job="t",instance="n:1",rank="1",phase="data"}'
        values: 0.45x20
      - series: 'gpudash_step_phase_gpu_idle_ratio{job="t",instance="n:2",rank="2",phase="data"}'
        values: 0.6x20 # of another run
      - series: 'gpudash_rank_info{job="t",instance="n:3",rank="3",run="gpt",host="n"}'
        values: 1x20
      - series: 'gpudash_step_phase_gpu_idle_ratio{job="t",instance="n:3",rank="3",phase="data"}'
        values: 0.6x20
      - series: 'gpudash_steps_total{job="t",instance="n:3",rank="3"}'
        values: 7x20 # it runs no more steps
      - series: 'gpudash_steps_total{job="t",instance="n:0",rank="0"}'
        values: 0+100x20
      - series: 'gpudash_steps_total{job="t",instance="n:1",rank="1"}'
        values: 0+100x20
      - series: 'gpudash_steps_total{job="t",instance="n:2",rank="2"}'
        values: 0+100x20
    alert_rule_test:
      - eval_time: 10m
        alertname: GpudashStraggler
        exp_alerts:
          - exp_labels: { job: t, instance: "n:1", run: gpt, host: n, rank: "1", severity: warning }
            exp_annotations:
              summary: The other ranks of gpt wait for rank 1, on n.
              description: Open it in `gpudash serve --prometheus`. Its Steps tab shows the phase in which it loses time.

  - name: a silent rank
    interval: 1m
    input_series:
      - series: 'gpudash_rank_info{job="t",instance="n:0",rank="0",run="gpt",host="n"}'
        values: 1x90
      - series: 'gpudash_rank_info{job="t",instance="n:1",rank="1",run="gpt",host="n"}'
        values: 1x5 stale
      - series: 'gpudash_rank_info{job="t",instance="n:7",rank="7",run="gpt",host="n",world_size="8"}'
        values: 1x5 stale # of an earlier and larger run
      - series: 'gpudash_rank_info{job="t",instance="n:2",rank="2",run="ended",host="n"}'
        values: 1x5 stale # its whole run has ended
      - series: 'gpudash_rank_info{job="t",instance="n:3",rank="3",run="gpt",host="n"}'
        values: 1x5 stale
      - series: 'gpudash_rank_info{job="t",instance="m:3",rank="3",run="gpt",host="n"}'
        values: _x6 1x20 # it was started again
    alert_rule_test:
      - { eval_time: 5m, alertname: GpudashRankSilent, exp_alerts: [] }
      - eval_time: 12m
        alertname: GpudashRankSilent
        exp_alerts:
          - exp_labels: { run: gpt, host: n, rank: "1", severity: critical }
            exp_annotations:
              summary: Rank 1 of gpt, on n, has stopped reporting.
              description: It has died or cannot be reached. If it records, `gpudash inspect` says how it ended.

  - name: steps that have stopped
    interval: 1m
    input_series:
      - series: 'gpudash_rank_info{job="t",instance="n:0",rank="0",run="gpt",host="n"}'
        values: 1x90
      - series: 'gpudash_rank_info{job="t",instance="n:1",rank="1",run="gpt",host="n"}'
        values: 1x90
      - series: 'gpudash_rank_info{job="t",instance="n:2",rank="2",run="other",host="n"}'
        values: 1x30
      - series: 'gpudash_rank_info{job="t",instance="n:3",rank="3",run="other",host="n"}'
        values: 1x30
      - series: 'gpudash_step_last_end_age_seconds{job="t",instance="n:0",rank="0"}'
        values: 0+60x30
      - series: 'gpudash_step_last_end_age_seconds{job="t",instance="n:1",rank="1"}'
        values: 0+60x30
      - series: 'gpudash_step_last_end_age_seconds{job="t",instance="n:2",rank="2"}'
        values: 0+60x30
      - series: 'gpudash_step_last_end_age_seconds{job="t",instance="n:3",rank="3"}'
        values: 1x30 # one rank of this run still takes steps
    alert_rule_test:
      - { eval_time: 10m, alertname: GpudashStepsStopped, exp_alerts: [] }
      - eval_time: 20m
        alertname: GpudashStepsStopped
        exp_alerts:
          - exp_labels: { run: gpt, severity: warning }
            exp_annotations:
              summary: No rank of gpt has ended a step for 20m 0s.
              description: Unless it is evaluating, it hangs. Under NCCL, the rank that the others wait for has the idle GPU.
