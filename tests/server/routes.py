"""Walks the routes of a running test server."""

import httpx2

from tests.server.processes import AUTHORISED

OPEN = {"/health", "/version", "/metrics"}
UNLISTED = ("/openapi.json", "/docs", "/redoc", "/metrics-and-more", "/no-such-route")


def check_key_on_every_route(root):
    with httpx2.Client(base_url=root, timeout=60) as http:
        listed = http.get("/openapi.json", headers=AUTHORISED).json()["paths"]
        assert {"/invocations", "/tokenize", "/v1/asyncsdk/stats", *OPEN} <= listed.keys()
        routes = [(method, path) for path, methods in listed.items() for method in methods]
        routes += [("get", path) for path in UNLISTED]
        for headers in ({}, {"Authorization": "Bearer wrong"}):
            statuses = {
                route: http.request(*route, headers=headers).status_code for route in routes
            }
            answered = {route: status for route, status in statuses.items() if status != 401}
            assert answered == {("get", path): 200 for path in OPEN}
        assert http.post("/tokenize", json={"prompt": "Hi"}, headers=AUTHORISED).is_success
