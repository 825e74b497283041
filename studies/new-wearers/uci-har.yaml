title: UCI HAR's windows, scored on new people
settings:
  dataset: uci-har
  partition: subject
  num-clusters: 24  # as for any other windows, and not the 12 of the paper
grid:
  strategy: [fedrepa, pooled, feduhd]
seeds: 3
folds: true
