title: FedUHD against federated SimCLR on UCI HAR
settings: {dataset: uci-har, preset: paper, num-clients: 10, alpha: 0.1, num-rounds: 20, evaluate-every: 20}
grid:
  strategy: [feduhd, simclr]
seeds: 3
