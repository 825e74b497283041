title: What secure sums and noise cost, scored on new people
# Noise does not follow the seed, so a rerun differs a little. Any folder of recordings can take the data's place.
settings: {dataset: watch, partition: subject}
variants:
  plain: {}
  secure sums: {secure-sum: true}
  a window at epsilon 4: {secure-sum: true, dp-unit: window, dp-epsilon: 4}
  a window at epsilon 1: {secure-sum: true, dp-unit: window, dp-epsilon: 1}
grid:
  strategy: [pooled, feduhd]
seeds: 3
folds: true
