format_version: 1
status: interrupted
design: scan
facility: local
exp_name: dm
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
  load_s: 0.025743261001480278
  train_s: 0.1557621130032203
  comm_s: 0.00010865000149351545
  sent_bytes_per_step: 0
  frames_per_s: 993.1240025002395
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
  defocus_m: 2.1925695961138794e-05
  aberrations:
    C10: -2.1925695961138794e-05
    C12: 8.478307613397592e-07
    phi12: 0.6188909372675563
    C21: 0.00021410990406643834
    phi21: -2.6248082761129754
    C23: 9.954929262283263e-05
    phi23: 0.6644629993272237
    C30: -0.21065232267095577
    C32: 0.34439210578369417
    phi32: -0.9480840028775934
    C34: 0.057838174255869394
    phi34: -0.7694388406968425
  affine:
  - - 0.9939482143031726
    - -0.0011698431117557675
  - - -0.0003403946366455554
    - 0.9877657168160338
  scan_scale: 0.9908519426084147
  scan_turn_deg: 0.023981208097669057
  jitter_rms_px: 0.0662761092765379
  background_counts: 1305.6218689991447
  flux_rms: 0.045108870025490674
warnings:
- code: unused_key
  message: 'train_conf.stages.1.refine: background has no effect, because dm refines
    only object and probe.'
- code: unused_key
  message: 'train_conf.stages.1.refine: flux has no effect, because dm refines only
    object and probe.'
- code: unused_key
  message: 'train_conf.stages.1.refine: positions has no effect, because dm refines
    only object and probe.'
history:
- {epoch: 1, engine: gradient, frames: 32, loss: 8.921603958588816, misfit: 0.018598527319349335, val_loss: 20.578011945783548, val_misfit: 0.014834794342891696, train_s: 0.05413403900092817}
- {epoch: 2, engine: gradient, frames: 32, loss: 2.7112035180598504, misfit: 0.0077018405293368545, val_loss: 8.036540281725374, val_misfit: 0.00502817379684027, train_s: 0.0917909800009511}
- {epoch: 3, engine: gradient, frames: 32, loss: 1.1777027915729215, misfit: 0.003190202991782615, val_loss: 6.56043495634535, val_misfit: 0.004042938816314414, train_s: 0.13486346300123842}
- {epoch: 4, engine: dm, frames: 32, loss: 0.8463930297290387, misfit: 0.0021514598638375498, fourier_error: 0.0021514598638375498, photon_error: 0.007807754491121738, exit_error: 0.0005316233845863644, val_loss: 5.531619305456742, val_misfit: 0.0034480831460232146, train_s: 0.15079870500267134}
