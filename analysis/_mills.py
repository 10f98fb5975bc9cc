"""The published values of Mills et al. (2023)."""

import pandas as pd

TABLE_2 = pd.Series(
    {
        "avg_correct": 0.714,
        "correct": 0.713,
        "response_probability": 0.709,
        "avg_response_probability": 0.633,
        "difference": 0.296,
        "max_probability": 0.287,
        "entropy": -0.286,
        "ratio": 0.272,
    }
)
