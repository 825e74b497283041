title: FedREPA's two presets on UCI HAR
settings: {dataset: uci-har, strategy: fedrepa, num-clients: 10, alpha: 0.1, num-rounds: 40, evaluate-every: 10}
grid:
  preset: [paper, best]
seeds: 3
