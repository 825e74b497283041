title: An adaptive number of clusters against the default, on seeds that no tuning used
settings: {strategy: feduhd, evaluate-every: 20}
grid:
  num-clusters: [auto, adaptive]
first-seed: 16
seeds: 10
