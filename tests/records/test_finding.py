"""The queries behind the leaderboard's search and the lists of battles and experiments, in both databases."""

from tiltyard.records import battles, listing, set_aside, submissions
from tiltyard.submission.request import parse_request
from tiltyard.submission.votes.battle import Battle


def test_search_ignores_letter_case_in_any_script_and_takes_no_pattern(database):
    names = ["Éclair", "МОДЕЛЬ 2", "ΟΔΟΣ", "a*b", "[x]", "50%_", "c\\d", "e.f (g|h)?"]
    with database.write() as db:
        for number, name in enumerate(names):
            request = parse_request({"model_repo": "org/m", "model_name": name})
            submissions.register(db, f"run-{number}", request, "Zoë" if number == 0 else "owner")
    wanted = {"éCLAIR": 0, "zoË": 0, "модель 2": 1, "οδος": 2, "*": 3, "[": 4, "x]": 4, "%": 5, "\\": 6, ".": 7, "?": 7}
    with database.read() as db:
        for text, number in wanted.items():
            query = listing.Query(search=text)
            assert [each.model_name for each in listing.briefs(db, query)] == [names[number]], text
            assert listing.count(db, query) == 1
        assert listing.count(db, listing.Query(search="é" * 200)) == 0


def test_search_finds_a_providers_model_by_its_own_name(database):
    with database.write() as db:
        for number, model in enumerate(["GPT-4.1-mini", "gpt-4-1"]):
            request = parse_request({"provider": "p", "provider_model": model})
            submissions.register(db, f"run-{number}", request, "owner")
        for text in ("gpt-4.1", "p:gpt-4.1-MINI"):
            assert [each.provider_model for each in listing.page(db, listing.Query(search=text))] == ["GPT-4.1-mini"]


def test_the_latest_battles_are_seen_from_either_side_and_only_if_they_count(database, register):
    a, b, c = (register(name).submission_id for name in "abc")
    fought = [(a, b, "right"), (b, a, "left"), (c, a, "right"), (a, c, "tie"), (b, c, "left"), (a, b, None)]
    with database.write() as db:
        battles.add(db, [Battle(battle_id=str(n), left=x, right=y, winner=won) for n, (x, y, won) in enumerate(fought)])
        battles.add(db, [Battle(battle_id="aside", left=a, right=b, winner="left", voter="cheat")])
        set_aside.add(db, set_aside.Whose(voter="cheat"), "admin")

    def found(limit=10, **filters):
        with database.read() as db:
            return {number: battle.battle_id for number, battle in battles.latest(db, limit, **filters).items()}

    assert "".join(found().values()) == "43210"
    outcomes = ["".join(found(submission_id=a, outcome=outcome).values()) for outcome in ("won", "lost", "tie")]
    assert outcomes == ["2", "10", "3"]
    assert "".join(found(submission_id=a, against=c).values()) == "32"
    first = found(3, submission_id=a)
    assert ["".join(page.values()) for page in (first, found(3, submission_id=a, before=min(first)))] == ["321", "0"]


def test_experiments_are_summed_up_newest_first(database):
    with database.write() as db:
        for number, name in enumerate(["one", "two", None, "one"]):
            submissions.register(db, f"run-{number}", parse_request({"model_repo": "org/m", "experiment": name}), "me")
        found = listing.experiment_summaries(db, 10)
        assert listing.experiment_summaries(db, 1, 1) == found[1:]
    assert [(each.name, each.submissions, each.live, each.best_rating) for each in found] == [
        ("one", 2, 0, None),
        ("two", 1, 0, None),
    ]
