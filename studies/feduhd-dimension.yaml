title: FedUHD's sensitivity to D
settings: {dataset: uci-har, strategy: feduhd, preset: paper, alpha: 0.1, num-rounds: 20, evaluate-every: 20}
grid:
  dimension: [250, 1000, 4000, 10000]
seeds: 5
