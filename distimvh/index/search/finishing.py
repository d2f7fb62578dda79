"""The last stage of a search whose queries may each keep another number of hits."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from distimvh.index.candidates import Candidates, Queries
from distimvh.index.search.query_items import QueryItems
from distimvh.runners import Runner


class Finisher(ABC):
    """Turns a batch's candidates into its hits, and may search again for that. A finisher is pickled into tasks.

    Unlike a refiner, a finisher gets the whole batch, with the items of exactly those queries.
    """

    @abstractmethod
    def finish(
        self, found: Candidates, queries: Queries, items: QueryItems | None, runner: Runner, warn: Callable[[str], None]
    ) -> Candidates: ...

    @property
    @abstractmethod
    def can_travel(self) -> bool:
        """Whether this finisher works in another process: false if it reads arrays that only this process holds."""
