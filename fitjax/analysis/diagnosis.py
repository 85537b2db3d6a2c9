"""`Diagnosis`: a verdict, with its evidence in words."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fitjax.analysis import verdict as rule
from fitjax.analysis.verdict import Curves, Difference, HeldOut, Measures
from fitjax.wording import number

FLAT_ACCURACY = 0.03
CURVES_ALONE = (
    "Curves alone cannot tell an underfit from a good fit or from data with no signal: all three "
    "are flat. A Keras log's training loss also includes dropout, and both its losses include "
    "penalties, so the gap between them was not used."
)


@dataclasses.dataclass(frozen=True, repr=False)
class Diagnosis:
    """What `diagnose` returns. Print it to read it.

    Attributes:
        verdict: `diverged`, `inconclusive`, `still_improving`, `no_signal`, `overfit`, `underfit`
            or `good_fit`.
        reason: What decided it: `loss`, `rows`, `curves`, `signal`, `gain`, `rise`, `trend`,
            `unstable`, `reference`, `gap` or `statistics`.
        headline: The verdict in a sentence.
        evidence: What it rests on, a sentence each.
        best_epoch: That of the lowest validation loss, from 1.
        weights: The verdict on the weights that were kept, which may be from before the harm.
        overconfident: Whether those weights' loss rose while their accuracy held.
        measures: The numbers in the evidence. A difference is its mean, low and high.
        checks: A warning for each check of the data that found something.
        advice: What to do next.
        command: That, to paste: for the shell or for Python, whichever made the run.
        subject: For a study, the setting that was diagnosed.
        winner: That of the best setting, where `compare` or `ablate` judged another.
    """

    verdict: str
    reason: str
    headline: str
    evidence: list[str]
    best_epoch: int | None = None
    weights: str | None = None
    overconfident: bool = False
    measures: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    checks: Mapping[str, str] = dataclasses.field(default_factory=dict)
    advice: str = ""
    command: str = ""
    subject: str = ""
    winner: "Diagnosis | None" = None

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "Diagnosis":
        return cls(**{**saved, "winner": saved["winner"] and cls.from_dict(saved["winner"])})

    def __repr__(self) -> str:
        subject = f" ({self.subject})" if self.subject else ""
        lines = [f"{self.verdict}{subject}: {self.headline}", *(f"  {s}" for s in self.evidence)]
        if self.winner:
            lines.append(f"{self.winner.verdict} ({self.winner.subject}): {self.winner.headline}")
        lines += [f"Check: {warning}" for warning in self.checks.values()]
        return "\n".join([*lines, self.advice, f"  {self.command}"]).rstrip()


def judge(curves: Curves, held_out: HeldOut | None, knows_nothing: float | None) -> Diagnosis:
    """The verdict and its evidence.

    Args:
        curves: Their validation losses are empty if no rows were held out.
        held_out: None where only the curves are known.
        knows_nothing: The loss of an untrained model, if that is known.
    """
    if epoch := rule.divergence(curves.train, knows_nothing):
        last = curves.train[-1]
        ending = f"at {number(last)}" if np.isfinite(last) else "beyond any number"
        return diverged(curves.epoch(epoch - 1), f"The training loss ended {ending}.")
    if not len(curves.validation):
        evidence = [f"The training loss ended at {number(curves.train[-1])}, which cannot show it."]
        return Diagnosis(
            "inconclusive", "rows", "No rows were held out to judge the fit.", evidence
        )

    if not np.isfinite(curves.validation[-1]):
        last_finite = int(np.flatnonzero(np.isfinite(curves.validation)).max(initial=-1))
        return diverged(curves.epoch(last_finite + 1), "The validation loss is no longer finite.")

    with np.errstate(invalid="ignore", over="ignore"):
        measures = rule.measure(curves, held_out)
    verdict, reason = rule.decide(curves, held_out, measures)
    weights = verdict if held_out else None
    if held_out and reason == "rise" and curves.restores:
        weights = rule.judge_weights(held_out, measures)[0]
    is_calm = curves.accuracy is not None and (
        curves.accuracy[curves.best_epoch - 1] - curves.accuracy[-1] < FLAT_ACCURACY
    )
    overconfident = bool(reason == "rise" and not curves.restores and is_calm)
    evidence = list(_trend(curves, measures, reason))
    if overconfident and curves.accuracy is not None:
        first, last = (number(curves.accuracy[i], 2) for i in (curves.best_epoch - 1, -1))
        evidence.append(
            f"Accuracy hardly moved ({first} to {last}), so the harm is overconfidence, which "
            "temperature scaling (the calibrate option) lessens."
        )
    evidence += (
        _standing(curves, held_out, measures, verdict, reason, weights)
        if held_out
        else [CURVES_ALONE]
    )
    return Diagnosis(
        verdict=verdict,
        reason=reason,
        headline=_headline(curves, measures, verdict, reason),
        evidence=evidence,
        best_epoch=int(curves.epoch(curves.best_epoch - 1)),
        weights=weights,
        overconfident=overconfident,
        measures=measures._asdict(),
    )


def diverged(epoch: int, evidence: str) -> Diagnosis:
    return Diagnosis("diverged", "loss", f"Training blew up in epoch {epoch}.", [evidence])


def _headline(curves: Curves, measures: Measures, verdict: str, reason: str) -> str:
    reference = f"the {measures.reference} reference"
    return {
        (
            "overfit",
            "rise",
        ): f"The network overfits after epoch {curves.epoch(curves.best_epoch - 1)}.",
        ("overfit", "reference"): f"The network overfits: {reference} beats it on new rows.",
        (
            "underfit",
            "reference",
        ): f"The network underfits: {reference} beats even its training loss.",
        ("good_fit", "reference"): "The network fits well: no overfitting or underfitting shows.",
        ("still_improving", "gain"): "The network was still improving when training ended.",
        ("no_signal", "signal"): "No model finds a signal in this data.",
        ("inconclusive", "rows"): "Too few rows were held out to judge the fit.",
        ("inconclusive", "signal"): "These rows cannot tell a faint signal from none.",
        (
            "inconclusive",
            "trend",
        ): "These rows cannot tell whether the validation loss still moves.",
        ("inconclusive", "reference"): f"These rows cannot tell whether {reference} is better.",
        ("inconclusive", "gap"): "The network does no worse than the references, but may overfit.",
        (
            "inconclusive",
            "unstable",
        ): "Even the training loss rises or jumps about: training is unstable.",
        ("inconclusive", "curves"): "The curves show no clear trend, and cannot show more.",
    }[verdict, reason]


def _trend(curves: Curves, measures: Measures, reason: str) -> Iterator[str]:
    best, fifth = curves.best_epoch - 1, rule.last_fifth(curves)
    if reason == "gain" or (reason == "trend" and measures.gain.mean > measures.rise.mean):
        yield (
            f"Since epoch {curves.epoch(-1 - fifth)}, the validation loss fell by "
            f"{_amount(measures.gain)}, to {number(curves.validation[-1], 3)}."
        )
    elif measures.rise.mean > 0:
        train = curves.train[[best, -1]]
        yield (
            f"The validation loss was lowest in epoch {curves.epoch(best)} "
            f"({number(curves.validation[best], 3)}), and had risen by {_amount(measures.rise)} in "
            f"epoch {curves.epoch(-1)}. The training loss went from {number(train[0], 3)} to "
            f"{number(train[1], 3)}."
        )
    else:
        yield f"The validation loss was lowest at the end ({number(curves.validation[-1], 3)})."


def _standing(
    curves: Curves, held_out: HeldOut, measures: Measures, verdict: str, reason: str, weights: Any
) -> Iterator[str]:
    assert measures.shortfall is not None and measures.gap is not None
    losses = {
        rule.NETWORK: held_out.network,
        **held_out.references,
        "a constant": held_out.constant,
    }
    scores = ", ".join(f"{name} {number(each.mean(), 3)}" for name, each in losses.items())
    yield f"Loss on {len(held_out.network):,} held-out rows: {scores}."
    if reason == "signal":
        name, lead = max(measures.signal.items(), key=lambda item: item[1].mean)
        yield f"The best of those, {name}, leads the constant by {_amount(lead)}."
    elif reason == "reference" and verdict != "good_fit":
        mean, low, high = measures.shortfall
        standing = (
            f"behind by {_amount(measures.shortfall)}"
            if mean > 0
            else f"ahead by {_amount(Difference(-mean, -high, -low))}"
        )
        train_loss = number(held_out.train_loss, 3)
        yield f"The network is {standing}, and its own training loss is {train_loss}."
    elif reason == "gap":
        yield (
            f"Its training loss is lower by {_amount(measures.gap)}. A gap alone is no harm, but "
            "one this wide often means that more rows or a regulariser would help."
        )
    elif verdict == "good_fit":
        if measures.shortfall.low > 0:
            behind = _amount(measures.shortfall)
            yield f"The {measures.reference} reference is a little better, by {behind}."
        unseen = {"a rise of": measures.rise, "a reference better by": measures.shortfall}
        missed = [f"{what} up to {number(d.high, 2)}, " for what, d in unseen.items() if d.high > 0]
        pattern = f"{'or ' * bool(missed)}a pattern that none of these models finds"
        yield f"This could have missed {''.join(missed)}{pattern}."
    elif reason == "rise":
        kept = {
            "good_fit": "are fine",
            "inconclusive": "avoid that rise",
            "overfit": "overfit too, as a reference beats them",
            "underfit": "underfit, as a reference beats them",
        }[weights]
        yield (
            f"The restored weights, of epoch {curves.kept_epoch}, {kept}."
            if curves.restores
            else "Without early stopping, the last epoch's weights were kept, so they overfit."
        )


def _amount(difference: Difference) -> str:
    mean, low, high = (number(value, 2) for value in difference)
    return mean if np.isnan(difference.low) else f"{mean} (95% interval {low} to {high})"
