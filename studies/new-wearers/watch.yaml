title: Shoulder exercises with a watch, scored on new people
settings:
  dataset: watch
  partition: subject
grid:
  strategy: [fedrepa, pooled, feduhd]
seeds: 3
folds: true
