format_version: 1
status: interrupted
design: scan
facility: local
exp_name: electrons
launcher: none
backend: none
device: cpu
world_size: 1
local_batch_size: 6
global_batch_size: 6
num_frames: 36
epochs_planned: 5
data_id: 7d2a166b
epochs_done: 2
final:
  nrmse: 0.8646191704251222
timing:
  load_s: 0.0036422009999910188
  train_s: 0.054166134000013244
  comm_s: 6.125499993459016e-05
  frames_per_s: 1665.6737689437834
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
  defocus_m: 2.079617178512119e-05
warnings: []
history:
- {epoch: 1, engine: gradient, frames: 32, loss: 56.99041631275899, misfit: 0.14497397493263128, val_loss: 275.9908944197995, val_misfit: 0.16686193143371172, train_s: 0.02738303000006681, nrmse: 0.7366985539308575}
- {epoch: 2, engine: gradient, frames: 32, loss: 47.32170713741422, misfit: 0.12037841497161707, val_loss: 281.394272847546, val_misfit: 0.15732952228770156, train_s: 0.046594475000063085, nrmse: 0.8646191704251222}
