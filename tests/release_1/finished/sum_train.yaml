format_version: 1
status: completed
design: scan
facility: local
exp_name: finished
launcher: none
backend: none
device: cpu
world_size: 1
local_batch_size: 6
global_batch_size: 6
num_frames: 36
epochs_planned: 4
data_id: 3135de13
epochs_done: 4
final:
  misfit: 0.001702049657109898
  val_loss: 4.750176208093762
  val_misfit: 0.0032003495012860117
  chi2: 2.5852355449457254
  resolution_m: 1.0e-08
  resolution_limit: pixel
  nrmse: 0.11283720401315232
timing:
  calibrate_s: 0.04740347000000611
  load_s: 0.00866272400003254
  train_s: 0.14209446400002435
  comm_s: 6.922000000031403e-05
  frames_per_s: 1863.9218605110898
calibration:
  center:
  - 8
  - 8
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
  defocus_m: 2.2423804015508805e-05
  affine:
  - - 0.9937514038526947
    - -0.002463247986874398
  - - -0.002131012511691862
    - 0.9880227729697943
  scan_scale: 0.9908802997662663
  scan_turn_deg: 0.009605378138830731
  jitter_rms_px: 0.06398098962039478
  flux_rms: 0.045036256313323975
  background_counts: 1346.988525390625
warnings:
- code: not_converged
  message: The misfit was still falling by 59% an epoch. Go on with --resume --epochs
    10.
  evidence: 0.5887733866177808
frc:
  frequency_per_m:
  - 6250000.0
  - 18750000.0
  - 31250000.0
  - 43750000.0
  correlation:
  - 0.9834928328928709
  - 0.9641820849723919
  - 0.6587527453354595
  - 0.40789653742261467
  threshold:
  - 0.6115501811465581
  - 0.46992189388830374
  - 0.4018281066142581
  - 0.37618760603328355
history:
- {epoch: 1, engine: gradient, frames: 32, loss: 8.7738226801157, misfit: 0.0182401325684671, val_loss: 20.67781199142337, val_misfit: 0.01456692645807557, train_s: 0.09059015899998712, nrmse: 0.24645901376147686}
- {epoch: 2, engine: gradient, frames: 32, loss: 2.6467361599206924, misfit: 0.007500827943773445, val_loss: 7.516404056921601, val_misfit: 0.004764623846293458, train_s: 0.09850967699998137, nrmse: 0.15708801261090166}
- {epoch: 3, engine: gradient, frames: 32, loss: 1.0754938200116158, misfit: 0.0029092398251489367, val_loss: 5.333971591666341, val_misfit: 0.0034948119237883783, train_s: 0.1175838780001186, nrmse: 0.11927069494893525}
- {epoch: 4, engine: gradient, frames: 32, loss: 0.6624113842844963, misfit: 0.0018677593465859373, val_loss: 4.750176208093762, val_misfit: 0.0032003495012860117, train_s: 0.14209446400002435, nrmse: 0.11283720401315232}
