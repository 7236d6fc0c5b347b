"""The tables in tests/data, each as a fresh frame."""

from pathlib import Path

import numpy as np
import pandas as pd


def load(name):
    return pd.read_csv(Path(__file__).parent / "data" / f"{name}.csv")


def pima():
    data = load("pima")
    return data.assign(type=(data["type"] == "Yes").astype(int))


def uscrime():
    data = load("uscrime").rename(columns={"M.F": "MF"})
    return data.apply(lambda column: column if column.name == "So" else np.log(column))
