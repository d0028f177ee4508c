"""Awaiting several things at once."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

ResultT = TypeVar("ResultT")


async def gather(*asked: Awaitable[ResultT]) -> list[ResultT]:
    """When one fails, the others are cancelled. A task group would also wrap its error in a group."""
    tasks = [asyncio.ensure_future(each) for each in asked]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
