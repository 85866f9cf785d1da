# A surface seen in reflection by three high harmonics, on a camera with read noise. It simulates its own frames.
simulate:
  scan_shape: [22, 22]
  counts_per_frame: 1e7
  probe: {semiangle: 25 mrad, defocus: 35 um}
  detector: {read_noise: 4}
  # What the user does not know: the lines' weights.
  spectrum: {wavelengths: [27.59 nm, 29.63 nm, 32 nm], weights: [1, 2, 1.5]}
geometry:
  wavelength: 29.63 nm
  distance: 50 mm
  detector_pixel: 135 um
  scan_step: [0.6 um, 1.2 um]
  spectrum: {wavelengths: [27.59 nm, 29.63 nm, 32 nm]}
  incidence: 60 deg
model:
  probe: {defocus: auto}
