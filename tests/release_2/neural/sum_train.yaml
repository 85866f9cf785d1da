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
final: {}
reference:
  kind: none
timing:
  load_s: 0.026290239999070764
  train_s: 0.2596316210056102
  comm_s: 0.0001518220014986582
  sent_bytes_per_step: 0
  frames_per_s: 507.05075197420274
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
  defocus_m: 2.1865565507412553e-05
  aberrations:
    C10: -2.1865565507412553e-05
    C12: 8.378698172238572e-07
    phi12: 0.6406322656652517
    C21: 0.00018956939261536356
    phi21: -2.66422979244851
    C23: 9.858984392676455e-05
    phi23: 0.6572033722690851
    C30: -0.23620595833685984
    C32: 0.34223060521861753
    phi32: -0.9473597971090094
    C34: 0.06098171815834206
    phi34: -0.7712510128586687
  affine:
  - - 0.9903441221367804
    - -0.0027268969864052478
  - - -0.005111422282568194
    - 0.9872551458256918
  scan_scale: 0.9887913796123757
  scan_turn_deg: -0.06908536608737341
  jitter_rms_px: 0.08374313044880202
  background_counts: 1285.5082334236345
  flux_rms: 0.04424265883564381
warnings: []
history:
- {epoch: 1, engine: gradient, frames: 32, loss: 8.921603958588816, misfit: 0.018598527319349335, val_loss: 20.578011945783548, val_misfit: 0.014834794342891696, train_s: 0.05511632100387942}
- {epoch: 2, engine: gradient, frames: 32, loss: 2.7112035180598504, misfit: 0.0077018405293368545, val_loss: 8.036540281725374, val_misfit: 0.00502817379684027, train_s: 0.09420095600398781}
- {epoch: 3, engine: gradient, frames: 32, loss: 1.1777027915729215, misfit: 0.003190202991782615, val_loss: 6.56043495634535, val_misfit: 0.004042938816314414, train_s: 0.14505325700520189}
- {epoch: 4, engine: neural, frames: 32, loss: 0.7274185144973652, misfit: 0.002038931210132524, val_loss: 5.066101698794823, val_misfit: 0.003250611549227924, train_s: 0.24444648100507038}
