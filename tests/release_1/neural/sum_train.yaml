format_version: 1
status: interrupted
design: scan
facility: local
exp_name: neural
launcher: none
backend: none
device: cpu
world_size: 1
local_batch_size: 6
global_batch_size: 6
num_frames: 36
epochs_planned: 6
data_id: 3135de13
epochs_done: 4
final:
  nrmse: 0.116045359689611
timing:
  load_s: 0.003550495000013143
  train_s: 0.14008588199982341
  comm_s: 0.00014324300002499513
  frames_per_s: 1017.8990766656503
calibration: {}
cleaning:
  center:
  - 8
  - 8
  crop:
  - 16
  - 16
  bin: 1
  mean_dark: 0.0
  gain: 1.0
  unchosen_frames: 0
  masked_pixels: 0
  marked_pixels: 0
  hot_pixels: 0
  dead_pixels: 0
  empty_frames: 0
refinement:
  defocus_m: 2.2393380476611867e-05
  affine:
  - - 0.9927631969538133
    - -0.0038189730407320282
  - - -0.00495350947729238
    - 0.9862112074727882
  scan_scale: 0.9894722198643149
  scan_turn_deg: -0.03284738915861618
  jitter_rms_px: 0.07374568260221458
  flux_rms: 0.04339408428830853
  background_counts: 1312.6270644629549
warnings: []
history:
- {epoch: 1, engine: gradient, frames: 32, loss: 8.773824060008295, misfit: 0.018240129115462786, val_loss: 20.677813962587024, val_misfit: 0.014566892705852189, train_s: 0.038127007000014146, nrmse: 0.24646134855383764}
- {epoch: 2, engine: gradient, frames: 32, loss: 2.6467304793324087, misfit: 0.007500812741668084, val_loss: 7.516380575344647, val_misfit: 0.004764627938688655, train_s: 0.061594766000041545, nrmse: 0.15708862456965061}
- {epoch: 3, engine: gradient, frames: 32, loss: 1.0829718579257743, misfit: 0.0029289159129619173, val_loss: 5.580122889642, val_misfit: 0.003638784734698321, train_s: 0.08738213899994207, nrmse: 0.12195500768483772}
- {epoch: 4, engine: neural, frames: 32, loss: 0.6763879304814218, misfit: 0.0018969029384671922, val_loss: 4.4401992785796, val_misfit: 0.0029595162642501124, train_s: 0.13243891099983784, nrmse: 0.116045359689611}
