title: FedREPA's main table, at full size
# Each row gets four tries on validation data, under each condition. This takes days on a GPU.
settings: {preset: paper, num-clients: 10, num-rounds: 100, evaluate-every: 10}
grid:
  strategy: [fedavg, fedrepa, fedprox, fedadam, scaffold, feddyn, moon, fedproto, fedsam, fedlc, fedgps-core, fedtgp]
  dataset: [uci-har, pamap2, cifar10, cifar100]
  alpha: [0.05, 0.1, 0.3, 0.5]
seeds: 3
baseline: fedrepa
tune:
  trials: 4
  settings: {num-rounds: 30}
  space:
    learning-rate: [0.01, 0.003, 0.03, 0.001]
  extra-space:
    fedrepa: {lambda-rel: [1, 10, 100, 1000], lambda-proto: [1, 0.1]}
    fedprox: {proximal-mu: [0.01, 0.1, 1]}
    fedadam: {server-learning-rate: [0.01, 0.003, 0.03]}
    feddyn: {dyn-alpha: [0.01, 0.1]}
    moon: {moon-mu: [1, 0.1, 5]}
    fedproto: {prototype-weight: [1, 0.1, 10]}
    fedtgp: {prototype-weight: [1, 0.1, 10]}
    fedsam: {sam-rho: [0.05, 0.2]}
    fedlc: {calibration-tau: [1, 0.1]}
    fedgps-core: {gps-rho: [0.5, 0.1]}
