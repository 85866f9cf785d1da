format_version: 1
status: interrupted
design: scan
facility: local
exp_name: dirty
launcher: none
backend: none
device: cpu
world_size: 1
local_batch_size: 6
global_batch_size: 6
num_frames: 36
epochs_planned: 4
data_id: 0a19fa79
epochs_done: 2
final:
  nrmse: 0.5544135555107056
timing:
  load_s: 0.0034134109992010053
  train_s: 0.42764188799264957
  comm_s: 0.00010058800216938835
  frames_per_s: 1362.9435664861592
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
  marked_pixels: 1
  hot_pixels: 0
  dead_pixels: 0
  empty_frames: 0
refinement:
  defocus_m: 2.2320729011297784e-05
warnings:
- code: pixels_masked
  message: 1 detector pixels hold a marker (NaN, negative or saturated) and are masked.
history:
- {epoch: 1, engine: gradient, frames: 32, loss: 11.72768054356047, misfit: 0.03373667181595073, val_loss: 33.32482435437303, val_misfit: 0.027612414973496563, train_s: 0.30022692299826303, nrmse: 0.5306040713063718}
- {epoch: 2, engine: gradient, frames: 32, loss: 5.670687171011046, misfit: 0.02193320853910558, val_loss: 36.59073920374619, val_misfit: 0.024600590802355368, train_s: 0.3237055179943127, nrmse: 0.5544135555107056}
