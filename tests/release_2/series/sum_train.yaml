format_version: 1
purpose: spectroscopy
status: interrupted
design: scan
facility: local
exp_name: series
launcher: none
world_size: 1
settled_on: scan_0
calibration: {}
searched: {}
alignment: {}
timing:
  wall_s: 0.7190039770011936
warnings:
- code: doubtful_scans
  message: 'These scans are not judged sound; see their own reports: scan_0.'
  evidence: 1.0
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
  in_stack: false
- name: scan_1
  status: running
  energy_ev: 12399.0
  in_stack: false
- name: scan_2
  status: waiting
  energy_ev: 12400.0
  in_stack: false
