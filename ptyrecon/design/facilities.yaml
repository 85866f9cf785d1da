# What each shipped facility changes. An entry takes the same keys as one under a design's facility_conf.
# Every path has a fallback, so that any facility also runs on a laptop.
local: {}
perlmutter: &nersc
  base_path: ${SCRATCH:-runs}/ptyrecon
# OLCF's and ALCF's scratch space is divided by project, so their job scripts export PTYRECON_SCRATCH.
frontier: &by_project
  base_path: ${PTYRECON_SCRATCH:-runs}/ptyrecon
polaris: *by_project

# Retired machines, which existing designs still name.
summit: *by_project
summitlogin: *by_project
crusher: *by_project
corigpu: *nersc
