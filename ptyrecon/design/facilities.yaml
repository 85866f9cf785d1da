# What each shipped facility changes. An entry takes the same keys as one under a design's facility_conf,
# and has_gpus, which says that every job there gets GPUs.
# Every path has a fallback, so that any facility also runs on a laptop.
local: {}
# It also has nodes without GPUs, so only Slurm's variables can tell what a job got.
perlmutter: &nersc
  base_path: ${SCRATCH:-runs}/ptyrecon
# OLCF's and ALCF's scratch space is divided by project, so their job scripts export PTYRECON_SCRATCH.
frontier: &by_project
  base_path: ${PTYRECON_SCRATCH:-runs}/ptyrecon
  has_gpus: true
polaris: *by_project

# Retired machines, which existing designs still name.
summit: *by_project
summitlogin: {<<: *by_project, has_gpus: false}
crusher: *by_project
corigpu: {<<: *nersc, has_gpus: true}
