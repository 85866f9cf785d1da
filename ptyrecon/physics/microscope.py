"""Fourier ptychography, as ptychography with its two spaces exchanged.

The object is the specimen's spectrum and the probe is the objective's pupil. A tilted plane wave slides the
one across the other, and the camera lies in their far field. So the object's "pixel" and the "positions" are
spatial frequencies here, in cycles a metre. Since the far field is a forward FFT, they are the specimen's
frequencies with their signs reversed.
"""

from dataclasses import dataclass

import numpy as np

ON_EDGE = 0.04  # of the pupil's radius


@dataclass(frozen=True)
class Microscope:
    wavelength_m: float
    numerical_aperture: float
    height_m: float  # from the LEDs to the specimen
    image_pixel_m: tuple[float, float]  # of the frames, on the specimen
    # Where the frames' middle pixel lies, from the point above the LEDs' origin, and from the first pixel.
    off_axis_m: tuple[float, float] = (0.0, 0.0)
    middle_m: tuple[float, float] = (0.0, 0.0)

    @property
    def cutoff_per_m(self) -> float:
        """The pupil's radius."""
        return self.numerical_aperture / self.wavelength_m

    @property
    def depth_m(self) -> float:
        """Of focus. So much defocus turns the pupil's edge by π."""
        return self.wavelength_m / self.numerical_aperture**2

    def positions_per_m(self, leds_m: np.ndarray) -> np.ndarray:
        """(..., 2): where these LEDs put the pupil's middle on the object."""
        rays_m = np.subtract(self.off_axis_m, leds_m)
        lengths_m = np.sqrt((rays_m**2).sum(-1, keepdims=True) + self.height_m**2)
        return rays_m / lengths_m / self.wavelength_m

    def leds_m(self, positions_per_m: np.ndarray) -> np.ndarray:
        """The inverse of `positions_per_m`."""
        sines = positions_per_m * self.wavelength_m
        return self.off_axis_m - self.height_m * sines / np.sqrt(1 - (sines**2).sum(-1, keepdims=True))

    def wavefront(self, y_m: np.ndarray, x_m: np.ndarray) -> np.ndarray:
        """(y, x) complex: every LED's spherical wave over its plane one, so far from the frames' middle.

        The object holds this times the specimen. It decides which part of an image is bright, if the LED
        lies at the aperture's edge.
        """
        along_y, along_x = (
            np.exp(1j * np.pi * each**2 / (self.wavelength_m * self.height_m)) for each in (y_m, x_m)
        )
        return np.outer(along_y, along_x)

    def edge_distances(self, positions_per_m: np.ndarray) -> np.ndarray:
        """Of the unscattered light from the pupil's edge, in its radius. They are positive outside."""
        return np.linalg.norm(positions_per_m, axis=-1) / self.cutoff_per_m - 1

    def is_on_edge(self, positions_per_m: np.ndarray) -> np.ndarray:
        """Such an image is part bright and part dark, with fringes that no window of finite size holds."""
        return abs(self.edge_distances(positions_per_m)) < ON_EDGE

    def is_bright_field(self, positions_per_m: np.ndarray) -> np.ndarray:
        """Whether the unscattered light passes the pupil."""
        return self.edge_distances(positions_per_m) < 0
