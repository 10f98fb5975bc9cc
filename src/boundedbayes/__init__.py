"""Simulate and fit populations of computation-limited Bayesian learners.

The imports are lazy, so that `boundedbayes --help` does not load pandas.
"""

from boundedbayes._core.version import __version__ as __version__
lazy from boundedbayes._core.errors import InputError as InputError
lazy from boundedbayes.analyses.confidence import confidence as confidence
lazy from boundedbayes.analyses.meta_analysis import meta_analysis as meta_analysis
lazy from boundedbayes.analyses.regression import regress as regress
lazy from boundedbayes.analyses.trial_plot import plot_trial as plot_trial
lazy from boundedbayes.config.distributions import Free as Free
lazy from boundedbayes.config.distributions import LogLinear as LogLinear
lazy from boundedbayes.config.distributions import Parameter as Parameter
lazy from boundedbayes.config.parameter_spec import ParameterSpec as ParameterSpec
lazy from boundedbayes.fitting.age_effects import compare_age_effects as compare_age_effects
lazy from boundedbayes.fitting.age_effects_result import AgeEffects as AgeEffects
lazy from boundedbayes.fitting.comparison import compare as compare
lazy from boundedbayes.fitting.comparison_result import Comparison as Comparison
lazy from boundedbayes.fitting.contrasts.contrast import Contrast as Contrast
lazy from boundedbayes.fitting.fit import fit as fit
lazy from boundedbayes.fitting.posterior.result import PosteriorFit as PosteriorFit
lazy from boundedbayes.fitting.result import Fit as Fit
lazy from boundedbayes.inference.concepts.methods import Particles as Particles
lazy from boundedbayes.inference.concepts.second_order_rater import Rater as Rater
lazy from boundedbayes.learners.cohort import Cohort as Cohort
lazy from boundedbayes.learners.settings import Learner as Learner
lazy from boundedbayes.learners.settings import Parameters as Parameters
lazy from boundedbayes.loading import load as load
lazy from boundedbayes.loading import report as report
lazy from boundedbayes.population import LearnerAgent as LearnerAgent
lazy from boundedbayes.population import PopulationModel as PopulationModel
lazy from boundedbayes.responses import ChoiceModel as ChoiceModel
lazy from boundedbayes.results.result import Result as Result
lazy from boundedbayes.rules import Exponents as Exponents
lazy from boundedbayes.rules import UpdateRule as UpdateRule
lazy from boundedbayes.runs.replay import replay as replay
lazy from boundedbayes.runs.replay_input import participant_table as participant_table
lazy from boundedbayes.runs.run import run as run
lazy from boundedbayes.runs.scenario_inspection import check as check
lazy from boundedbayes.runs.scenario_inspection import show as show
lazy from boundedbayes.scenario import Scenario as Scenario
lazy from boundedbayes.scenario import load_scenario as load_scenario
lazy from boundedbayes.scenario.design import Condition as Condition
lazy from boundedbayes.scenario.design import Event as Event
lazy from boundedbayes.scenario.design import Hooks as Hooks
lazy from boundedbayes.scenario.design import Waves as Waves
lazy from boundedbayes.scenario.network import Network as Network
lazy from boundedbayes.storage.csv_export import export as export
lazy from boundedbayes.studies.power import Power as Power
lazy from boundedbayes.studies.power import power as power
lazy from boundedbayes.studies.recovery import Recovery as Recovery
lazy from boundedbayes.studies.recovery import recover as recover
lazy from boundedbayes.studies.sweeps import Sweep as Sweep
lazy from boundedbayes.studies.sweeps import sweep as sweep
lazy from boundedbayes.tasks import Bookbag as Bookbag
lazy from boundedbayes.tasks import BookbagBlock as BookbagBlock
lazy from boundedbayes.tasks import Concept as Concept
lazy from boundedbayes.tasks import CustomBlock as CustomBlock
lazy from boundedbayes.tasks import CustomTask as CustomTask
lazy from boundedbayes.tasks import ObservationTask as ObservationTask
lazy from boundedbayes.tasks.concept.schema import ConceptBlock as ConceptBlock
lazy from boundedbayes.tasks.concept.schema import GrammarSettings as GrammarSettings
lazy from boundedbayes.tasks.concept.schema import Layout as Layout
lazy from boundedbayes.tasks.concept.schema import ScriptedTrial as ScriptedTrial
lazy from boundedbayes.webapp import dashboard as dashboard

__all__ = [name for name in dir() if not name.startswith("_")]
