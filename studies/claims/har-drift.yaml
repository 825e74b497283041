title: Does FedREPA gain where clients drift more? UCI HAR, on validation data
settings: {dataset: uci-har, preset: paper, num-clients: 10, alpha: 0.1, num-rounds: 30, evaluate-every: 100,
           network: unit-sensor-cnn, evaluate-on: validation}
grid:
  strategy: [fedrepa, fedavg]
  local-epochs: [1, 3]
  fraction-train: [1, 0.5]
seeds: 3
