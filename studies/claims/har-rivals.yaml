title: FedREPA against its rivals on UCI HAR, trained to convergence and all tuned alike
# For the paper's other data sets, add dataset=pamap2, cifar10 or cifar100, and change the networks below.
settings: {dataset: uci-har, preset: paper, num-clients: 10, num-rounds: 60, evaluate-every: 3}
grid:
  strategy: [fedavg, fedrepa, fedprox, fedadam, feddyn, fedproto, fedgps-core, fedtgp]
  alpha: [0.05, 0.1]
first-seed: 3
seeds: 5
baseline: fedrepa
goal: 90
tune:
  settings: {alpha: 0.1, evaluate-every: 100}  # one choice serves both alphas
  seeds: 2
  starts:
    - {network: sensor-cnn, momentum: 0.9, learning-rate: 0.03}
    - {network: unit-sensor-cnn, momentum: 0.9, learning-rate: 0.01}
  trials: 1
  extra-space:
    fedavg: {weight-decay: [0.001]}
    fedrepa: {lambda-rel: [100]}
    fedprox: {proximal-mu: [0.1]}
    fedadam: {server-learning-rate: [0.003]}
    feddyn: {dyn-alpha: [0.03]}
    fedproto: {prototype-weight: [3]}
    fedgps-core: {gps-rho: [0.1]}
    fedtgp: {prototype-weight: [1]}
