title: An adaptive number of clusters against the default
settings: {strategy: feduhd, evaluate-every: 20}
grid:
  num-clusters: [auto, adaptive]
seeds: 10
