// All that ptyrecon runs on an NVIDIA GPU beside torch. NVRTC compiles it once for each card and window.
//
// A step of the gradient engine launches, in this order:
//   locate_windows                 windows.cuh       where the batch's frames now lie
//   prepare_frames                 frames.cuh        their phase ramps and propagators
//   vary_probe                     varying_probe.cuh if each frame has its own probe; later vary_probe_back
//   sweep_forward                  on_chip.cuh       from the probe through all slices to the far field
//   compare                        detector.cuh      counts, loss, and the gradient by the far field
//   sweep_back                     on_chip.cuh       the gradients by object, probe and the rest
//   step_positions, add_light      windows.cuh
//   weigh_cells, step_object       object_step.cuh   after the ranks have summed their gradients
//   sink_phases                    object_step.cuh   in a potential's first epochs
//   measure_pupil, step_probe      probe_step.cuh    the first only for a large batch
//
// The sweeps' physics is in optics.cuh. A wave that does not fit on the chip takes the same steps as
// separate passes: over its rows and columns in in_lines.cuh, or between cuFFT's transforms in in_passes.cuh.
//
// Each kernel takes one struct, which signatures.py reads from this source, so a field is declared only once.
// A null pointer means that an effect is not modelled, or that its gradient is not wanted.
// A complex gradient is dL/dRe + i dL/dIm, as in torch.
//
// program.py defines HEIGHT and WIDTH of the window, ON_CHIP, IN_LINES, the blocks' sizes, FIGURES and the
// losses' constants.

#include "basics.cuh"
#include "job.cuh"

#include "frames.cuh"
#include "varying_probe.cuh"
#include "optics.cuh"
#include "short_fft.cuh"
#if ON_CHIP
#include "fft.cuh"
#include "on_chip.cuh"
#elif IN_LINES
#include "in_lines.cuh"
#else
#include "in_passes.cuh"
#endif
#include "detector.cuh"

#include "windows.cuh"
#include "object_step.cuh"
#include "probe_step.cuh"
