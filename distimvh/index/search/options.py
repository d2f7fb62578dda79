"""The options of `Index.search` and `Index.within`: which of them go together, and which plan they call for."""

from typing import Any, NamedTuple

from distimvh.errors import InputError
from distimvh.index.handle import Handle
from distimvh.index.search.capped_joins import plan_capped_join
from distimvh.index.search.joins import plan_near
from distimvh.index.search.last_plan import remembered
from distimvh.index.search.plan import Plan, Request, plan_nearest, plan_within
from distimvh.results.hits import Matches

_DEFAULT_RADIUS = 2


class SearchOptions(NamedTuple):
    """The options of a search for the k nearest rows, or for hard negatives, as the user gave them."""

    k: int
    rerank: int | None = None
    probes: int | None = None
    recall: float | None = None
    per: str | None = None
    positive: str | None = None
    margin: float | None = None

    def plan(self, handle: Handle, request: Request) -> Plan[Any]:
        return remembered(self._new_plan, self, handle, request)

    def _new_plan(self, handle: Handle, request: Request) -> Plan[Any]:
        k, rerank, probes, recall, per, positive, margin = self
        if positive is None:
            if margin is not None:
                raise InputError("--margin (margin=) counts from a query's positives; give --positive (positive=) too")
            return plan_nearest(handle, request, k, rerank=rerank, probes=probes, per=per, recall=recall)
        if unused := [name for name in ("rerank", "probes", "per") if getattr(self, name) is not None]:
            raise InputError(f"--positive (positive=) does not go with --{unused[0]} ({unused[0]}=); leave that out")
        from distimvh.index.search.negatives import plan_negatives

        return plan_negatives(handle, request, k, positive, 0 if margin is None else margin, recall)

    @property
    def record(self) -> dict[str, Any]:
        """The options as a job's folder records them."""
        return _without_unset(self._asdict(), "positive", "margin")


class LookupOptions(NamedTuple):
    """The options of a lookup within a Hamming radius or a distance, as the user gave them."""

    radius: int | None
    max_distance: float | None
    k: int | None
    recall: float | None
    max_matches: int

    def plan(self, handle: Handle, request: Request) -> Plan[Matches]:
        radius, max_distance, k, recall, max_matches = self
        if max_distance is None:
            if k is not None:
                raise InputError("k= caps a join by max_distance=, and not a radius lookup; leave it out")
            if recall is not None:
                raise InputError("a radius lookup is exact; recall= goes with max_distance=")
            if isinstance(radius, float) and not radius.is_integer():
                raise InputError(
                    f"radius must be a whole number of bits, not {radius}; "
                    "for a distance between vectors, pass max_distance="
                )
            return plan_within(handle, request, self._radius, max_matches)
        if radius is not None:
            raise InputError(f"give one of radius= and max_distance=, not both; got {radius!r} and {max_distance!r}")
        if k is not None:
            return plan_capped_join(handle, request, max_distance, k, recall, max_matches)
        return plan_near(handle, request, max_distance, recall, max_matches)

    @property
    def record(self) -> dict[str, Any]:
        """The options as a job's folder records them."""
        options = {"radius": self._radius, "max_distance": self.max_distance, "recall": self.recall, "k": self.k}
        return _without_unset(options, "k")

    @property
    def _radius(self) -> int:
        return _DEFAULT_RADIUS if self.radius is None else self.radius


def _without_unset(options: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None or name not in names}
