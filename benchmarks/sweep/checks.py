"""Run the steps of one case, and sort what happens to each."""

import time
import traceback
import warnings
from typing import NamedTuple

import numpy as np

import statsmodels_ic as ic


class Outcome(NamedTuple):
    """`kind` is passed, refused, disagreed, raised, or skipped if statsmodels itself failed."""

    case: str
    step: str
    kind: str
    error: str
    seconds: float


class DisagreementError(Exception):
    """Our answer is not that of plain statsmodels."""


class NoReferenceError(Exception):
    """Plain statsmodels gives nothing to check against."""


def plain(call, *arguments, **options):
    """A call into statsmodels alone, whose failure is not ours."""
    try:
        return call(*arguments, **options)
    except ic.ICError:
        raise
    except Exception as error:
        raise NoReferenceError(repr(error)) from error


def agree(what, ours, theirs, tolerance):
    """Compare wherever statsmodels' value is finite."""
    ours, theirs = np.asarray(ours, dtype=float), np.asarray(theirs, dtype=float)
    wrong = np.isfinite(theirs) & ~(np.abs(ours - theirs) <= tolerance)
    if wrong.any():
        raise DisagreementError(f"{what}: {ours[wrong][:4]}, but plainly {theirs[wrong][:4]}")


def at_least(what, ours, theirs, tolerance=0.01):
    if ours < theirs - tolerance:
        raise DisagreementError(f"{what}: {ours} is below {theirs}")


def run_case(case):
    """Run each of `case.steps()`. Later steps may need earlier ones, so a skip ends the case."""
    outcomes = []
    for step in case.steps():
        kind, error, start = "passed", "", time.process_time()
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                step()
        except NoReferenceError as cause:
            kind, error = "skipped", str(cause)
        except ic.ICError as cause:
            kind, error = "refused", str(cause)
        except DisagreementError as cause:
            kind, error = "disagreed", str(cause)
        except Exception:
            kind, error = "raised", traceback.format_exc(limit=-4)
        outcomes.append(Outcome(case.name, step.__name__, kind, error, time.process_time() - start))
        if kind != "passed" and step.__name__ in case.needed:
            break
    return outcomes
