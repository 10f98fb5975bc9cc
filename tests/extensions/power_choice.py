"""A choice model as a user would write it: one file, which imports only public names."""

import boundedbayes as bb


class PowerChoice(bb.ChoiceModel):
    """Choose in proportion to a power of the predictive."""

    parameters = (bb.ParameterSpec("sharpness", lower=0, upper=50, typical_range=(0.5, 4)),)

    def compute_choice_probabilities(self, predictive, parameters):
        return predictive ** parameters["sharpness"][:, None]
