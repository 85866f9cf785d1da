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
final:
  nrmse: 0.09598747972424802
timing:
  load_s: 0.003540528999963044
  train_s: 0.13457455099990057
  comm_s: 0.00012901400020837173
  frames_per_s: 1463.5926525276736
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
  defocus_m: 2.2415986737689578e-05
  affine:
  - - 0.9913007443976433
    - -0.004247170080453968
  - - -0.005310330946399698
    - 0.9860099888218375
  scan_scale: 0.9886404209943506
  scan_turn_deg: -0.030806804246110105
  jitter_rms_px: 0.06793761567613305
  flux_rms: 0.04452718304852241
  background_counts: 1395.0068338492915
warnings: []
history:
- {epoch: 1, engine: gradient, frames: 32, loss: 8.773824060008295, misfit: 0.018240129115462786, val_loss: 20.677813962587024, val_misfit: 0.014566892705852189, train_s: 0.03284518899994282, nrmse: 0.24646134855383764}
- {epoch: 2, engine: gradient, frames: 32, loss: 2.6467304793324087, misfit: 0.007500812741668084, val_loss: 7.516380575344647, val_misfit: 0.004764627938688655, train_s: 0.05456883099992638, nrmse: 0.15708862456965061}
- {epoch: 3, engine: gradient, frames: 32, loss: 1.0829718579257743, misfit: 0.0029289159129619173, val_loss: 5.580122889642, val_misfit: 0.003638784734698321, train_s: 0.07989172999992888, nrmse: 0.12195500768483772}
- {epoch: 4, engine: ml, frames: 32, loss: 0.5490289975153262, misfit: 0.0016070328698981277, photon_error: 0.005565485996450459, val_loss: 4.465988356410257, val_misfit: 0.003030657995859724, train_s: 0.10525231799988433, nrmse: 0.10978664324350383}
- {epoch: 5, engine: ml, frames: 32, loss: 0.4247176408977836, misfit: 0.0012383999022460225, photon_error: 0.004298437470331958, val_loss: 3.6532102321121176, val_misfit: 0.0024796077142303723, train_s: 0.12030121699990559, nrmse: 0.09598747972424802}
