title: Which rival is best with the same network and head, on UCI HAR's validation people
settings: {dataset: uci-har, evaluate-on: validation, num-clients: 10, alpha: 0.05, num-rounds: 15, evaluate-every: 100}
grid:
  strategy: [fedrepa, fedavg, fedprox, fedadam, scaffold, feddyn, moon, fedproto, fedsam, fedlc, fedgps-core, fedtgp]
seeds: 3
