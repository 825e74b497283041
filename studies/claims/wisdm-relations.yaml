title: Do FedREPA's relations and trust help with WISDM's 18 classes, when devices lack most of them?
# Give data-dir the file that `python -m benchmarks.people wisdm wisdm.npz` writes.
settings:
  {dataset: arrays, num-clients: 10, alpha: 0.1, num-rounds: 15, learning-rate: 0.03, evaluate-every: 100}
variants:
  fedrepa: {}
  fedavg: {strategy: fedavg}
  contrast alone: {relation-loss: false, relation-temperature: 1000, trust: false, trust-aggregation: false}
  tuned relations: {}
  tuned trust: {}
grid:
  pooled-head: [false, true]
first-seed: 3
seeds: 5
tune:
  settings: {pooled-head: false}
  seeds: 2
  trials: 6
  extra-space:
    tuned relations:
      lambda-rel: [100, 10, 30, 300, 1000]
      relation-temperature: [0.5, 0.2, 0.1]
      cache-momentum: [0.9, 0.5]
    tuned trust:
      beta: [3, 1, 10]
      deviation-scale: [30, 1, 100]
      trust-coverage: [0, 1]
      trust-support: [10, 100]
