"""Replies made of given tokens, as an engine would read them."""

from tiltyard.server.engine import Sampling
from tiltyard.server.stops import Reply, Stops


def read(vocabulary, ids, end_ids=(), **sampling):
    """The candidate of a model that would write these ids, and what was streamed after each."""
    reply, streamed = Reply(Stops(Sampling(**{"max_tokens": len(ids)} | sampling), vocabulary, set(end_ids))), []
    for token in ids:
        reply.extend([token], [-1.0 - len(reply.ids)])
        streamed.append(reply.settled())
        if reply.finish_reason:
            break
    return reply.candidate(), streamed
