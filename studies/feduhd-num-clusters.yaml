title: FedUHD's sensitivity to J
settings: {dataset: uci-har, strategy: feduhd, preset: paper, alpha: 0.1, num-rounds: 20, evaluate-every: 20}
grid:
  num-clusters: [6, 12, 24, 48]
seeds: 5
