title: A noisy uplink on UCI HAR
settings: {dataset: uci-har, preset: paper, num-clients: 10, alpha: 0.1, num-rounds: 20, evaluate-every: 20}
grid:
  strategy: [feduhd, simclr]
  link-noise: [0, 0.5, 1, 2]
  packet-loss: [0, 0.1, 0.3, 0.5]
seeds: 3
