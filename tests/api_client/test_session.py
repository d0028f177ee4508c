import httpx
import pytest

from tiltyard.api_client.session import LoginRefused, Session
from tiltyard.errors import InputError, TiltyardError, TransientError


@pytest.mark.parametrize(
    ("status", "code", "kind"),
    [
        (401, "bad_token", LoginRefused),
        (403, "forbidden", LoginRefused),
        (404, "unknown_submission", InputError),
        (422, "a_code_of_a_later_release", InputError),
        (429, "busy", TransientError),
        (500, "failed", TiltyardError),
        (503, "unavailable", TransientError),
        # Pages from a proxy or from Airflow itself.
        (200, None, TiltyardError),
        (302, None, TiltyardError),
        (404, None, InputError),
        (500, None, TransientError),
        (502, None, TransientError),
    ],
)
def test_the_status_and_the_code_choose_the_exception(status, code, kind):
    body = {"json": {"error": "about s3cret", "code": code}} if code else {"html": "<p>s3cret"}
    transport = httpx.MockTransport(lambda request: httpx.Response(status, **body))
    with pytest.raises(TiltyardError) as refusal:
        Session("http://127.0.0.1", "s3cret", transport=transport).get("me")
    assert type(refusal.value) is kind
    assert "s3cret" not in str(refusal.value)
