"""What a search found and how well it did, as a table or as JSON lines."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass

from caffe_cli import terminal


@dataclass(frozen=True, slots=True)
class Match:
    image: str
    distance: int | float
    """A whole number of bits, or the distance between features."""
    label: str | None = None

    @property
    def distance_text(self) -> str:
        return str(self.distance) if isinstance(self.distance, int) else f"{self.distance:.3f}"


@dataclass(frozen=True)
class Answer:
    query: str
    label: str | None
    matches: Sequence[Match]


def print_table(answers: Sequence[Answer]) -> None:
    columns = 4 if answers[0].label is None else 5
    rows = [
        (answer.query if rank == 1 else "", rank, match.distance_text, match.image, _verdict(answer, match))[:columns]
        for answer in answers
        for rank, match in enumerate(answer.matches, 1)
    ]
    terminal.table(("Query", ">Rank", ">Distance", "Image", "Label")[:columns], rows)


def print_json(answers: Sequence[Answer]) -> None:
    for answer in answers:
        nearest = [{"image": each.image, "distance": each.distance, **_label(each.label)} for each in answer.matches]
        print(json.dumps({"query": answer.query, **_label(answer.label), "nearest": nearest}))


def print_scores(answers: Sequence[Answer], as_json: bool) -> None:
    import torch

    from caffe_binary_hash.scoring import mean_average_precision, precision

    relevant = torch.tensor([[match.label == answer.label for match in answer.matches] for answer in answers])
    queries, k = relevant.shape
    scores = {"precision": precision(relevant), "mAP": mean_average_precision(relevant)}
    if as_json:
        print(json.dumps({"queries": queries, "k": k, **scores}))
    else:
        listed = ", ".join(f"{name} at {k} is {100 * score:.2f} %" for name, score in scores.items())
        terminal.show(f"Over {queries:,} {'query' if queries == 1 else 'queries'}, {listed}", style="bold")
    if own := sum(map(_finds_itself, answers)):
        terminal.warn(f"{own:,} of the queries are in the index and found themselves, which flatters these scores")


def _finds_itself(answer: Answer) -> bool:
    query = os.path.abspath(answer.query)
    return any(os.path.abspath(match.image) == query for match in answer.matches)


def _verdict(answer: Answer, match: Match) -> str | None:
    return match.label if match.label == answer.label else f"{match.label}, not {answer.label}"


def _label(label: str | None) -> dict[str, str]:
    return {} if label is None else {"label": label}
