title: sp-sw-har's watch as saved, scored on new people
settings:
  dataset: recordings
  file-pattern: "{device}/*_sw.csv"
  window: 50
grid:
  strategy: [fedrepa, pooled, feduhd]
seeds: 3
folds: true
