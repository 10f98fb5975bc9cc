"""Write one simulated study with λ = 1 in the layouts of jsPsych, PsychoPy and oTree."""

import csv
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import expit

DIRECTORY = Path(__file__).parent
PARTICIPANT_COUNT, TRIAL_COUNT, LAM, REPORT_NOISE = 8, 6, 1.0, 0.15


class Trial(NamedTuple):
    chip: str
    llr: float
    report: int


def simulate_trials(rng):
    is_red = rng.random(TRIAL_COUNT) < rng.choice([0.3, 0.7])
    llrs = np.where(is_red, 1, -1) * np.log(7 / 3)
    log_odds = llrs.cumsum() / (1 + LAM) + rng.normal(0, REPORT_NOISE, TRIAL_COUNT)
    return [
        Trial("red" if llr > 0 else "blue", round(float(llr), 6), round(100 * probability))
        for llr, probability in zip(llrs, expit(log_odds), strict=True)
    ]


def write_rows(path, rows, encoding="utf-8", quoting=csv.QUOTE_MINIMAL):
    path.parent.mkdir(exist_ok=True)
    headers = list(dict.fromkeys(header for row in rows for header in row))
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, headers, quoting=quoting, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def create_jspsych_rows(trials):
    keyboard = {"trial_type": "html-keyboard-response"}
    screens = [keyboard | {"stimulus": "<p>Press any key,\nthen wait.</p>", "response": "f"}]
    for trial in trials:
        slider = {"stimulus": f'<img src="{trial.chip}.png">', "response": trial.report}
        screens += [
            keyboard | {"stimulus": "+", "response": "null"},
            slider | {"trial_type": "html-slider-response", "chips": json.dumps([trial.chip])},
        ]
    screens.append({"trial_type": "survey-text", "response": json.dumps({"Q0": "None, thanks"})})
    return [{"trial_index": index} | screen for index, screen in enumerate(screens)]


def create_psychopy_rows(participant, trials):
    loop_rows = [
        {"llr": trial.llr, "trials.thisN": index, "slider.response": float(trial.report)}
        for index, trial in enumerate(trials)
    ]
    rows = [{"instructions.keys": "['space']"}, *loop_rows, {"thanks.keys": "['return']"}]
    empty_row = dict.fromkeys((header for row in rows for header in row), "")
    session = {"participant": participant, "expName": "urns", "": ""}  # a trailing empty column
    return [empty_row | row | session for row in rows]


def create_otree_row(participant, trials):
    row = {"participant.code": participant, "session.code": "synthetic"}
    for number, trial in enumerate(trials, 1):
        row |= {
            f"urns.{number}.player.chip": trial.chip,
            f"urns.{number}.player.guess": trial.report,
            f"urns.{number}.player.payoff": 0,
            f"urns.{number}.subsession.round_number": number,
        }
    return row


def write_exports():
    rng = np.random.default_rng(1)
    study = {f"p{index + 1}": simulate_trials(rng) for index in range(PARTICIPANT_COUNT)}
    for participant, trials in study.items():
        name = f"{participant}.csv"
        write_rows(DIRECTORY / "jspsych" / name, create_jspsych_rows(trials), quoting=csv.QUOTE_ALL)
        psychopy_rows = create_psychopy_rows(participant, trials)
        write_rows(DIRECTORY / "psychopy" / name, psychopy_rows, encoding="utf-8-sig")
    write_rows(DIRECTORY / "otree.csv", [create_otree_row(*item) for item in study.items()])


if __name__ == "__main__":
    write_exports()
