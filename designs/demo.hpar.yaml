# A small X-ray scan of a Siemens star. It simulates its own frames, so it needs no data file.
simulate:
  scan_shape: [22, 22]
  frame_shape: [64, 64]
  counts_per_frame: 1e6
  validation_fraction: 0.05
  object: {pattern: star, phase: 1 rad, absorption: 0.2}
  probe: {modes: 2, semiangle: 0.9 mrad, defocus: 0.6 mm}
geometry:
  radiation: photon
  energy: 8 keV
  distance: 2 m
  detector_pixel: 150 um
  scan_step: 250 nm
model:
  # As at a beamline, the defocus is known only roughly.
  probe: {modes: 2, defocus: 0.5 mm}
train_conf:
  stages:
    - {engine: gradient, epochs: 15}
