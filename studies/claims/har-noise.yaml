title: A noisy uplink on UCI HAR, with the settings that har-feduhd-rivals chose
settings: {dataset: uci-har, preset: paper, num-clients: 10, alpha: 0.1, num-rounds: 12, evaluate-every: 100}
variants:
  feduhd: {strategy: feduhd, features: computed, removal: "off", local-steps: 1, dimension: 500}
  specloss: {strategy: specloss, network: sensor-cnn, learning-rate: 0.03, local-epochs: 1, batch-size: 64}
grid:
  link-noise: [0, 1]
  packet-loss: [0, 0.3]
first-seed: 3
seeds: 3
