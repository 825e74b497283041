title: MotionSense as saved, with people 10 to 12 held out
settings:
  dataset: recordings
  file-pattern: "{label}_{trial}/sub_{device}.csv"
  sample-rate: 50
  holdout-devices: 10,11,12
grid:
  strategy: [fedrepa, fedavg]
seeds: 3
