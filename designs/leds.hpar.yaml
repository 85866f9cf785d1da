# Fourier ptychography: a low-power microscope above 15 x 15 LEDs. It simulates its own images.
simulate:
  scan_shape: [15, 15]
  frame_shape: [96, 96]
  scan_jitter: 0
  position_errors: {random: 0.1 mm}
  object: {pattern: star, phase: 0.5 rad, absorption: 0.5}
  probe: {defocus: 40 um, aberrations: {C12: 15 um, phi12: 30 deg}}
geometry:
  propagation: fourier
  wavelength: 520 nm
  numerical_aperture: 0.1
  image_pixel: 1.6 um
  distance: 90 mm
  scan_step: 4 mm
