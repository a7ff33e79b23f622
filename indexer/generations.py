"""Manage the indices behind one alias. Each role is an alias, so roles change atomically.

    faq                      the live index
    faq-esrerank-previous    its predecessor, for `rollback`
    faq-esrerank-building    the index that a run is loading

The last alias is also the lock: it is a write alias, which the engine allows on only one index. An
index with no alias never gets one again, and no name is reused, so deleting such an index is safe.
A run that has lost the lock has lost its index, and so can neither write nor swap.

Every request names `faq` or `faq-esrerank-*`. OpenSearch's security plugin treats a request that
names no index, such as `GET /_alias/faq`, as one for all indices.
"""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from elastic_transport import TransportError
from elasticsearch import (
    ApiError,
    AuthorizationException,
    BadRequestError,
    Elasticsearch,
    NotFoundError,
)

from esrerank.dsl.values import Json
from esrerank.errors import BusyError, EngineError, RefusedError
from esrerank.settings import check_index_name

INDEX_FORMAT = 3
MAX_DESCRIBE_ATTEMPTS = 10
POLL_INTERVAL_SECONDS = 0.5
HEARTBEAT_INTERVAL_SECONDS = 3.0
HEARTBEAT_TIMEOUT_SECONDS = 15.0  # measured on the waiting run's own clock


class Generation(NamedTuple):
    """The index that one run built."""

    name: str
    aliases: dict[str, Json]
    meta: Json  # the mapping's `_meta.esrerank`
    mappings: Json
    is_closed: bool


class AliasState(NamedTuple):
    """The generations of one alias, by role."""

    live: Generation | None = None
    previous: Generation | None = None
    building: Generation | None = None
    generations: tuple[Generation, ...] = ()  # all of them, with or without a role

    @property
    def unused_names(self) -> list[str]:
        """The names of the generations that have no alias at all."""
        return [generation.name for generation in self.generations if not generation.aliases]


class LockLostError(Exception):
    """Another run took the lock or changed the live index, so this run must start again."""


