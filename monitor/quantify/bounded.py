"""The one optimisation step that EM, calibration and the correction share."""

import numpy as np

from monitor.arrays import Floats

# The search circles where the scores cannot tell classes apart, and any step within the bounds is
# about as good. It then stops here, and the interval shows how little is known.
MAX_STEPS = 20


def bounded_step(curvature: Floats, slope: Floats, lowest: Floats) -> Floats:
    """Maximise `slope @ step - step @ curvature @ step / 2` where `step >= lowest`."""
    # The ridge keeps classes that the scores cannot tell apart from making this singular.
    curvature = curvature + np.diag(1e-9 * np.abs(curvature.diagonal()) + 1e-12)
    step = np.linalg.solve(curvature, slope)
    held = step < lowest
    for _ in range(MAX_STEPS if held.any() else 0):
        free = ~held
        step = np.where(held, lowest, 0.0)
        step[free] = np.linalg.solve(curvature[free][:, free], (slope - curvature @ step)[free])
        should_hold = np.where(held, curvature @ step > slope, step < lowest)
        if (should_hold == held).all():
            break
        held = should_hold
    bounded: Floats = np.maximum(step, lowest)
    return bounded
