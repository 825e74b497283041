title: MotionSense as saved, scored on new people
settings:
  dataset: recordings
  file-pattern: "{label}_{trial}/sub_{device}.csv"
  sample-rate: 50
grid:
  strategy: [fedrepa, pooled, feduhd]
seeds: 3
folds: true
