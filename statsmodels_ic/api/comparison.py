"""The result of `compare` and of `search`."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from .. import averaging, storage
from ..data.formula import caller
from ..errors import ICError, ICWarning, UnsupportedModelError
from ..numerics.tolerances import SAME_SHARE
from ..priors import ModelPrior, Prior
from ..report.summary import Summary
from ..selection import bayes_factors, views
from ..selection.labels import checked_labels
from ..selection.listed import StackedRanking
from ..selection.model_space import PRINTED_ROWS
from ..selection.ranking import Ranking
from ..selection.sensitivity import sensitivity
from . import tables
from .figures import Figures


class Comparison:
    """Models of the same observations, ranked and weighed.

    `statsmodels_ic.compare` and `statsmodels_ic.search` make one. Indexing by name gives a
    model's statsmodels result; iterating gives the names in the table, best first.
    """

    __module__ = "statsmodels_ic"  # pickles name no internal module

    def __init__(self, ranking: Ranking) -> None:
        self._ranking = ranking

    @property
    def criterion(self) -> str:
        """The criterion on which the models are ranked."""
        return self._ranking.scoring.criterion

    @property
    def prior(self) -> Prior:
        """The prior on parameters behind ``bic_laplace``."""
        return self._ranking.scoring.parameter_prior

    @property
    def model_prior(self) -> ModelPrior | Mapping[str, float]:
        """The prior on models behind the weights."""
        return self._ranking.model_prior

    @property
    def c_hat(self) -> float | None:
        """The overdispersion behind QAIC and QAICc, given or estimated; otherwise None."""
        return self._ranking.c_hat

    @property
    def n_models(self) -> int:
        """How many models were weighed. After a search the table lists only the best."""
        return self._ranking.n_models

    @property
    def how(self) -> str:
        """How the models were weighed: ``"given"``, ``"enumerated"`` or ``"sampled"``."""
        return self._ranking.how

    @property
    def notes(self) -> tuple[str, ...]:
        """Remarks on the whole set. Those on one model are in the table."""
        return self._ranking.notes

    @property
    def weights(self) -> pd.Series:
        """The table's ``weight`` column, without the cost of its other columns."""
        return self._ranking.weights().copy()

    @property
    def table(self) -> pd.DataFrame:
        """One row a model, by falling weight (by rising ``cv`` under that), at full precision.

        ``delta`` is the ranking criterion less its lowest value. It leaves out the model prior,
        so under a prior that is not uniform the first row's need not be 0.
        """
        return self._table.copy()

    @property
    def pointwise(self) -> pd.DataFrame:
        """Under ``cv``, the held-out log densities: a column for each row of `table`."""
        if not isinstance(ranking := self._ranking, StackedRanking):
            raise UnsupportedModelError("Only cv has held-out densities. Use .rank('cv') first.")
        densities = ranking.held_out.values[:, ranking.places(ranking.listed.models)]
        return pd.DataFrame(densities, ranking.held_out.labels, ranking.listed.names)

    @property
    def best(self) -> Any:
        """The fitted result with the most weight, or with the lowest ``cv``."""
        return self._ranking.space.fit(self._ranking.listed.models[0])

    @property
    def inclusion(self) -> pd.Series:
        """By term, highest first: the posterior inclusion probability, or the summed weight.

        A summed AIC or AICc weight is not a probability: pure noise scores about 0.35.
        """
        return self._ranking.sorted_inclusion()

    @property
    def inclusion_error(self) -> pd.Series:
        """The Monte Carlo standard error of `inclusion`: zero unless the models were sampled."""
        return self._ranking.inclusion_error()[self.inclusion.index]

    @property
    def median_model(self) -> str:
        """The name of the model that holds just the terms whose `inclusion` is above one half."""
        return views.median_model(self._ranking)

    def __getitem__(self, name: str) -> Any:
        return self._ranking.space.fit(self._ranking.find([name])[0])

    def __len__(self) -> int:
        return len(self._ranking.listed.names)

    def __iter__(self) -> Iterator[str]:
        return iter(self._ranking.listed.names)

    def __contains__(self, name: object) -> bool:
        return name in list(self)

    def rank(self, criterion: str | None = None, **options: Any) -> Comparison:
        """Rank the same models under another criterion.

        Parameters
        ----------
        criterion : str, optional
            If left out, the one that the options imply. After a search, ``"cv"`` takes the models
            that the table lists.
        **options
            ``prior``, ``model_prior``, ``c_hat``, ``method``, ``seed``, ``cv``, ``initial`` or
            ``horizon``, as in `statsmodels_ic.compare`. Those left out keep their values.

        Returns
        -------
        Comparison
        """
        return weigh(views.reranked(self._ranking, self._ranking.asked.revised(criterion, options)))

    def log_bayes_factor(self, a: str, b: str) -> float:
        """The log Bayes factor of model `a` against model `b`.

        It is the difference of their log evidence, or of -BIC/2 when ranked on ``bic``. Under a
        quasi-criterion it is that of -QBIC/2, which allows for the overdispersion or the clusters,
        and so it is under ``cv`` for clustered and HAC fits. The model prior does not enter it.
        """
        ranking = bayes_factors.on_bayes_factors(self._ranking)
        return bayes_factors.log_evidence(ranking, a) - bayes_factors.log_evidence(ranking, b)

    def evidence_ratio(self, a: str, b: str) -> float:
        """The weight of model `a` over that of model `b`, the model prior included."""
        views.require_probabilities(self._ranking, "evidence ratio")
        first, second = self._ranking.final_log_shares(self._ranking.find([a, b]))
        if first == second == -np.inf:
            raise ICError(f"Neither {a!r} nor {b!r} has any weight, so they have no ratio.")
        with np.errstate(over="ignore"):
            return float(np.exp(first - second))

    def confidence_set(self, level: float = 0.95) -> pd.DataFrame:
        """The rows of the fewest best models whose weights sum to at least `level`.

        Returns
        -------
        DataFrame
            The top of `table`.
        """
        models, held = views.holding(self._ranking, level, len(self), "confidence set")
        if held < level - SAME_SHARE:
            raise ICError(
                f"The {len(self)} listed models hold only {held:.4g} of the weight, less than "
                f"{level:g}. Search again with a larger top=, or lower the level."
            )
        return self.table.iloc[: len(models)]

    def subset(
        self, delta: float | None = None, level: float | None = None, names: Any = None
    ) -> Comparison:
        """Weigh some of the models afresh. After a search they need not be in the table.

        They keep their scores, priors and c-hat, so that their weights keep their ratios.

        Parameters
        ----------
        delta : float, optional
            Take the models whose ``delta`` is at most this.
        level : float, optional
            Or the fewest best models that hold this much of the weight.
        names : list of str, optional
            Or these models.

        Returns
        -------
        Comparison
        """
        ranking = views.subset(self._ranking, delta, level, names)
        _ = ranking.totals  # it may be refused; of any doubts the user was warned already
        return Comparison(ranking)

    def by_size(self) -> pd.DataFrame:
        """The best model of each size, whether or not the table lists it.

        Returns
        -------
        DataFrame
            By name, smallest first: the number of ``terms``, and the columns of `table` but
            ``cum_weight``.
        """
        ranking = self._ranking
        rows = ranking.listing(models := ranking.best_by_size())
        table = ranking.table(listed=rows).drop(columns="cum_weight")
        table.insert(0, "terms", ranking.space.size(models))
        return table

    def inclusion_table(self, matched: bool = False) -> pd.DataFrame:
        """The evidence for each term: how the data change the odds of the models that hold it.

        Models that are ranked on AIC or its kin are first ranked on ``bic_laplace``, or on ``qbic``
        in place of a quasi-criterion.

        Parameters
        ----------
        matched : bool
            Set the models that hold the term, and no interaction of it, against the same models
            without it. Otherwise all that hold it are set against all the rest.

        Returns
        -------
        DataFrame
            By term, strongest first: the ``prior`` and ``posterior`` probability of the models
            that hold it, and the ``log_bayes_factor``, which is NaN if all of them do.
        """
        return bayes_factors.inclusion_table(self._ranking, matched)

    def sensitivity(self, of: str = "weights") -> pd.DataFrame:
        """The weights under each criterion and over a range of prior scales.

        Every column has this comparison's `model_prior`.

        Parameters
        ----------
        of : {"weights", "inclusion"}
            Whether the rows are the table's models, or the terms.

        Returns
        -------
        DataFrame
            The columns are the criteria, then the priors,
            from a quarter to four times the present scale; ``attrs["scales"]`` maps those columns
            to their factors. Under QAIC(c) the values of c-hat take the priors' place. A column
            that cannot be had is NaN, with the reason in ``attrs["notes"]``.
        """
        return sensitivity(self._ranking, of=of)

    def average(
        self,
        conditional: bool = False,
        *,
        share: float = 0.99,
        standardize: bool = False,
        weights: Any = None,
    ) -> averaging.Average:
        """Average coefficients and predictions over the models, by their weights.

        Parameters
        ----------
        conditional : bool
            Average each coefficient over only the models that hold it, not as zero elsewhere.
        share : float
            The weight that the best models must cover, where a large search takes them one by one.
        standardize : bool
            Give the coefficients of the same models with numeric predictors centred and scaled.
        weights : dict, Series or array_like, optional
            Your own weights, by model name or in the order of the table. They are scaled to sum
            to 1, and a model that is not named gets none.

        Returns
        -------
        Average
            With ``params``, ``bse``, ``conf_int``, ``predict``, ``get_prediction``,
            ``forecast`` and ``summary``.
        """
        options: dict[str, Any] = {"standardize": standardize, "weights": weights}
        return averaging.average(self._ranking, conditional, share, **options)

    def summary(
        self,
        *,
        top: int | None = None,
        digits: int = 3,
        columns: Sequence[str] | None = None,
        style: str = "models",
        inclusion: bool = True,
        labels: Mapping[str, str] | None = None,
    ) -> Summary:
        """Tabulate the models for a reader.

        Parameters
        ----------
        top : int, optional
            How many models to show; by default all those of `table`.
        digits : int
            Decimals.
        columns : list of str, optional
            Any columns of `table`, and ``"r2"``, ``"r2_nagelkerke"`` or ``"log_bf"``.
        style : {"models", "terms"}
            ``"terms"`` adds a column for each term, with its coefficient or a mark.
        inclusion : bool
            Whether, after a search, a second table gives each term's weight.
        labels : dict, optional
            What to call variables, terms, models and headers. A key that no table or plot of
            these models and their data could use is an error.

        Returns
        -------
        Summary
            With ``as_text()``, ``as_html()``, ``as_latex()`` and ``as_markdown()``.
        """
        words = checked_labels(self._ranking, labels)
        return tables.summarise(self._ranking, top, digits, columns, style, words, inclusion)

    def plot(
        self,
        kind: str = "weights",
        ax: Any = None,
        *,
        labels: Mapping[str, str] | None = None,
        **options: Any,
    ) -> Any:
        """Draw the comparison.

        Parameters
        ----------
        kind : str
            Which plot. The manual's page on reporting lists them, with their options.
        ax : matplotlib.axes.Axes, optional
        labels : dict, optional
            As in `summary`.

        Returns
        -------
        matplotlib.axes.Axes
        """
        words = checked_labels(self._ranking, labels)
        return Figures(self._ranking, ax, words, self.average).draw(kind, options)

    def __getstate__(self) -> dict[str, Any]:
        state = storage.dump(self._ranking)
        table = vars(self).get("_table")
        return state | {"table": None if table is None else table.to_dict("list")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._ranking = storage.restore(state)
        if state["table"] is not None:
            self._table = pd.DataFrame(state["table"], self._ranking.listed.names)

    def __copy__(self) -> Comparison:
        return Comparison(self._ranking)

    def __deepcopy__(self, memo: dict[int, Any]) -> Comparison:
        twin = Comparison(self._ranking)
        with suppress(Exception):  # statsmodels cannot copy every fit, and a ranking never changes
            twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin

    def __repr__(self) -> str:
        return self.summary(top=PRINTED_ROWS).as_text()

    def _repr_html_(self) -> str:
        return self.summary(top=PRINTED_ROWS).as_html()

    @cached_property
    def _table(self) -> pd.DataFrame:
        return self._ranking.table()


def weigh(ranking: Ranking) -> Comparison:
    """Weigh the models now, and warn the user of any doubts."""
    if doubts := ranking.doubts():
        warnings.warn(" ".join(doubts), ICWarning, stacklevel=caller()[1])
    return Comparison(ranking)


def load(path: Any) -> Comparison | averaging.Average:
    """Open a pickled `Comparison` or `Average`, from this release or an earlier one.

    Load only files that you trust: like any pickle, a file can run code as it is read.

    Parameters
    ----------
    path : str, path or binary file

    Returns
    -------
    Comparison or Average
        One from release 0.1.0 is weighed again, from its fits and options.

    Raises
    ------
    ICError
        If the file holds something else, is damaged, or is of a newer format.
    """
    found = storage.read(path)
    if isinstance(found, storage.Record):
        if type(found).__name__ == "Comparison":
            return Comparison(storage.from_format_1(vars(found)["_ranking"]))
        ranking, conditional, share = found.arguments
        return averaging.Average(storage.from_format_1(ranking), conditional, share)
    if not isinstance(found, Comparison | averaging.Average):
        raise ICError(f"{path} holds a {type(found).__name__}, not a Comparison or an Average.")
    return found
