import pytest

from tiltyard.errors import InputError
from tiltyard.submission import actions
from tiltyard.submission.actions import LIFECYCLE_KEYS, parse_lifecycle

BLANK_FORM = dict.fromkeys(LIFECYCLE_KEYS) | {"rivals": [""], "if_compared": False}
TEST = {"submission_id": "a", "action": "protect", "test": "t", "rivals": "b", "battles": "5"}


@pytest.mark.parametrize(
    ("given", "kind"),
    [
        ({"submission_id": "a", "action": "protect"}, actions.ChangeStatus),
        ({"submission_id": "a", "action": "scale", "replicas": "2"}, actions.Scale),
        (TEST, actions.StartTest),
        ({"submission_id": "a", "action": "unprotect", "test": "t"}, actions.StopTest),
        ({"submission_id": "a", "action": "promote", "if_compared": True, "margin": 0}, actions.Promote),
        ({"action": "rollback"}, actions.Rollback),
        ({"action": "unalias", "alias": "beta"}, actions.Unalias),
    ],
)
def test_a_conf_becomes_its_action_with_or_without_the_forms_blanks(given, kind):
    conf = parse_lifecycle(given)
    assert type(conf) is kind
    assert parse_lifecycle(BLANK_FORM | given) == conf
    assert parse_lifecycle(conf.model_dump(mode="json", exclude_defaults=True)) == conf


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"action": None}, "action: should be one of protect, unprotect, "),
        ({"action": ["scale"]}, "action: should be one of"),
        ({"action": "scale"}, "to scale, give either replicas, or any of min_replicas"),
        ({"action": "scale", "replicas": 0}, "replicas: should be at least 1, not 0"),
        ({"action": "cancel", "submission_id": None}, "submission_id is required to cancel"),
        ({"action": "cancel", "replicas": 0}, "`replicas` goes with scale"),
        ({"action": "cancel", "alias": "beta"}, "`alias` goes with promote, rollback or unalias"),
        ({"action": "cancel", "test": "t"}, "`test` goes with protect"),
        ({"action": "protect", "rivals": ["b"]}, "`rivals` goes with `test` and the action protect"),
        ({"action": "rollback", "share": 0.5}, "`share` goes with promote"),
        ({"action": "promote", "margin": 5}, "`margin` goes with `if_compared`"),
        ({"action": "promote", "alias": ""}, "alias: must start with a letter"),
        ({"action": "promote", "shares": 1}, "unknown key 'shares'; did you mean 'share'?"),
        (TEST | {"action": "unprotect"}, "`rivals` goes with `test` and the action protect"),
        (TEST | {"rivals": "a"}, "an A/B test needs at least two"),
        (TEST | {"battles": None}, "an A/B test needs an end"),
    ],
)
def test_a_conf_that_its_action_cannot_use_is_refused(given, message):
    with pytest.raises(InputError) as refusal:
        parse_lifecycle({"submission_id": "a"} | given)
    assert str(refusal.value).startswith(message)
