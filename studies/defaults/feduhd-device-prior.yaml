title: Where FedUHD's device prior helps, and where it harms
settings: {dataset: uci-har, strategy: feduhd, alpha: 0.1, evaluate-every: 20}
variants:
  "off": {device-prior: 0}
  "on": {device-prior: 4}
grid:
  partition: [balanced-dirichlet, iid, subject]
first-seed: 16
seeds: 5
