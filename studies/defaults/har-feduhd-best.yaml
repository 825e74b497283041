title: FedUHD's best preset on UCI HAR, on seeds that no tuning used
settings: {dataset: uci-har, strategy: feduhd, num-clients: 10, alpha: 0.1, num-rounds: 20, evaluate-every: 20}
variants:
  best: {}
  exact sums: {wire-bits: 0}
  no directions: {directions: 0}
  the 561 features: {features: provided}
  paper: {preset: paper}
first-seed: 16
seeds: 10