class Generations:
    """The operations on the indices behind `alias`."""

    def __init__(self, client: Elasticsearch, alias: str) -> None:
        check_index_name(alias)
        self.alias = alias
        self._client, self._indices = client, client.indices
        # A change may have been applied even if its response is lost.
        self._indices_without_retries = client.options(max_retries=0).indices
        self._prefix = f"{alias}-esrerank"
        self._previous_alias = f"{self._prefix}-previous"
        self._building_alias = f"{self._prefix}-building"

    def fetch_state(self) -> AliasState:
        """Return a consistent view of the generations, or refuse an alias that is not ours."""
        generations = []
        for name, index in self._describe_indices().items():
            meta = index["mappings"].get("_meta", {}).get("esrerank", {})
            # A user's copy of a generation has the same metadata, but another name.
            if (meta.get("alias"), meta.get("index")) == (self.alias, name):
                is_closed = "verified_before_close" in index["settings"]["index"]
                generations.append(
                    Generation(name, index["aliases"], meta, index["mappings"], is_closed)
                )
            elif name == self.alias or self.alias in index["aliases"]:
                kind = "an index" if name == self.alias else f"an alias of {name}, an index"
                raise RefusedError(
                    f"{self.alias} is {kind} that esrerank did not make: choose another --index"
                )
        by_alias = {alias: each for each in generations for alias in each.aliases}
        return AliasState(
            by_alias.get(self.alias),
            by_alias.get(self._previous_alias),
            by_alias.get(self._building_alias),
            tuple(generations),
        )

    def wait_until_unlocked(self, deadline: float) -> AliasState:
        """Wait until no run holds the lock, and return the state. Clean up after a dead run.

        Raises `BusyError` if a run is still alive at `deadline`, a `time.monotonic()` value.
        """
        last_seen, last_change_time = None, 0.0
        while (state := self.fetch_state()).building:
            now = time.monotonic()
            if state.building != last_seen:  # each heartbeat changes the metadata
                if last_seen and now > deadline:
                    raise BusyError(f"another run is building {self.alias}: try again later")
                last_seen, last_change_time = state.building, now
            elif now - last_change_time > HEARTBEAT_TIMEOUT_SECONDS:
                self._abort_build(state.building.name)
            time.sleep(POLL_INTERVAL_SECONDS)
        self._delete_indices(state.unused_names)
        return state

    @contextmanager
    def build_generation(
        self, body: Json, metadata: Json, *, expected_live: Generation | None
    ) -> Iterator[tuple[str, Json]]:
        """Create an index from `body` and `metadata`, and make it live unless the block raises.

        Yields the alias to load it through, and a dict for metadata that is known only afterwards.
        Raises `LockLostError` if another run holds the lock or has replaced `expected_live`.
        """
        now = datetime.now(UTC)
        name = f"{self._prefix}-{now:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
        identity = {
            "format": INDEX_FORMAT,
            "alias": self.alias,
            "index": name,
            "built": f"{now:%Y-%m-%dT%H:%M:%SZ}",
        }
        meta = body["mappings"].get("_meta", {}) | {"esrerank": identity | metadata}
        try:
            self._create_index(name, body["settings"], body["mappings"] | {"_meta": meta})
            with self._detect_lost_lock(name):
                if self.fetch_state().live != expected_live:
                    raise LockLostError
                final_metadata: Json = {}
                with self._send_heartbeats(name, meta):
                    yield _get_write_alias(name), final_metadata
                self._put_metadata(name, meta, final_metadata)
                self._make_live(name, self._build_unlock_actions(name))
        except BaseException:
            with suppress(ApiError, TransportError):  # the next run then cleans up
                self._abort_build(name)
            raise
        self._delete_indices(self.fetch_state().unused_names)

    def update_metadata(self, live: Generation, metadata: Json) -> None:
        """Add `metadata` to the `live` index without taking the lock.

        A run that takes the lock later sees the change. If one has taken it already, this raises
        `LockLostError`.
        """
        with suppress(AuthorizationException):  # the user has made the index read-only
            self._put_metadata(live.name, live.mappings["_meta"], metadata)
        state = self.fetch_state()
        if state.building or _get_name(state.live) != live.name:
            raise LockLostError

    def rollback(self) -> Generation:
        """Swap the previous index and the live one, and return the one that is now live."""
        previous = self.fetch_state().previous
        if previous is None:
            raise RefusedError(f"{self.alias} has no previous index to go back to")
        expected_count = previous.meta["counts"]["entries"]
        if previous.is_closed or self._client.count(index=previous.name)["count"] != expected_count:
            raise RefusedError(f"the previous index, {previous.name}, is closed or was changed")
        self._make_live(previous.name, [_build_remove_action(previous.name, self._previous_alias)])
        return previous

    def remove(self) -> None:
        """Delete the alias's generations, except those that have only a user's own alias."""
        state = self.fetch_state()
        names = [each.name for each in (state.live, state.previous, state.building) if each]
        self._delete_indices(names + state.unused_names)

    def _describe_indices(self) -> Json:
        """Retry on 404, which the engine returns if an index is deleted while it is listed."""
        patterns = [self.alias, f"{self._prefix}-*"]
        get_indices = partial(
            self._indices.get, index=patterns, ignore_unavailable=True, expand_wildcards="all"
        )
        for _ in range(MAX_DESCRIBE_ATTEMPTS - 1):
            with suppress(NotFoundError):
                return get_indices().body
        return get_indices().body

    @contextmanager
    def _detect_lost_lock(self, name: str) -> Iterator[None]:
        """Raise `LockLostError` if a request failed because another run deleted index `name`."""
        try:
            yield
        except (ApiError, EngineError) as error:
            state = self.fetch_state()
            if name not in (_get_name(state.live), _get_name(state.building)):
                raise LockLostError from error
            raise

    def _create_index(self, name: str, settings: Json, mappings: Json) -> None:
        aliases = {self._building_alias: {"is_write_index": True}, _get_write_alias(name): {}}
        try:
            self._indices_without_retries.create(
                index=name, aliases=aliases, settings=settings, mappings=mappings
            )
        except ApiError as error:
            if "more than one write index" in str(error.body):
                raise LockLostError from error
            raise

    def _put_metadata(self, name: str, meta: Json, changes: Json) -> None:
        """Send all of `meta` with `changes`, since the engine replaces `_meta` as a whole."""
        self._indices.put_mapping(index=name, meta=meta | {"esrerank": meta["esrerank"] | changes})

    def _make_live(self, name: str, release_actions: list[Json]) -> None:
        """Move the alias to index `name`, whose current role `release_actions` remove."""
        live, previous, _, _ = self.fetch_state()
        actions = list(release_actions)
        alias_options = {}
        if live:
            if previous and previous.name != name:
                actions.append(_build_remove_action(previous.name, self._previous_alias))
            actions.append(_build_remove_action(live.name, self.alias))
            actions.append({"add": {"index": live.name, "alias": self._previous_alias}})
            alias_options = live.aliases[self.alias]  # such as the user's filter
        actions.append({"add": {"index": name, "alias": self.alias, **alias_options}})
        response = self._update_aliases(actions)
        generations = self.fetch_state().generations
        if response.get("errors") or sum(self.alias in each.aliases for each in generations) != 1:
            raise EngineError(f"the engine did not move {self.alias} to {name} alone")

    def _update_aliases(self, actions: list[Json]) -> Json:
        try:
            return self._indices_without_retries.update_aliases(actions=actions).body
        except BadRequestError as error:
            if "unknown field [must_exist]" not in str(error.body):  # OpenSearch before 2.12
                raise
        for action in actions:
            action.get("remove", {}).pop("must_exist", None)
        return self._indices_without_retries.update_aliases(actions=actions).body

    def _build_unlock_actions(self, name: str) -> list[Json]:
        aliases = (self._building_alias, _get_write_alias(name))
        return [_build_remove_action(name, alias) for alias in aliases]

    def _abort_build(self, name: str) -> None:
        """Release the lock. Index `name` may have gone live, so delete it only if it is unused."""
        with suppress(NotFoundError):
            self._update_aliases(self._build_unlock_actions(name))
        self._delete_indices(self.fetch_state().unused_names)

    def _delete_indices(self, names: list[str]) -> None:
        for name in names:
            with suppress(NotFoundError):  # another run has deleted it
                self._indices.delete(index=name, ignore_unavailable=True)

    @contextmanager
    def _send_heartbeats(self, name: str, meta: Json) -> Iterator[None]:
        stop_event = threading.Event()

        def send_until_stopped() -> None:
            while not stop_event.wait(HEARTBEAT_INTERVAL_SECONDS):
                with suppress(ApiError, TransportError):
                    self._put_metadata(name, meta, {"heartbeat": time.time()})

        thread = threading.Thread(target=send_until_stopped, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
        thread.join()  # a late heartbeat would overwrite the final metadata


def _get_name(generation: Generation | None) -> str | None:
    return generation.name if generation else None


def _get_write_alias(index: str) -> str:
    return f"{index}-writer"


def _build_remove_action(index: str, alias: str) -> Json:
    """With `must_exist`, a swap that was planned on a stale state fails as a whole."""
    return {"remove": {"index": index, "alias": alias, "must_exist": True}}
