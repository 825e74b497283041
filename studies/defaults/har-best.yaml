title: The best preset on UCI HAR, with the same head for all, on seeds that no tuning used
settings: {dataset: uci-har, preset: best, num-clients: 10, num-rounds: 40, evaluate-every: 10}
grid:
  strategy: [fedrepa, fedavg, pooled]
  alpha: [0.1, 0.05]
first-seed: 3
seeds: 5
