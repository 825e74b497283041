title: FedUHD's sensitivity to k
settings: {dataset: uci-har, strategy: feduhd, preset: paper, alpha: 0.1, num-rounds: 20, evaluate-every: 20}
grid:
  neighbours: [4, 8, 16, 32, 64]
seeds: 5
