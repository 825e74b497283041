title: One client for each person, on UCI HAR
settings: {dataset: uci-har, preset: paper, partition: subject, num-rounds: 30, evaluate-every: 10}
grid:
  strategy: [fedavg, fedrepa, fedgps-core]
seeds: 3
baseline: fedrepa
