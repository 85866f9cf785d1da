# Tuned against each scan's truth, as docs/benchmarks.md describes. Steps are in each program's own units,
# and are multiplied by `decay` after each epoch.
xray:
  ptyrad: {batch_size: 4, object_step: 0.04, amplitude_share: 1, probe_step: 0.012, decay: 0.7,
           loss_floor: 1.0e-4}
  phaser: {batch_size: 4, object_step: 0.06, probe_step: 0.5, decay: 0.75, momentum: 0.95, loss_floor: 0.02}
  cdtools: {batch_size: 8, object_step: 0.06, probe_step: 0.03, decay: 0.72}
  ptychi: {batch_size: 4, object_step: 2, probe_step: 1, decay: 0.95, momentum: 0.85, damping: 0.1,
           noise: poisson}
electron:
  ptyrad: {batch_size: 4, object_step: 0.06, amplitude_share: 0.033, probe_step: 0.008, decay: 0.88,
           loss_floor: 0.03}
  phaser: {batch_size: 4, object_step: 0.025, probe_step: 0.2, decay: 0.9, momentum: 0.9, loss_floor: 1,
           depth_blur_slices: 2}
  ptychi: {batch_size: 8, object_step: 2, probe_step: 0.5, decay: 1, momentum: 0.7, damping: 0.3,
           noise: gaussian, depth_smoothing: 0.5}
