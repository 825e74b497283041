title: A noisy uplink on UCI HAR, for FedUHD and its best rival, as har-feduhd-rivals tuned them
settings: {dataset: uci-har, preset: paper, num-clients: 10, alpha: 0.1, num-rounds: 20, evaluate-every: 100}
variants:
  feduhd: {strategy: feduhd, removal: "off", local-steps: 1}
  orchestra:
    {strategy: orchestra, network: sensor-cnn, momentum: 0.9, learning-rate: 0.03, target-decay: 0.99, local-epochs: 1,
     batch-size: 64}
grid:
  link-noise: [0, 1]
  packet-loss: [0, 0.3]
first-seed: 3
seeds: 5
