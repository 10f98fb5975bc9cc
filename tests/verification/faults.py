"""Plant faults one at a time in a temporary copy, and confirm that a quick test catches each.

Run by `make faults`. test_faults.py fails when a patch no longer applies to the source.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from xml.etree import ElementTree

ROOT = Path(__file__).parents[2]
KERNELS, PACKAGE = "ext/boundedbayes/_kernels", "src/boundedbayes"
CHECK_TEST = "tests/verification/test_verification.py::test_check"


class Fault(NamedTuple):
    test_id: str  # the pytest node ID of the test that must fail
    path: str
    original: str
    replacement: str


FAULTS = {
    "moves lack the size correction": Fault(
        f"{CHECK_TEST}[moves]",
        f"{KERNELS}/particles/metropolis_hastings.pyx",
        "chain.log_sizes[min(new_size, size_limit)]\n            - chain.log_sizes[size]",
        "(1e300 if new_size >= size_limit else 0.0)",
    ),
    "moves use the current α for past trials": Fault(
        f"{CHECK_TEST}[moves]",
        f"{PACKAGE}/inference/particles.py",
        "        tempered_log_odds = self._label_log_odds * (exponent if self.noise else 1.0)\n",
        "        tempered_log_odds = self._label_log_odds * exponent\n"
        "        previous = vars(self).setdefault('previous', np.ones((self._agent_count, 1)))\n"
        "        self._evidence[rows] *= exponent / previous[rows]\n"
        "        previous[rows] = exponent\n",
    ),
    "enumerate uses the current α for past trials": Fault(
        f"{CHECK_TEST}[enumeration]",
        f"{PACKAGE}/inference/enumeration/sufficient_statistics.py",
        "previous_alpha != tempering.alpha_or_budget",
        "False",
    ),
    "particles are weighted without α": Fault(
        f"{CHECK_TEST}[particles]",
        f"{PACKAGE}/inference/particles.py",
        "exponent, log_likelihood, out=",
        "1.0, log_likelihood, out=",
    ),
    "responses share the chips' stream": Fault(
        f"{CHECK_TEST}[bookbag_draws]",
        f"{PACKAGE}/responses/choice.py",
        'derive_stream("response",',
        'derive_stream("chips",',
    ),
    "noise is the same in every block": Fault(
        f"{CHECK_TEST}[bookbag_draws]",
        f"{PACKAGE}/responses/base.py",
        "derive_stream(spec.name, self.block,",
        "derive_stream(spec.name,",
    ),
    "cohorts share their agents' streams": Fault(
        f"{CHECK_TEST}[concept_draws]",
        f"{PACKAGE}/_core/agent_keys.py",
        "cohort + self.role",
        "self.role",
    ),
    "adjacent agents share a stream": Fault(
        f"{CHECK_TEST}[streams]",
        f"{KERNELS}/common/random_streams.pyx",
        "first_index + i * step)",
        "(first_index + i * step) // 2)",
    ),
    "labels are wrong half as often as specified": Fault(
        f"{CHECK_TEST}[concept_calibration]",
        f"{PACKAGE}/tasks/concept/stimuli.py",
        "< self._error_rates[:, None]",
        "< self._error_rates[:, None] / 2",
    ),
    "the true bag ignores the prior": Fault(
        f"{CHECK_TEST}[bookbag_calibration]",
        f"{PACKAGE}/tasks/finite_stimuli.py",
        "self.space.prior * np.asarray(is_possible)",
        "np.ones_like(self.space.prior) * np.asarray(is_possible)",
    ),
    "simulation and fit disagree on λ": Fault(
        f"{CHECK_TEST}[fit_of_an_age_curve]",
        f"{PACKAGE}/learners/agent_parameters.py",
        "self._run_values | self._block_values)",
        "self._run_values | self._block_values | {'lam': 1.5 * self.get_values('lam')})",
    ),
    # Simulation and fit share this conversion, so parameter recovery cannot detect the fault.
    "α is 1/(1+λ²)": Fault(
        "tests/simulation/test_design.py::test_event_persists_and_affects_only_selected_agents",
        f"{PACKAGE}/rules/computation_cost.py",
        '1.0 + parameters["lam"]',
        '1.0 + parameters["lam"] ** 2',
    ),
    "a trial range includes the trial of the next event": Fault(
        "tests/simulation/test_design.py::test_arms_are_identical_until_the_event",
        f"{PACKAGE}/simulation/agent_group.py",
        "next((i for i in offsets",
        "next((i + 1 for i in offsets",
    ),
    "the sequential likelihood omits the last trial": Fault(
        "tests/fitting/test_sequential_likelihood.py::test_three_bag_likelihood_has_its_closed_form",
        f"{PACKAGE}/fitting/sequential_likelihood.py",
        "range(batch.rows.shape[1])",
        "range(batch.rows.shape[1] - 1)",
    ),
    "choices are scored without the choice model or lapse": Fault(
        "tests/fitting/test_sequential_likelihood.py::test_choice_filter_agrees_on_choices",
        f"{PACKAGE}/fitting/choice_scoring.py",
        "* model.score_responses(probabilities,",
        "* model.score_responses(choices.predictive,",
    ),
}


def copy_project(directory):
    ignore_artifacts = shutil.ignore_patterns("*.so", "__pycache__", "*.egg-info")
    for name in ["ext", "src", "scenarios", "tests"]:
        shutil.copytree(ROOT / name, directory / name, ignore=ignore_artifacts)
    for name in ["setup.py", "pyproject.toml", "README.md", "LICENSE"]:
        shutil.copy(ROOT / name, directory)


def run_python(directory, *arguments):
    environment = os.environ | {"PYTHONPATH": "src", "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=directory, env=environment, stdout=subprocess.PIPE)


def build_kernels(directory):
    run_python(directory, "setup.py", "--quiet", "build_ext", "--inplace").check_returncode()


def run_tests(directory, *test_ids):
    """Run pytest until its first failure, which it records in `directory`/report.xml."""
    return run_python(directory, "-m", "pytest", "-qx", "--junit-xml=report.xml", *test_ids)


def has_failed_assertion(report_path):
    """Whether an assertion in a test failed. Any other exception shows only a broken patch."""
    failure = ElementTree.parse(report_path).find(".//failure")
    if failure is None:
        return False
    location = failure.text.splitlines()[-1]
    return location.startswith("tests") and location.endswith(": AssertionError")


def detect_fault(directory, fault):
    """Whether `fault.test_id` fails with `fault` applied. If not, print pytest's output."""
    path = directory / fault.path
    source, is_compiled = path.read_text("utf-8"), fault.path.startswith(KERNELS)
    path.write_text(source.replace(fault.original, fault.replacement), "utf-8")
    if is_compiled:
        build_kernels(directory)
    process = run_tests(directory, fault.test_id)
    path.write_text(source, "utf-8")
    if is_compiled:
        build_kernels(directory)
    is_caught = process.returncode == 1 and has_failed_assertion(directory / "report.xml")
    if not is_caught:
        print(process.stdout.decode())
    return is_caught


def main():
    for name, fault in FAULTS.items():
        if (ROOT / fault.path).read_text("utf-8").count(fault.original) != 1:
            sys.exit(f"The patch for '{name}' no longer applies to {fault.path}.")
    caught_count = 0
    with TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        copy_project(directory)
        build_kernels(directory)
        process = run_tests(directory, *sorted({fault.test_id for fault in FAULTS.values()}))
        if process.returncode:
            sys.exit(f"{process.stdout.decode()}\nA test fails with no fault planted.")
        for name, fault in FAULTS.items():
            is_caught = detect_fault(directory, fault)
            caught_count += is_caught
            _, test_name = fault.test_id.split("::")
            print(f"{'caught' if is_caught else 'MISSED'} by {test_name}: {name}", flush=True)
    print(f"{caught_count} of {len(FAULTS)} faults caught.")
    sys.exit(len(FAULTS) - caught_count)


if __name__ == "__main__":
    main()
