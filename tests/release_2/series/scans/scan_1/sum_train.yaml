format_version: 1
status: interrupted
design: scan
facility: local
exp_name: scan_1
launcher: none
backend: none
device: cpu
world_size: 1
local_batch_size: 6
global_batch_size: 6
num_frames: 36
epochs_planned: 4
data_id: 217e0090
epochs_done: 0
final: {}
reference:
  kind: none
timing:
  load_s: 0.02882887800114986
  train_s: 0.02096288099892263
  comm_s: 5.187999704503454e-06
  sent_bytes_per_step: 0
calibration:
  probe_scale: 1.0000000072363284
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
  defocus_m: 2.1298436159386116e-05
  aberrations:
    C10: -2.1298436159386116e-05
    C12: 5.213212452000068e-07
    phi12: -0.08058978295768413
    C21: 0.00046985963060987946
    phi21: 3.0427775304527658
    C23: 0.00015229826672498824
    phi23: 0.9672074662747642
    C30: -0.3696987648498913
    C32: 0.2717000082268887
    phi32: 1.4349447839437444
    C34: 0.011936735791163732
    phi34: -0.4644418652756315
warnings: []
history: []
