# An X-ray fly scan: the stage moves a whole step during each exposure. It simulates its own frames.
simulate:
  scan_shape: [22, 22]
  scan_jitter: 0.1
  probe: {semiangle: 0.9 mrad, defocus: 0.6 mm}
geometry:
  radiation: photon
  energy: 8 keV
  distance: 2 m
  detector_pixel: 150 um
  scan_step: 200 nm
  fly_duty: 1
model:
  probe: {defocus: auto}
