# A tilt series of a ball with inclusions. It simulates its own scans, and ends in volume.h5.
series:
  purpose: tomography
  angles: [0 deg, 6 deg, 12 deg, 18 deg, 24 deg, 30 deg, 36 deg, 42 deg, 48 deg, 54 deg,
           60 deg, 66 deg, 72 deg, 78 deg, 84 deg, 90 deg, 96 deg, 102 deg, 108 deg, 114 deg,
           120 deg, 126 deg, 132 deg, 138 deg, 144 deg, 150 deg, 156 deg, 162 deg, 168 deg, 174 deg]
simulate:
  scan_shape: [15, 15]
  frame_shape: [32, 32]
  counts_per_frame: 1e6
  object: {pattern: balls, phase: 2.5 rad, absorption: 0.1}
  probe: {semiangle: 1 mrad, defocus: 0.25 mm}
geometry:
  radiation: photon
  energy: 8 keV
  distance: 2 m
  detector_pixel: 300 um
  scan_step: 130 nm
model:
  probe: {defocus: 0.2 mm}
