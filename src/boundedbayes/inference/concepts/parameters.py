"""The learner parameters that a scenario writes inside `inference` and `rater`."""

from boundedbayes.config.limits import MAX_PARTICLES
from boundedbayes.config.parameter_spec import ParameterSpec, SoftLogCoordinate, ValueRange

PARTICLE_BYTES = 64  # rounded from measured peaks
MAX_ESTIMATED_PARTICLES = 256

PARTICLES = ParameterSpec(
    "particles",
    lower=1,
    upper=MAX_PARTICLES,
    typical_range=ValueRange(2, 16, is_geometric=True),
    starting_values=(6, 2, 24),
    search_coordinate=SoftLogCoordinate(max_value=MAX_ESTIMATED_PARTICLES),
)
RATER_NOISE = ParameterSpec(
    "rater_noise",
    lower=0,
    upper=0.499999,
    typical_range=(0.03, 0.2),
    starting_values=(0.1,),
)
RATER_TRUST = ParameterSpec(
    "rater_trust",
    lower=0.5,
    upper=0.999999,
    typical_range=(0.6, 0.9),
    starting_values=(0.7,),
)
NESTED_PARAMETERS = {
    PARTICLES: ("inference", "particles"),
    RATER_NOISE: ("rater", "noise"),
    RATER_TRUST: ("rater", "trust"),
}
"""The learner's key that contains each parameter, and the parameter's key inside it."""
