title: WISDM's watch as saved, scored on new people
settings:
  dataset: recordings
  file-pattern: "{sensor}/data_{device}_{sensor}_watch.txt"
grid:
  strategy: [fedrepa, pooled, feduhd]
seeds: 3
folds: true
