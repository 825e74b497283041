title: FedREPA against its rivals on UCI HAR
settings: {dataset: uci-har, preset: paper, num-clients: 10, num-rounds: 30, evaluate-every: 10}
grid:
  strategy: [fedavg, fedrepa, fedprox, fedadam, scaffold, feddyn, moon, fedproto, fedsam, fedlc, fedgps-core, fedtgp]
  alpha: [0.1, 0.5]
seeds: 3
baseline: fedrepa
