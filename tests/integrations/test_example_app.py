"""The routes of the example app's support desk, under uvicorn, on the scripted engine."""

from uuid import uuid4

from asyncsdk import Client, ToolCall
from asyncsdk.testing import ScriptedEngine
from tests.integrations.test_web import all_events, visiting
from tests.serving import events, example_app, wait_until

REFUND = ToolCall("", "refund", {"order_id": "A-1001"})
ASK = {"text": "Refund A-1001."}


def desk(engine):
    return visiting(example_app(Client(engine)))


def status(http, visit):
    return http.get(visit).json()["orders"]["A-1001"]["status"]


def waiting_call(http, visit):
    wait_until(lambda: http.get(visit).json()["question"])
    return f"/calls/{http.get(visit).json()['question']['id']}"


def test_a_refund_waits_for_its_own_visitor_and_each_has_a_history_and_a_salt():
    one, other = (f"/visits/{uuid4()}" for _ in range(2))
    with desk(engine := ScriptedEngine(REFUND, "Done", "Bye", "Hello")) as http:
        with http.stream("POST", f"{one}/chat", json=ASK) as response:
            call = waiting_call(http, one)
            assert http.post(other + call, json={"approved": True}).status_code == 409
            assert http.post(f"{one}/calls/older", json={"approved": True}).status_code == 409
            assert status(http, one) == "delivered"
            assert http.post(one + call, json={"approved": True}).is_success
            names = [name for name, _ in events(response.iter_lines())]
        assert names == ["tool_call", "tool_result", "delta", "result"]
        assert (status(http, one), status(http, other)) == ("refunded", "delivered")
        for visit in (one, other):
            all_events(http.post(f"{visit}/chat", json={"text": "Hi"}))
    *_, again, stranger = engine.requests
    assert (len(again.prompt.messages), len(stranger.prompt.messages)) == (6, 2)
    assert engine.requests[0].salt == again.salt != stranger.salt


def test_a_visitor_who_leaves_cancels_the_question():
    visit = f"/visits/{uuid4()}"
    with desk(engine := ScriptedEngine(REFUND)) as http:
        with http.stream("POST", f"{visit}/chat", json=ASK):
            call = waiting_call(http, visit)
        wait_until(lambda: http.get(visit).json()["question"] is None)
        assert http.post(visit + call, json={"approved": True}).status_code == 409
        assert (status(http, visit), len(engine.requests)) == ("delivered", 1)
