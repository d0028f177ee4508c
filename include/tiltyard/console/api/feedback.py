"""Routes for thumbs and propriety ratings."""

from datetime import timedelta
from typing import Any

from fastapi import APIRouter

from tiltyard.console.context import Ctx
from tiltyard.records import traffic
from tiltyard.records.traffic import StoredFeedback
from tiltyard.submission.chat import USER_SENDER
from tiltyard.submission.names import digest
from tiltyard.submission.votes.feedback import Feedback, FeedbackTotals

router = APIRouter(tags=["feedback"])


class FeedbackListing(FeedbackTotals, frozen=True):
    feedback: dict[str, dict[str, Any]]


@router.post("/feedback/{submission_id}")
def send_feedback(ctx: Ctx, submission_id: str, body: Feedback) -> FeedbackTotals:
    """Give a conversation a thumb, a propriety rating or both."""
    submission_id = ctx.record(submission_id).submission_id
    with ctx.platform.db.append() as db:
        traffic.add_feedback(db, submission_id, ctx.caller.name, body, ctx.platform.settings.gateway_text_days > 0)
    return FeedbackTotals.model_validate(ctx.record(submission_id), from_attributes=True)


@router.get("/feedback/{submission_id}")
def read_feedback(ctx: Ctx, submission_id: str) -> FeedbackListing:
    """The totals and each thumb, in Chaiverse's form. Texts that are not public go to operators only."""
    submission_id = (record := ctx.record(submission_id)).submission_id
    with ctx.platform.db.read() as db:
        entries = [
            _as_chaiverse(stored, submission_id, with_texts=stored.document.public or ctx.is_operator)
            for stored in traffic.thumbs_of(db, submission_id)
        ]
    return FeedbackListing(**dict(FeedbackTotals.model_validate(record, from_attributes=True)), feedback=dict(entries))


def _as_chaiverse(stored: StoredFeedback, submission_id: str, with_texts: bool) -> tuple[str, dict[str, Any]]:
    """Its client splits ids at underscores and knows a bot by `_bot`, so the parts are digests and not free text."""
    given, moment = stored.document, stored.timestamp
    bot, user = f"_bot_{digest(given.bot_name)}", digest(stored.sender, given.user_id or "")
    conversation = f"{bot}_{user}_{int(moment.timestamp() * 1000)}"
    messages = [
        {
            "content": message.message,
            "deleted": message.deleted,
            # The client orders messages by their time, so those without one are spaced out to keep their order.
            "sent_date": (message.sent_date or moment + timedelta(microseconds=number)).isoformat(),
            "sender": {"name": "User", "uid": user}
            if message.sender == USER_SENDER
            else {"name": given.bot_name, "uid": bot},
        }
        for number, message in enumerate(given.messages if with_texts else [])
    ]
    return f"{conversation}_{int(moment.timestamp())}", {
        "conversation_id": conversation,
        "user_id": user,
        "model_name": submission_id,
        "thumbs_up": given.thumbs_up,
        "text": given.text if with_texts else "",
        "public": given.public,
        "messages": messages,
    }
