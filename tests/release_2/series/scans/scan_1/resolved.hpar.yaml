batch_size: 6
search: false
seed: 0
precision: float32
const_local_batch: false
object_split: auto
checkpoint_interval: 10 min
empty_space: auto
base_path: runs
data:
  file: ../../../scan_1.h5
  frames: frames
  positions: {dataset: positions}
  zero_frequency: center
  mask_marks: auto
  find_bad_pixels: true
  gain: 1.0
  descan: auto
  bin: 1
  stride: 1
  validation_fraction: 0.0
  position_axes: [y, x]
geometry:
  radiation: photon
  energy: 12.399 keV
  object_pixel: [1e-08 m, 1e-08 m]
  scan_rotation: 0 deg
  propagation: far
model:
  object: {slices: 1, modes: 1, kind: complex}
  probe:
    varying: 0
    file: ../../../series/shared.h5
    dataset: probe
    pixel: [1e-08 m, 1e-08 m]
    modes: 1
  detector: {pad: 1.0, oversample: 1}
train_conf:
  stages:
  - engine: gradient
    epochs: 4
    noise: auto
    refine: [object, probe]
    lr: {object: 1.0, probe: 1.0}
    precondition: true
    regularize: {smooth: false, tv: false, depth: false}
    network: {width: 16, depth: 2}
    decay_epochs: 2
