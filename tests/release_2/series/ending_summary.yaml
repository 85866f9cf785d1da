format_version: 1
purpose: spectroscopy
status: completed
design: scan
facility: local
exp_name: series
launcher: none
world_size: 1
verdict: doubtful
settled_on: scan_0
calibration: {}
searched: {}
alignment:
  method: neighbours
timing:
  wall_s: 1.7226880239995808
warnings:
- code: doubtful_scans
  message: 'These scans are not judged sound; see their own reports: scan_0, scan_1,
    scan_2.'
  evidence: 3.0
- code: no_reference
  message: The scans have no empty space in common, so each optical density lacks
    an unknown constant. The spectrum is that of the densest part less the clearest.
    State empty_space if there is any.
scans:
- name: scan_0
  status: completed
  verdict: doubtful
  cause: not_converged
  energy_ev: 12398.0
  chi2: 4.506963261596571
  misfit: 0.0026913844760321527
  counts_per_frame: 99913.76437786067
  reference: none
  in_stack: true
  shift_px:
  - 0.0
  - 0.0
  optical_density: 0.10001024249058497
- name: scan_1
  status: completed
  verdict: doubtful
  cause: not_converged
  energy_ev: 12399.0
  chi2: 5.717309891289254
  misfit: 0.003419780084724732
  counts_per_frame: 99419.79609771613
  reference: none
  in_stack: true
  shift_px:
  - 0.094
  - -0.021
  optical_density: 0.10244704236894445
- name: scan_2
  status: completed
  verdict: doubtful
  cause: not_converged
  energy_ev: 12400.0
  chi2: 5.717309891289254
  misfit: 0.003419780084724732
  counts_per_frame: 99419.79609771613
  reference: none
  in_stack: true
  shift_px:
  - 0.094
  - -0.021
  optical_density: 0.10244704236894456
