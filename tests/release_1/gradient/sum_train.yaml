format_version: 1
status: interrupted
design: scan
facility: local
exp_name: gradient
launcher: none
backend: none
device: cpu
world_size: 1
local_batch_size: 6
global_batch_size: 6
num_frames: 36
epochs_planned: 6
data_id: 3135de13
epochs_done: 3
final:
  nrmse: 0.1079818380553076
timing:
  load_s: 0.003685094999980265
  train_s: 0.14459083800011285
  comm_s: 9.656299988591854e-05
  frames_per_s: 605.0887510143586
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
  defocus_m: 2.2393236798202754e-05
  affine:
  - - 0.9915784322614173
    - -0.002526683750188709
  - - -0.000184410395300314
    - 0.9865365825703707
  scan_scale: 0.9890540591731654
  scan_turn_deg: 0.06784353486735871
  jitter_rms_px: 0.08173660613211399
  flux_rms: 0.046139127645897206
  background_counts: 1462.9806874628684
warnings: []
history:
- {epoch: 1, engine: gradient, frames: 32, loss: 8.773824060008295, misfit: 0.018240129115462786, val_loss: 20.677813962587024, val_misfit: 0.014566892705852189, train_s: 0.033371859000112636, nrmse: 0.24646134855383764}
- {epoch: 2, engine: gradient, frames: 32, loss: 2.6467304793324087, misfit: 0.007500812741668084, val_loss: 7.516380575344647, val_misfit: 0.004764627938688655, train_s: 0.05124957700007826, nrmse: 0.15708862456965061}
- {epoch: 3, engine: gradient, frames: 32, loss: 1.0352729825862954, misfit: 0.0028065421328472315, val_loss: 4.642291154494719, val_misfit: 0.003125470907544963, train_s: 0.13914146700011543, nrmse: 0.1079818380553076}
