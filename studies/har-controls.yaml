title: Controls and robust aggregators on UCI HAR
settings: {dataset: uci-har, preset: paper, num-clients: 10, num-rounds: 30, evaluate-every: 10, alpha: 0.1}
grid:
  strategy: [fedavg, central, local-only, fedmedian, krum]
seeds: 3
