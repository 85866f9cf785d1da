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
final: {}
reference:
  kind: none
timing:
  load_s: 0.04775712199989357
  train_s: 0.36999579400253424
  comm_s: 0.0001408180014550453
  sent_bytes_per_step: 0
  frames_per_s: 261.9597573752569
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
  flat_field: false
  saturation: null
  stored_as: counts
  unchosen_frames: 0
  masked_pixels: 0
  marked_pixels: 0
  seam_pixels: 0
  hot_pixels: 0
  dead_pixels: 0
  shadowed_pixels: 0
  empty_frames: 0
  burst_frames: 0
  stray_frames: 0
  masked_frames: 0
refinement:
  defocus_m: 2.1798960556435872e-05
  aberrations:
    C10: -2.1798960556435872e-05
    C12: 7.413635292799145e-07
    phi12: 0.5851113075860552
    C21: 0.00019276458056616835
    phi21: -2.68511129707796
    C23: 9.194167306763268e-05
    phi23: 0.6353479740338489
    C30: -0.21851308678030065
    C32: 0.2873856264842624
    phi32: -0.9636828955345634
    C34: 0.06860498448338696
    phi34: -0.768625779741505
  affine:
  - - 0.9812406153698313
    - -0.003613889908962432
  - - 0.002762475282460117
    - 0.9707427568347428
  scan_scale: 0.9759826859959538
  scan_turn_deg: 0.18716220631584973
  jitter_rms_px: 0.07833726163643409
  background_counts: 1341.9448057241516
  flux_rms: 0.046785889759519236
  blur_px: 0.2918869297911186
warnings:
- code: unused_key
  message: train_conf.refine has no effect, because every stage sets its own.
history:
- {epoch: 1, engine: gradient, frames: 32, loss: 8.754542630932184, misfit: 0.018214433908315793, val_loss: 18.38401014634934, val_misfit: 0.013139157264045402, train_s: 0.09260340600303607}
- {epoch: 2, engine: gradient, frames: 32, loss: 2.443119315867752, misfit: 0.006978167189076402, val_loss: 6.859705813041683, val_misfit: 0.004429101795541262, train_s: 0.20089988200197695}
- {epoch: 3, engine: gradient, frames: 32, loss: 0.9923966206295781, misfit: 0.0027509562634125124, val_loss: 4.631500355856551, val_misfit: 0.003108660708351884, train_s: 0.33691574100157595}
