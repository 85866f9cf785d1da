# What each shipped facility changes. An entry takes the same keys as one under a design's facility_conf.
local: {}
perlmutter:
  base_path: ${SCRATCH:-.}/ptyrecon
