format_version: 1
status: interrupted
design: scan
facility: local
exp_name: ml
launcher: none
backend: none
device: cpu
world_size: 1
local_batch_size: 6
global_batch_size: 6
num_frames: 36
epochs_planned: 7
data_id: 3135de13
epochs_done: 5
final: {}
reference:
  kind: none
timing:
  load_s: 0.014465454998571659
  train_s: 0.2574369689991727
  comm_s: 9.605499690223951e-05
  sent_bytes_per_step: 0
  frames_per_s: 627.4781157468145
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
  defocus_m: 2.2266989984118713e-05
  aberrations:
    C10: -2.2266989984118713e-05
    C12: 7.917922459365872e-07
    phi12: 0.6009612711129024
    C21: 0.00020923728129262177
    phi21: -2.6401011654447744
    C23: 0.00010154495441827875
    phi23: 0.657699990396712
    C30: -0.23207222761708532
    C32: 0.33830604349918025
    phi32: -0.945767724934691
    C34: 0.06080156041617156
    phi34: -0.7694238867741044
  affine:
  - - 1.0031477462643186
    - -0.000402331720947983
  - - -0.004369427222422697
    - 0.990839568224835
  scan_scale: 0.9969737819095745
  scan_turn_deg: -0.11399146203700637
  jitter_rms_px: 0.07946499862954227
  background_counts: 1228.4582820327398
  flux_rms: 0.04468045687621471
warnings: []
history:
- {epoch: 1, engine: gradient, frames: 32, loss: 8.921603958588816, misfit: 0.018598527319349335, val_loss: 20.578011945783548, val_misfit: 0.014834794342891696, train_s: 0.03559410100024252}
- {epoch: 2, engine: gradient, frames: 32, loss: 2.7112035180598504, misfit: 0.0077018405293368545, val_loss: 8.036540281725374, val_misfit: 0.00502817379684027, train_s: 0.06352432899984706}
- {epoch: 3, engine: gradient, frames: 32, loss: 1.1777027915729215, misfit: 0.003190202991782615, val_loss: 6.56043495634535, val_misfit: 0.004042938816314414, train_s: 0.0889985190005973}
- {epoch: 4, engine: ml, frames: 32, loss: 0.6327150363157833, misfit: 0.0018401589707960457, photon_error: 0.0064175027303218736, val_loss: 5.262910138648881, val_misfit: 0.0034244516631351234, train_s: 0.1712400959986553}
- {epoch: 5, engine: ml, frames: 32, loss: 0.46203280334048574, misfit: 0.0013352791457557445, photon_error: 0.004679245932314553, val_loss: 3.946033276525207, val_misfit: 0.0026291184609384256, train_s: 0.23958527899958426}
