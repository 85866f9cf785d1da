format_version: 1
status: completed
design: scan
facility: local
exp_name: scan_0
launcher: none
backend: none
device: cpu
world_size: 1
local_batch_size: 6
global_batch_size: 6
num_frames: 36
epochs_planned: 4
data_id: 217e0090
epochs_done: 4
verdict: doubtful
cause: not_converged
final:
  misfit: 0.0026913844760321527
  chi2: 4.506963261596571
reference:
  kind: none
timing:
  load_s: 0.02650532400002703
  train_s: 0.1257486280028388
  comm_s: 0.00011624499711615499
  sent_bytes_per_step: 0
  frames_per_s: 1239.478136063429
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
  defocus_m: 2.1296717572905745e-05
  aberrations:
    C10: -2.1296717572905745e-05
    C12: 5.212795023523662e-07
    phi12: -0.0805900065633865
    C21: 0.00046978365520306285
    phi21: 3.042776948431273
    C23: 0.00015227363545852236
    phi23: 0.9672076838970027
    C30: -0.36960969183769476
    C32: 0.27163440911639675
    phi32: 1.434944672071896
    C34: 0.011933832925920955
    phi34: -0.4644429160258434
warnings:
- code: not_converged
  message: The misfit was still falling by 72% an epoch. Go on with --resume --epochs
    10.
  evidence: 0.7194584037574894
history:
- {epoch: 1, engine: gradient, frames: 36, loss: 10.509514543745253, misfit: 0.02332595376354829, train_s: 0.0386151830007293}
- {epoch: 2, engine: gradient, frames: 36, loss: 2.465472592247857, misfit: 0.006543900302704835, train_s: 0.06618811300359084}
- {epoch: 3, engine: gradient, frames: 36, loss: 1.5260399712456598, misfit: 0.004027404404551296, train_s: 0.09956813200187753}
- {epoch: 4, engine: gradient, frames: 36, loss: 1.0893999205695257, misfit: 0.002853360671260568, train_s: 0.1257486280028388}
