title: FedUHD against five neural methods on UCI HAR, all tuned alike
settings:
  {dataset: uci-har, preset: paper, num-clients: 10, alpha: 0.1, num-rounds: 20, local-epochs: 1, batch-size: 64,
   evaluate-every: 100}
grid:
  strategy: [feduhd, simclr, simsiam, byol, specloss, orchestra]
first-seed: 3
seeds: 5
tune:
  settings: {num-rounds: 10}
  seeds: 2
  starts:
    - {network: sensor-cnn, view-strength: 1, momentum: 0.9, learning-rate: 0.03}
    - {network: sensor-cnn, view-strength: 3, momentum: 0.9, learning-rate: 0.003}
    - {network: sensor-cnn, view-strength: 3, momentum: 0.9, learning-rate: 0.03}
    - {network: sensor-cnn, view-strength: 3, momentum: 0.5, learning-rate: 0.5}
    - {network: sensor-views, view-strength: 3, momentum: 0.9, learning-rate: 0.03}
    - {network: mlp, momentum: 0.9, learning-rate: 0.03}
  own-starts:
    feduhd:
      - {}
      - {removal: "off"}
      - {removal: "off", local-steps: 1}
      - {features: computed}
      - {features: computed, removal: "off"}
      - {features: computed, removal: "off", local-steps: 1}
  trials: 2
  extra-space:
    feduhd: {dimension: [500, 4000]}
    simclr: {contrast-temperature: [0.5, 0.1]}
    simsiam: {weight-decay: [0.001, 0.01]}
    byol: {target-decay: [0.9, 0.99]}
    specloss: {weight-decay: [0.001, 0.01]}
    orchestra: {target-decay: [0.9, 0.99]}
