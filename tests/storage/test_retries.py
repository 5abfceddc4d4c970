"""What is tried again, what is waited out and what fails at once."""

import pytest

import rlds_bridge as rb
from rlds_bridge.storage import retries
from rlds_bridge.storage.files import location


@pytest.mark.parametrize(("fault", "raised", "tries"), [(TypeError, TypeError, 1), (TimeoutError, rb.BridgeError, 10)])
def test_only_faults_of_the_store_are_tried_again(monkeypatch, fault, raised, tries):
    calls = []

    def request():
        calls.append(fault)
        raise fault

    monkeypatch.setattr(retries, "_FIRST_PAUSE", 0)
    with pytest.raises(raised):
        retries.with_retries("mock://bucket/file", request)
    assert len(calls) == tries


@pytest.mark.parametrize("store", ["web", "hub"])
@pytest.mark.parametrize("header", [{"Retry-After": 55}, {"RateLimit": '"resolvers";r=0;t=55'}])
def test_a_rate_limit_is_waited_out_for_as_long_as_the_server_asks(services, monkeypatch, capsys, store, header):
    file = location(f"{services.roots[store]}/videos") / "meta/info.json"
    pauses = []
    monkeypatch.setattr(retries, "_sleep", pauses.append)
    services.fault = lambda request: len(pauses) < 12 and request.send(429, b"", header)
    assert file.read_bytes() == (services.root / "videos/meta/info.json").read_bytes()
    assert list(map(int, pauses)) == [55] * 12
    assert "Too many requests" in capsys.readouterr().err


def test_a_rate_limit_that_never_ends_is_an_error(services, monkeypatch):
    pauses = []
    monkeypatch.setattr(retries, "_sleep", pauses.append)
    services.fault = lambda request: request.send(429, b"", {"Retry-After": 300})
    with pytest.raises(rb.BridgeError, match="cannot be reached.*429"):
        rb.open_dataset("lab/data/videos")
    assert 900 <= sum(pauses) < 1000


@pytest.mark.parametrize("store", ["web", "s3", "gs"])
def test_a_refusal_is_named_at_once(services, store):
    body = b"<Error><Code>AccessDenied</Code></Error>" if store == "s3" else {"error": {"message": "No access."}}
    services.fault = lambda request: request.send(403, body)
    with pytest.raises(rb.ConfigError, match="Access to .*/toy is refused"):
        rb.open_dataset(f"{services.roots[store]}/toy")
    assert len(services.requests) < 12
