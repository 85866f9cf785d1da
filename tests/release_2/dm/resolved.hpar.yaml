batch_size: 6
search: false
seed: 0
precision: float64
const_local_batch: false
object_split: auto
checkpoint_interval: 10 min
empty_space: auto
base_path: runs
data:
  file: ../scan.h5
  frames: frames
  positions: {dataset: positions}
  zero_frequency: center
  mask_marks: auto
  find_bad_pixels: true
  gain: 1.0
  descan: auto
  bin: 1
  stride: 1
  validation_fraction: 0.1
  position_axes: [y, x]
geometry:
  wavelength: 1e-10 m
  object_pixel: [1e-08 m, 1e-08 m]
  scan_rotation: 0 deg
  propagation: far
model:
  object: {slices: 1, modes: 1, kind: complex}
  probe: {defocus: 2.1600000000000003e-05 m, varying: 0, modes: 1}
  detector: {pad: 1.0, oversample: 1}
train_conf:
  stages:
  - engine: gradient
    epochs: 3
    noise: auto
    refine: [object, probe, positions, flux, background]
    lr: {object: 1.0, probe: 1.0}
    precondition: true
    regularize: {smooth: false, tv: false, depth: false}
    network: {width: 16, depth: 2}
    decay_epochs: 2
  - engine: dm
    epochs: 3
    noise: auto
    refine: [object, probe, positions, flux, background]
    lr: {object: 1.0, probe: 1.0}
    precondition: true
    regularize: {smooth: false, tv: false, depth: false}
    network: {width: 16, depth: 2}
    decay_epochs: 2
