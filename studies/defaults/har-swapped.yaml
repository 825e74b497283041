title: Is each rival sound when only strategy is swapped?
settings: {dataset: uci-har, preset: paper, num-clients: 10, alpha: 0.1, num-rounds: 30, evaluate-every: 100}
grid:
  strategy: [fedavg, scaffold, fedtgp, fedgps-core, fedrepa, fedprox, fedadam, feddyn, fedproto, fedlc, feddpa,
             fedsam, moon]
first-seed: 11
seeds: 3
