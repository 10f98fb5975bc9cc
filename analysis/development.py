"""The README's figure: learning curves by age in the simulated `development` scenario."""

from _output import save_figure

import boundedbayes as bb

save_figure(bb.run("development").plot.learning_curves(), "development")
