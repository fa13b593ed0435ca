"""What a search found, as a table or as JSON lines."""

import json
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


def _verdict(answer: Answer, match: Match) -> str | None:
    return match.label if match.label == answer.label else f"{match.label}, not {answer.label}"


def _label(label: str | None) -> dict[str, str]:
    return {} if label is None else {"label": label}
