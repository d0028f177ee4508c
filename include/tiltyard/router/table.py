"""Who answers a chat, and who meets in a blind battle."""

import random
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import sqlalchemy as sa

from tiltyard.errors import InputError, Unavailable
from tiltyard.records import ab_tests, aliases, standings, submissions, tables
from tiltyard.router.provider import HostedModel
from tiltyard.router.route import Route
from tiltyard.submission.aliases import Alias, Side
from tiltyard.submission.deployment import variant_path
from tiltyard.submission.kinds import Blend, Hosted
from tiltyard.submission.names import digest
from tiltyard.submission.provider import Endpoint, Provider
from tiltyard.submission.record import Record
from tiltyard.submission.status import LIVE


def route_of(record: Record, providers: Mapping[str, Provider]) -> Route:
    server = record.endpoint, record.replicas or 1, record.deployment_id, record.serving or "running"
    route = Route(record.submission_id, record.timestamp, *server, record.may_sleep)
    match record.kind:
        case Blend() as blend:
            return replace(route, blend=blend)
        case Hosted() as hosted:
            try:
                endpoint = Endpoint.of(providers, hosted)
            except InputError as error:
                return replace(route, why_away=str(error))
            model = HostedModel(endpoint, record.system_prompt or "", record.provider_options or {}, hosted.provider)
            return replace(route, hosted=model)
    return route


class Choice(NamedTuple):
    submission_id: str
    side: Side | None = None


@dataclass(frozen=True)
class RoutingTable:
    routes: dict[str, Route]  # of the live submissions
    aliases: dict[str, Alias]

    @classmethod
    def load(cls, db: sa.Connection, providers: Mapping[str, Provider]) -> Self:
        own, served = tables.submissions.c, tables.deployments.c
        live = own.status.in_(LIVE)
        server = served.endpoint, served.replicas, served.deployment_id, served.serving
        query = sa.select(own.submission_id, own.timestamp, *server, own.min_replicas == 0)
        rows = db.execute(query.select_from(tables.submissions.outerjoin(tables.deployments)).where(live))
        routes = {
            name: Route(name, created, endpoint and endpoint + variant_path(name), replicas or 1, on, serving, sleeps)
            for name, created, endpoint, replicas, on, serving, sleeps in rows
        }
        for record in submissions.select(db, live, own.model_repo.is_(None)):
            routes[record.submission_id] = route_of(record, providers)
        return cls(routes, aliases.find(db))

    def __contains__(self, model: str) -> bool:
        return model in self.routes or model in self.aliases

    def choices(self, model: str, user: str | None = None) -> list[Choice]:
        """For an id or an alias. Each is asked only if those before it are down."""
        if (alias := self.aliases.get(model)) is None:
            return [Choice(model)]
        first = [Choice(alias.submission_id, "main")]
        if (canary := alias.canary) and _place(user, model, canary.submission_id) < canary.share:
            first = [Choice(canary.submission_id, "canary"), Choice(alias.submission_id, "fallback")]
        return first + ([Choice(alias.previous, "fallback")] if alias.previous else [])

    def servers(self, submission_id: str) -> list[Route]:
        """Those to ask for one reply. A blend has no server of its own: its members answer for it."""
        if (route := self.routes.get(submission_id)) is None:
            raise Unavailable("it is not live")
        if route.blend is None:
            return [route]
        if not (live := self.members(submission_id)):
            raise Unavailable("none of its members is live")
        if route.blend.picks_by_reward:
            return live
        return [random.choice([member for member in live if member.serving != "down"] or live)]

    def members(self, submission_id: str) -> list[Route]:
        """All that may have to answer for it: a blend's live members, and otherwise itself."""
        blend = route.blend if (route := self.routes.get(submission_id)) else None
        return [self.routes[name] for name in (blend.members if blend else [submission_id]) if name in self.routes]

    def is_running(self, submission_id: str) -> bool:
        """As the control plane last saw it."""
        return {route.serving for route in self.members(submission_id)} == {"running"}


def _place(user: str | None, alias: str, canary: str) -> float:
    """From 0 to 1. A user keeps theirs while a canary's share grows, and the next canary gets other users."""
    return random.random() if user is None else int(digest(alias, canary, user), 16) / 16**12


@dataclass(frozen=True)
class Pairing:
    """Who meets in the battles that people vote on."""

    live: list[str]
    planned: list[tuple[str, str]]  # drawn at the last rating
    tested: list[tuple[str, str]]  # what A/B tests wait for
    newcomers: list[str]  # they went live after that

    @classmethod
    def load(cls, db: sa.Connection, table: RoutingTable) -> Self:
        planned = [pair for pair in standings.upcoming_pairs(db) if table.routes.keys() >= set(pair)]
        unpaired = table.routes.keys() - {name for pair in planned for name in pair}
        newcomers = sorted(unpaired - standings.rated_among(db, unpaired))
        tested = [pair for pair in ab_tests.wanted_pairs(db, "human") if table.routes.keys() >= set(pair)]
        return cls(list(table.routes), planned, tested, newcomers)

    def among(self, names: Collection[str]) -> "Pairing":
        """Unchanged if they are too few for a battle."""
        if len(live := [name for name in self.live if name in names]) < 2 or live == self.live:
            return self
        planned, tested = ([pair for pair in each if set(pair) <= set(live)] for each in (self.planned, self.tested))
        return Pairing(live, planned, tested, [name for name in self.newcomers if name in names])

    def draw(self) -> tuple[str, str]:
        if self.tested and random.random() < 0.5:
            return random.choice(self.tested)
        if len(self.live) < 2:
            raise InputError(f"a battle needs two live models, and there {'is one' if self.live else 'are none'}")
        if self.planned and not (self.newcomers and random.random() < 0.5):
            pair = random.choice(self.planned)
        else:
            first = random.choice(self.newcomers or self.live)
            pair = first, random.choice([name for name in self.live if name != first])
        return pair if random.random() < 0.5 else (pair[1], pair[0])
