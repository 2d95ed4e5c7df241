"""Kubernetes labels and taints."""

import re
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from cluster.spec.fields import DNS_NAME, LABEL_VALUE, from_text, invalid, matching

_KEY = rf"({DNS_NAME}/)?{LABEL_VALUE}"
_TAINT = re.compile(
    rf"(?P<key>{_KEY})(=(?P<value>({LABEL_VALUE})?))?"
    r":(?P<effect>NoSchedule|PreferNoSchedule|NoExecute)",
    re.ASCII,
)


@dataclass(frozen=True)
class Taint:
    key: str
    value: str
    effect: str


def _taint(text: str) -> Taint:
    taint = _TAINT.fullmatch(text)
    if taint is None:
        raise invalid(
            f"{text!r} is not a taint.",
            "Write `key=value:Effect`, with NoSchedule, PreferNoSchedule or NoExecute.",
        )
    return Taint(taint["key"], taint["value"] or "", taint["effect"])


def _one_per_key(taints: tuple[Taint, ...]) -> tuple[Taint, ...]:
    if len({taint.key for taint in taints}) < len(taints):
        raise invalid("has two taints with one key.", "Talos holds one taint per key; drop one.")
    return taints


_LabelKey = Annotated[str, matching(_KEY, "a label key", "`prefix/name` or `name`", "a.io/tier")]
_LabelValue = Annotated[
    str,
    matching(f"({LABEL_VALUE})?", "a label value", "letters, digits, `-`, `_` and `.`", "fast"),
    BeforeValidator(lambda value: "" if value is None else value),
]
Labels = dict[_LabelKey, _LabelValue]
Taints = Annotated[
    tuple[Annotated[Taint, from_text(_taint, "dedicated=ai:NoSchedule")], ...],
    AfterValidator(_one_per_key),
]
