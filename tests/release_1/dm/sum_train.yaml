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
final:
  nrmse: 0.11224648389118086
timing:
  load_s: 0.0029013490000124875
  train_s: 0.07380996699987463
  comm_s: 8.538600013707764e-05
  frames_per_s: 2231.2226230706633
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
  defocus_m: 2.236111054739856e-05
  affine:
  - - 0.994612165367383
    - -0.0016507573448539688
  - - -0.0010965305435502685
    - 0.9881837102902662
  scan_scale: 0.9913918144541681
  scan_turn_deg: 0.016015191563882362
  jitter_rms_px: 0.06081686616471018
  flux_rms: 0.04526334534484996
  background_counts: 1356.6089916126275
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
- {epoch: 1, engine: gradient, frames: 32, loss: 8.773824060008295, misfit: 0.018240129115462786, val_loss: 20.677813962587024, val_misfit: 0.014566892705852189, train_s: 0.028678163999870776, nrmse: 0.24646134855383764}
- {epoch: 2, engine: gradient, frames: 32, loss: 2.6467304793324087, misfit: 0.007500812741668084, val_loss: 7.516380575344647, val_misfit: 0.004764627938688655, train_s: 0.04267831099991781, nrmse: 0.15708862456965061}
- {epoch: 3, engine: gradient, frames: 32, loss: 1.0829718579257743, misfit: 0.0029289159129619173, val_loss: 5.580122889642, val_misfit: 0.003638784734698321, train_s: 0.062469928999803415, nrmse: 0.12195500768483772}
- {epoch: 4, engine: dm, frames: 32, loss: 0.7827604003279476, misfit: 0.0019897110741166272, fourier_error: 0.0019897110741166272, photon_error: 0.0071698955212253284, exit_error: 0.0004549446333758797, val_loss: 4.821185275373609, val_misfit: 0.0031591957784567236, train_s: 0.07170390199991061, nrmse: 0.11224648389118086}
