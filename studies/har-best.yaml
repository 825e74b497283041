title: The best preset on UCI HAR, with the same network and head for all
settings: {dataset: uci-har, preset: best, num-clients: 10, num-rounds: 40, evaluate-every: 10}
variants:
  fedrepa, alpha 0.1: {strategy: fedrepa, alpha: 0.1}
  fedrepa, alpha 0.05: {strategy: fedrepa, alpha: 0.05}
  fedavg, alpha 0.1: {strategy: fedavg, alpha: 0.1}
  central: {strategy: central}
seeds: 5
