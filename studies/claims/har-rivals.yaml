title: FedREPA against its rivals on UCI HAR, all tuned alike
# For the paper's other data sets, add dataset=pamap2, cifar10 or cifar100, and more rounds.
settings:
  {dataset: uci-har, preset: paper, num-clients: 10, num-rounds: 20, local-epochs: 1, batch-size: 32,
   evaluate-every: 100}
grid:
  strategy: [fedavg, fedrepa, fedprox, fedadam, scaffold, feddyn, moon, fedproto, fedsam, fedlc, fedgps-core,
             fedtgp, feddpa, fedali]
  alpha: [0.05, 0.1, 0.3, 0.5]
first-seed: 3
seeds: 5
baseline: fedrepa
tune:
  settings: {alpha: 0.1, num-rounds: 12}  # one choice serves every alpha
  seeds: 2
  starts:
    - {momentum: 0.9, learning-rate: 0.01}
    - {momentum: 0.9, learning-rate: 0.03}
    - {momentum: 0, learning-rate: 0.05}
    - {momentum: 0, learning-rate: 0.15}
  own-starts:
    fedali:  # Adam
      - {momentum: 0.9, learning-rate: 0.0003}
      - {momentum: 0.9, learning-rate: 0.001}
      - {momentum: 0.9, learning-rate: 0.003}
      - {momentum: 0, learning-rate: 0.003}
  trials: 3
  extra-space:
    fedavg: {weight-decay: [0.0001, 0.001, 0.01]}
    fedrepa: {lambda-rel: [1000, 100], lambda-proto: [1, 0.3, 3]}
    fedprox: {proximal-mu: [0.001, 0.1, 1]}
    fedadam: {server-learning-rate: [0.003, 0.02, 0.05]}
    scaffold: {weight-decay: [0.0001, 0.001, 0.01]}
    feddyn: {dyn-alpha: [0.001, 0.03, 0.1]}
    moon: {moon-mu: [0.1, 5], projection-size: [0, 256]}
    fedproto: {prototype-weight: [0.1, 3, 10]}
    fedsam: {sam-rho: [0.02, 0.1, 0.2]}
    fedlc: {calibration-tau: [0.3, 3, 8]}
    fedgps-core: {gps-rho: [0.05, 0.15, 1]}
    fedtgp: {prototype-weight: [0.01, 0.1, 1]}
    feddpa: {prototype-weight: [0.1, 3], contrast-rate: [0.1, 0.5]}
    fedali: {alignment-weight: [0.2, 0.5], bank-decay: [0.9, 0.99]}
