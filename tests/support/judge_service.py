"""A stand-in for the judge's service, which flags texts by a rule."""

from aiohttp import web

from tests.support.quick_server import QuickServer
from tiltyard.judges.bodies import Case, Ruling
from tiltyard.judges.family_friendly.assessment import Assessment

BAD_PHRASE = "rotten turnip"


class StandInJudge(QuickServer):
    """`with StandInJudge().running() as judge`, and `judge.url` is the setting `family_friendly_judge_url`."""

    def __init__(self, flags=lambda text: BAD_PHRASE in text.lower()):
        self.flags, self.cases = flags, []
        self.rule = None  # an async function of the case, which may wait, or give an answer in place of the ruling
        self.app = web.Application(client_max_size=2**24)
        self.app.router.add_post("/judge", self._judge)

    @property
    def texts(self):
        return [text for case in self.cases for text in case.texts]

    async def _judge(self, request):
        self.cases.append(case := Case.model_validate_json(await request.read()))
        if self.rule and (ruled := await self.rule(case)) is not None:
            return ruled
        harmless = dict.fromkeys(case.spec.policy, 0.01)
        risks = [harmless | ({"profanity": 0.99} if self.flags(text) else {}) for text in case.texts]
        verdicts = [Assessment.of([each], case.spec.threshold) for each in risks]
        ruling = Ruling(name=case.spec.name(), categories=list(harmless), verdicts=verdicts)
        return web.json_response(text=ruling.model_dump_json())
