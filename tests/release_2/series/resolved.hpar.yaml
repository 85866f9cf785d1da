search: false
seed: 0
precision: float32
batch_size: 6
const_local_batch: false
object_split: auto
checkpoint_interval: 10 min
empty_space: auto
base_path: runs
data:
  file: ../{name}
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
series:
  files: [../scan_*.h5]
  purpose: spectroscopy
  energies: [12.398 keV, 12.399 keV, 12.4 keV]
geometry:
  radiation: photon
  wavelength: 1e-10 m
  object_pixel: [1e-08 m, 1e-08 m]
  scan_rotation: 0 deg
model:
  object: {slices: 1, modes: 1}
  probe: {defocus: 2.1600000000000003e-05 m, varying: 0}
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
